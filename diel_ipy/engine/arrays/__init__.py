"""Distributed arrays, and their transfers between modules."""
