"""The GPU form."""
