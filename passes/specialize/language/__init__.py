"""Python's objects, strings, exceptions and loops, as far as they need no call of the program's own code."""
