"""The builtins of TorchScript's archives. Under torch's tracer a size is a tensor, and must stay one."""

from __future__ import annotations

import operator
import sys
from collections.abc import Sequence
from functools import partial
from typing import NoReturn

from tensorscript.dialects.operators.schemas.numbered import NUMBERED
from tensorscript.interpreter.library import Function, function_named
from tensorscript.jit.objects import is_torch_tensor

_DISPATCHED = (
    *("sqrt", "exp", "expm1", "log", "log1p", "log10", "erf", "erfc", "lgamma", "pow", "atan2", "copysign", "fmod"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "div", "round"),
)
"""On numbers, these follow C and not Python."""
_SIZE = "_tensorscript_size"


def _truncated_quotient(a: int, b: int) -> int:
    return a // b if (a < 0) == (b < 0) else -(-a // b)


_ON_SIZES: dict[tuple[object, ...], Function] = {
    **{(name,): getattr(operator, name) for name in ("add", "sub", "mul", "neg")},
    ("remainder",): operator.mod,
    ("floor_divide",): operator.floordiv,
    ("div", "floor"): operator.floordiv,
    ("div", "trunc"): _truncated_quotient,
}
"""By the name of an operator and its rounding mode."""


def _either(on_tensors: Function, counterpart: Function, /, *arguments: object, **keywords: object) -> object:
    deciding = arguments[:2] if isinstance(arguments[0], int | float) else arguments[:1]
    return (on_tensors if any(map(is_torch_tensor, deciding)) else counterpart)(*arguments, **keywords)


def _on_numbers(name: str, *numbers: float) -> float:
    torch = sys.modules["torch"]
    if name == "log" and len(numbers) == 2:
        return _on_numbers("div", *(_on_numbers(name, number) for number in numbers))
    return float(getattr(torch.ops.aten, name)(*map(float, numbers)))


def _named(kind: str, value: object) -> object:
    return getattr(sys.modules["torch"], NUMBERED[kind][value].name) if type(value) is int else value


def _number_of(kind: str, tensor: object) -> int:
    name = str(getattr(tensor, kind)).removeprefix("torch.")
    return next(number for number, constant in NUMBERED[kind].items() if constant.name == name)


def _to(input: object, /, *options: object, **keywords: object) -> object:
    """An int is a dtype, or after the flags a memory format."""
    kind, given = "dtype", []
    for option in options:
        kind = "memory_format" if isinstance(option, bool) else kind
        if type(option) is int:
            keywords[kind] = _named(kind, option)
        elif option is not None:
            given.append(option)
    if "dtype" in keywords:
        given.insert(sum(not isinstance(each, bool) for each in given), keywords.pop("dtype"))
    return function_named("aten.tensor.to")(
        input, *given, **{key: keywords[key] for key in keywords.keys() - {"layout"}}
    )


def _is_traced_size(value: object) -> bool:
    torch = sys.modules["torch"]
    return is_torch_tensor(value) and torch.jit.is_tracing() and value.dtype == torch.int64 and value.dim() == 0


def _number_in(value: object) -> object:
    """That of a size which a trace holds in a tensor. The tensor may be a fake one, which cannot be read."""
    return vars(value).get(_SIZE, value) if is_torch_tensor(value) and not value._version else value


def _int(value: object) -> object:
    value = _number_in(value)
    return value if _is_traced_size(value) or isinstance(value, sys.modules["torch"].SymInt) else int(value)  # type: ignore[call-overload]


def _number(value: object) -> object:
    value = _number_in(value)
    return value.item() if is_torch_tensor(value) and not _is_traced_size(value) else value


def _size_tensor(number: object) -> object:
    if is_torch_tensor(number):
        return number
    torch = sys.modules["torch"]
    dtypes: dict[type, object] = {float: torch.float64, bool: torch.bool}
    tensor = torch.scalar_tensor(number, dtype=dtypes.get(type(number), torch.int64))
    vars(tensor)[_SIZE] = number
    return tensor


def _on_sizes(name: str, callee: Function, /, *arguments: object, **keywords: object) -> object:
    operands = arguments[2:] if callee is _either else arguments
    numbers, function = list(map(_number_in, operands)), _ON_SIZES.get((name, *keywords.values()))
    are_sizes = any(map(is_torch_tensor, operands)) and not any(map(is_torch_tensor, numbers))
    return _size_tensor(function(*numbers)) if function and are_sizes else callee(*arguments, **keywords)


def _argument(value: object, wanted: object, *_: object) -> object:
    if wanted is float and type(value) is int:
        return float(value)
    is_list = isinstance(wanted, tuple) and wanted[:2] == ("of", list)
    return list(value) if is_list and isinstance(value, tuple) else value


def _format(text: str, *arguments: object) -> str:
    first, *rest = text.split("{}")
    return first + "".join(f"{argument}{piece}" for argument, piece in zip(arguments, rest))


def _slice(items: Sequence[object], *bounds: int | None) -> object:
    return items[slice(*(*bounds, None, None)[:3])]


def _raise(error: BaseException) -> NoReturn:
    raise error


def _unwrap(optional: object) -> object:
    return _raise(RuntimeError("Unwrapping null optional")) if optional is None else optional


BUILTINS: dict[str, Function] = {
    **{name: partial(_on_numbers, name) for name in _DISPATCHED},
    "either": _either,
    "listed": lambda value: value if isinstance(value, int) or is_torch_tensor(value) else list(value),
    "named": _named,
    "dtype": partial(_number_of, "dtype"),
    "layout": partial(_number_of, "layout"),
    "to": _to,
    "min": min,
    "max": max,
    "divmod": divmod,
    "floordiv": operator.floordiv,
    "remainder": operator.mod,
    "round_to_zero_floordiv": _truncated_quotient,
    "range_length": lambda start, stop, step: len(range(start, stop, step)),
    "derive_index": lambda number, start, step: start + number * step,
    "number": _number,
    "size_tensor": _size_tensor,
    "int": _int,
    "on_sizes": _on_sizes,
    "format": _format,
    "slice": _slice,
    "unwrap": _unwrap,
    "raise": _raise,
    "warn": lambda message, stacklevel=None: function_named("warnings.warn")(message),
    "fork": lambda function, *arguments: (function(*arguments),),
    "wait": operator.itemgetter(0),
    "argument": _argument,
    "parameter": _argument,
}
