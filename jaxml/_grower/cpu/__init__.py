"""The CPU form: one native kernel that takes a node at a time. Start at `depth_first.py`."""
