"""openDIEL's `.cfg` files: the libconfig syntax, and the workflow that their keys declare."""

CFG = "workflow.cfg"
"""The file that a saved folder is loaded from."""
