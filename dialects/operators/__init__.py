"""One definition for each operator: a signature, and a short body over a few primitives.

Specialisation runs a body on tensors whose dtype and rank are known and whose sizes may be symbolic.
What the body computes becomes IR, so checks, result types and code all come from that one definition.
`core` is what bodies are written with; every other module here is a family of operators, found by itself.
"""

from tensorscript.dialects.operators.core.registry import Operator, all_operators, find

__all__ = ["Operator", "all_operators", "find"]
