"""The `tensorscript` command."""
