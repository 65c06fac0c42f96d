"""The cases of `make bench-wide`: every other feature, small and large."""
