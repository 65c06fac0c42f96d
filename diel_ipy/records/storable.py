"""What a `Run` has on disk."""


class Storable:
    pass
