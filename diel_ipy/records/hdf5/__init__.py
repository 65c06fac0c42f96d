"""The HDF5 formats: saved runs, named outputs and recorded boundaries.

docs/stored-data.md describes their layout. Files that any earlier version wrote must stay readable,
so the names that reach a file are spelled out here, and never taken from a class.
"""
