"""What `torch.X` and `ops.prim.X` mean in an archive.

They are the operators of torch's dispatcher, not its Python functions: they also take numbers, strings and
containers, give lists where Python gives tuples, and know dtypes by number.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from tensorscript.dialects.terms import Opaque, Term
from tensorscript.frontend import library, settings
from tensorscript.frontend.standins import quantized
from tensorscript.frontend.standins import torchscript as standins
from tensorscript.frontend.standins.gradients import torchscript_grad
from tensorscript.frontend.standins.stdlib import scaled

Meaning = str | Callable[..., object]
"""The name of one of the compiler's builtins, or a function that it compiles."""

GLOBALS = {
    **{name: name for name in ("float", "bool", "str", "len", "range", "list", "sorted", "print")},
    **{name: name for name in ("getattr", "hasattr", "setattr")},
    **{"int": "torchscript.int", "fork": "torchscript.fork", "awaitable": "torchscript.fork"},
}
"""Names that stand alone."""

BINARY = {
    **{name: name for name in ("add", "sub", "mul", "eq", "ne", "lt", "le", "gt", "ge")},
    **{f"__{name}__": name for name in ("and", "or", "xor", "lshift", "rshift", "is")},
    **{f"__i{name}__": f"i{name}" for name in ("and", "or", "xor", "lshift", "rshift")},
    **{name: f"torchscript.{name}" for name in ("floordiv", "remainder")},
    **{"add_": "iadd", "mul_": "imul", "__contains__": "contains", "__getitem__": "getitem"},
}
"""With two arguments, these are Python's operators."""

_METHODS = (
    *("append", "extend", "insert", "pop", "remove", "reverse", "clear", "copy", "count", "get"),
    *("setdefault", "update", "keys", "items", "join", "upper", "lower", "capitalize", "title", "swapcase"),
    *("splitlines", "partition", "rpartition", "replace", "find", "rfind"),
    *("rindex", "startswith", "endswith", "center", "ljust", "rjust", "expandtabs", "isalnum", "isalpha"),
    *("isdecimal", "isdigit", "isidentifier", "islower", "isnumeric", "isprintable", "isspace", "istitle", "isupper"),
)
_OWN = ("format", "wait", "__range_length", "__derive_index", "__round_to_zero_floordiv", "percentFormat", "to")
PYTHON: dict[str, Meaning] = {
    **{name: f"method.{name}" for name in _METHODS},
    **{name: f"torchscript.{name.strip('_')}" for name in _OWN},
    **{name: name for name in ("len", "list", "dict", "sorted", "str", "ord", "chr", "bin", "hex", "oct", "neg")},
    **{name: getattr(math, name) for name in ("fabs", "degrees", "radians", "factorial", "modf", "gamma")},
    **standins.BUILTINS,
    **quantized.BUILTINS,
    **{name: "torchscript.int" for name in ("Int", "IntImplicit")},
    **{name: "float" for name in ("Float", "FloatImplicit")},
    **{"warn": "torchscript.warn", "retain_grad": "nothing", "is_autocast_enabled": settings.is_autocast_enabled},
    **{
        "set_grad_enabled": "autograd.set_mode",
        "is_grad_enabled": "autograd.is_enabled",
        "autograd.grad": torchscript_grad,
    },
    **{name: "torchscript.unwrap" for name in ("_unwrap_optional", "prim.unchecked_unwrap_optional")},
    **{"Bool": "bool", "__not__": "not", "_set_item": "setitem", "Delete": "delitem", "Size": "list"},
    **{"device": "torch.device", "divmod": "torchscript.divmod", "ScalarImplicit": "torchscript.number"},
    **{"prim.min": "torchscript.min", "prim.max": "torchscript.max", "prim.abs": "abs", "prim.rangelist": "range"},
    **{
        "prim.dtype": "torchscript.dtype",
        "prim.layout": "torchscript.layout",
        "prim.NumToTensor": "torchscript.size_tensor",
    },
    **{"prim.awaitable_wait": "torchscript.wait", "prim.awaitable_nowait": "make_tuple"},
}
"""These mean the same whatever their arguments."""

