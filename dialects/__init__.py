"""The dialects of every stage, the algebra of formulas, and the definitions of the operators."""

from tensorscript.dialects.ir.context import complete_dialect, make_context, parse, to_text

__all__ = ["complete_dialect", "make_context", "parse", "to_text"]
