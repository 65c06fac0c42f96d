"""About the calls that are recorded for teaching."""