_C_FUNCTIONS = (
    *("sqrt", "exp", "expm1", "log", "log1p", "log10", "erf", "erfc", "lgamma", "pow", "atan2", "copysign", "fmod"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "div", "round"),
)
COUNTERPARTS: dict[str, Meaning] = {
    **{name: f"torchscript.{name}" for name in (*_C_FUNCTIONS, "slice", "sort")},
    **{name: getattr(math, name) for name in ("floor", "ceil", "isnan", "isinf", "isfinite", "gcd", "frexp")},
    **{name: f"method.{name}" for name in ("index", "split", "values")},
    **{"sum": "sum", "any": "any", "all": "all", "select": "getitem", "ldexp": scaled},
}
"""Tensor operators, with what they are for other values."""

ATTRIBUTES = {
    **{f"prim.is_{name}": f"is_{name}" for name in ("cpu", "cuda", "mps", "xpu", "meta")},
    **{f"prim.is_{name}": f"is_{name}" for name in ("nested", "quantized", "sparse", "sparse_csr", "mkldnn")},
    **{f"prim.{name}": name for name in ("device", "type", "index", "data", "grad", "requires_grad")},
    **{
        "prim.shape": "shape",
        "prim.itemsize": "itemsize",
        "prim.nbytes": "nbytes",
        "numpy_T": "T",
        "mT": "mT",
        "mH": "mT",
        "matrix_H": "T",
    },
}

CONSTANT_RESULTS: dict[str, Term] = {
    "is_autocast_cpu_enabled": False,
    **dict.fromkeys(["has_torch_function", "_get_tracing_state", "is_inference"], False),
    **dict.fromkeys([f"prim.is_{name}" for name in ("vulkan", "xla", "ipu", "mtia", "maia")], False),
    "is_scripting": True,
}

GIVE_LISTS = {
    *(
        "size",
        "stride",
        "keys",
        "values",
        "items",
        "prim.rangelist",
        "prim.shape",
        "where",
        "nonzero_numpy",
        "gradient",
    ),
    *("split", "split_with_sizes", "chunk", "unbind", "tensor_split", "hsplit", "vsplit", "dsplit", "meshgrid"),
    *("unsafe_split", "unsafe_chunk", "unsafe_split_with_sizes", "split_copy", "unbind_copy", "split_with_sizes_copy"),
    *("atleast_1d", "atleast_2d", "atleast_3d", "broadcast_tensors", "broadcast_shapes", "_infer_size"),
}

KEYWORDS = {
    **{(name, 2): "alpha" for name in ("add", "add_", "sub", "sub_", "subtract", "subtract_", "rsub")},
    **{(name, 2): "dtype" for name in ("softmax", "log_softmax", "special_softmax")},
    ("is_contiguous", 1): "memory_format",
}
"""By operator and position, the arguments that our operator takes by keyword."""

NUMBERED = ("dtype", "layout", "memory_format")
"""Keywords whose values are numbers in an archive."""

ITEM_DTYPES = {"int": 4, "bool": 11}
"""torch's numbers for int64 and bool. An empty list of floats gives the default dtype anyway."""

DTYPE_POSITIONS = {"view": (1,), "promote_types": (0, 1), "can_cast": (0, 1)}
"""Where an int among the arguments is a dtype."""
GIVE_DTYPES = ("promote_types", "result_type")

SIZE_ARITHMETIC = ("add", "sub", "mul", "div", "floor_divide", "remainder", "neg")
"""What a trace does with sizes, which it holds in tensors."""

OLD_MEANINGS = {"div": 4, "div_": 4, "full": 5, "linspace": 8, "logspace": 9}
"""The version of the format from which on an operator means what it means now."""


def operator_term(name: str, version: int) -> Term:
    """The tensor operator for a name of the dispatcher, such as `conv2d` or `torchvision.nms`."""
    if name.startswith(("quantize", "q_", "int_repr")):
        # torch's own would be given floats.
        return Opaque(f"the operator {name} of a quantized TorchScript archive is not supported")
    preferred = "old_" if version < OLD_MEANINGS.get(name, 0) else ""
    return library.dispatcher_term(name if "." in name else f"aten.{name}", preferred)
