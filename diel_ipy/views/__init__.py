"""Widgets, their still pictures, and what stands in for them in a terminal."""
