"""The rows of `make bench`: the work for which the project has targets."""
