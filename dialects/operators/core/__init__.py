"""What the body of an operator is written with."""

from tensorscript.dialects.operators.core.primitives import (
    compute,
    constant_tensor,
    copy,
    empty,
    fold,
    item,
    pointwise,
    sum_over,
    write,
)
from tensorscript.dialects.operators.core.promotion import as_float, floating, promote_types, result_type
from tensorscript.dialects.operators.core.registry import alias, call, named_result, operator
from tensorscript.dialects.operators.core.shapes import (
    broadcast_shapes,
    broadcast_to,
    per_dimension,
    replaced,
    show,
    wrap_dim,
    wrap_dims,
)
from tensorscript.dialects.operators.core.stage import (
    Number,
    Raise,
    RuntimeList,
    Unsupported,
    likely,
    require,
    stage,
)
from tensorscript.dialects.operators.core.tensor import Index, Tensor, Value

__all__ = [
    "Index",
    "Number",
    "Raise",
    "RuntimeList",
    "Tensor",
    "Unsupported",
    "Value",
    "alias",
    "as_float",
    "broadcast_shapes",
    "broadcast_to",
    "call",
    "compute",
    "constant_tensor",
    "copy",
    "empty",
    "floating",
    "fold",
    "item",
    "likely",
    "named_result",
    "operator",
    "per_dimension",
    "pointwise",
    "promote_types",
    "replaced",
    "require",
    "result_type",
    "show",
    "stage",
    "sum_over",
    "wrap_dim",
    "wrap_dims",
    "write",
]
