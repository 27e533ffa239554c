"""The native runtime, written in the language of `backend.native` and compiled as programs come to need it.

Functions borrow their arguments and give results that the caller owns. One that can run out of memory then
gives a null pointer, or False if it has no other result. Only `guards` and the modules with `python` in their names
need Python's C interface.
"""
