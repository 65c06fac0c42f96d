"""About arrays on their way between modules."""
