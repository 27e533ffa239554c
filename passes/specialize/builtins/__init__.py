"""Python's builtin functions, operators and methods, on abstract values.

Each works now on what is known now, and emits code for the rest. One module serves each kind of value.
"""

from tensorscript.passes.specialize.builtins.table import call_builtin, call_builtin_method, find_method, is_builtin

__all__ = ["call_builtin", "call_builtin_method", "find_method", "is_builtin"]
