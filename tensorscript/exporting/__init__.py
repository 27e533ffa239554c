"""`export_library`: from example calls to a shared library and its C header."""
