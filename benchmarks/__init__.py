"""Timings of the product, most of them beside a peer. docs/speed.md gives the method."""
