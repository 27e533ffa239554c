"""From Python's source to the `module` stage."""
