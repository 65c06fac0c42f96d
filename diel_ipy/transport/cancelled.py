"""What a wait raises when its launch is stopped. Importing it does not start MPI."""


class Cancelled(BaseException):
    """The launch has been stopped. Like KeyboardInterrupt, `except Exception` lets it pass."""
