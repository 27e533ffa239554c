"""What can be said: the dialects of every stage, and the definitions of the operators."""

from tensorscript.dialects.ir.context import make_context, parse, to_text

__all__ = ["make_context", "parse", "to_text"]
