"""The part of the runtime that only an exported library has. It does for a C caller what `guards` does for Python."""
