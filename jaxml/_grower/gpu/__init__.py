"""The GPU form: one queue holds the open nodes of all the trees. Start at `queue.py`."""
