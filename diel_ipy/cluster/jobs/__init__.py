"""Engines that start from a job script: over SSH, in a batch system, or after set-up lines.

The script ends in `head`, which runs mpiexec, which runs a `keeper` for each rank. Each of them
holds a lifeline to the kernel, tells it what it cannot see from there, and ends when that breaks.
"""
