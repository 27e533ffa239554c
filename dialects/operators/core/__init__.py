"""What the body of an operator is written with."""

from tensorscript.dialects.operators.core.checks import (
    floating,
    numeric,
    require_factor,
    require_implemented,
    require_representable,
    same_shape,
)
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
from tensorscript.dialects.operators.core.promotion import as_float, promote_types, result_type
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
    "numeric",
    "operator",
    "per_dimension",
    "pointwise",
    "promote_types",
    "replaced",
    "require",
    "require_factor",
    "require_implemented",
    "require_representable",
    "result_type",
    "same_shape",
    "show",
    "stage",
    "sum_over",
    "wrap_dim",
    "wrap_dims",
    "write",
]
