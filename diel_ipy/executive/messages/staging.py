"""About files on their way to and from hosts."""
