"""From a workflow to a folder: `workflow.cfg`, a `.py` file for each module, and their data."""
