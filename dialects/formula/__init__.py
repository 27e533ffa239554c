"""Formulas: pure scalar expressions over loop indices, sizes and tensor elements.

One representation serves sizes, Python numbers, the bodies of operators and the kernels that fusion
makes of them. Nodes are interned and simplified as they are built, so equal formulas are one object.
docs/formulas.md explains them with examples.
"""

from tensorscript.dialects.formula.build import (
    all_of,
    any_of,
    apply,
    as_expr,
    bitcast,
    cast,
    condition_of,
    derivative_pairs,
    derived,
    fma,
    load,
    maximum,
    minimum,
    only_if,
    select,
)
from tensorscript.dialects.formula.expr import (
    FALSE,
    MAX_SIZE,
    TRUE,
    Expr,
    Operand,
    Size,
    const,
    is_constant,
    plain,
    symbol,
    tensor_symbol,
    variable,
)
from tensorscript.dialects.formula.index import as_size, linear_index, product, same, unravel
from tensorscript.dialects.formula.ops import Op
from tensorscript.dialects.formula.rewrite import Substitution, reduce, substitute, transform
from tensorscript.dialects.formula.tree import nodes

__all__ = [
    "FALSE",
    "MAX_SIZE",
    "TRUE",
    "Expr",
    "Op",
    "Operand",
    "Size",
    "Substitution",
    "all_of",
    "any_of",
    "apply",
    "as_expr",
    "as_size",
    "bitcast",
    "cast",
    "condition_of",
    "const",
    "derivative_pairs",
    "derived",
    "fma",
    "is_constant",
    "linear_index",
    "load",
    "maximum",
    "minimum",
    "nodes",
    "only_if",
    "plain",
    "product",
    "reduce",
    "same",
    "select",
    "substitute",
    "symbol",
    "tensor_symbol",
    "transform",
    "unravel",
    "variable",
]
