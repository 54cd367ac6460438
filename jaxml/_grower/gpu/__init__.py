"""The GPU form: whole-array operations over thousands of nodes. Start at `breadth_first.py`."""
