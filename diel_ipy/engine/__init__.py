"""What runs on the ranks: the executive's loop, the worker's loop, and the `diel` object.

Importing `traces` does not start MPI, so the kernel can use it.
"""
