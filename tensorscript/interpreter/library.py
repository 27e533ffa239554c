"""The Python function behind each builtin of the `module` stage."""

from __future__ import annotations

import builtins
import collections
import functools
import math
import operator
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NoReturn, TypeAlias

from tensorscript.dialects import operators, prim
from tensorscript.dialects.errors import CompileError
from tensorscript.dialects.terms import UNDEFINED
from tensorscript.jit.objects import is_torch_tensor

Function: TypeAlias = Callable[..., object]
_PYTHON = (
    *(
        "bool",
        "int",
        "float",
        "str",
        "list",
        "tuple",
        "dict",
        "set",
        "frozenset",
        "range",
        "slice",
        "object",
        "complex",
    ),
    *("len", "abs", "min", "max", "sum", "any", "all", "round", "divmod", "sorted", "reversed", "enumerate", "zip"),
    *("map", "filter", "next", "callable", "repr", "format", "print", "ord", "chr"),
)
_SYNTAX = (
    *(prefix + name for name in prim.BINARY_OPERATORS for prefix in ("", "i")),
    *(*prim.COMPARISONS, *prim.UNARY_OPERATORS, "not", "is", "contains", "getitem", "setitem", "delitem", "index"),
)
_PLAIN_TYPES = (str, list, tuple, dict, set, frozenset, range, slice, int, float)
"""Their public members give no way into the rest of the process."""


def refuse(what: str) -> NoReturn:
    raise CompileError(f"torch's tools cannot see through compiled code that lacks its source and uses {what}")


class Lookahead(Iterator[object]):
    """What `prim.iter` gives."""

    def __init__(self, items: Iterable[object]) -> None:
        self._items, self._ahead = iter(items), list[object]()

    def has_next(self) -> bool:
        if not self._ahead and (item := next(self._items, UNDEFINED)) is not UNDEFINED:
            self._ahead.append(item)
        return bool(self._ahead)

    def __next__(self) -> object:
        return self._ahead.pop() if self._ahead else next(self._items)


def _generate(step: Function) -> Iterator[object]:
    while (item := step(None)) is not UNDEFINED:
        yield item


def _unpack(iterable: Iterable[object], before: int, after: int | None = None) -> tuple[object, ...]:
    items = list(iterable)
    if len(items) < before + (after or 0) or (after is None and len(items) > before):
        raise ValueError(f"cannot unpack {len(items)} values into {before + (after or 0)}")
    end = len(items) - (after or 0)
    return tuple(items) if after is None else (*items[:before], items[before:end], *items[end:])


def _expect_as_traced(condition: object, reason: str, request: object) -> None:
    if not condition:
        raise RuntimeError(f"the trace does not cover this call: {reason}")


def _set_grad_mode(mode: object) -> bool:
    torch = sys.modules["torch"]
    previous: bool = torch.is_grad_enabled()
    torch.set_grad_enabled(bool(mode))
    return previous


def builtin_member(value: object, name: str) -> object:
    """An attribute or a method of a value that is no instance of the program's classes."""
    torch = sys.modules["torch"]
    if is_torch_tensor(value):
        is_known = any(operators.find(f"{kind}.{name}") for kind in ("tensor", "property"))
    else:
        is_known = isinstance(value, (*_PLAIN_TYPES, torch.dtype, torch.device)) and not name.startswith("_")
    return getattr(value, name) if is_known else refuse(f"{type(value).__name__}.{name}")


def _slice_of_tensor(input: Sequence[object], dim: int = 0, *bounds: int | None) -> object:
    """As Python's subscript, whose bounds the tracer follows."""
    return operator.getitem(input, (*[slice(None)] * (dim % input.ndim), slice(*(*bounds, None, None)[:3])))  # type: ignore[attr-defined, misc]


def _copy(target: object, source: object, non_blocking: bool = False) -> object:
    """The exporters of ONNX forget to broadcast."""
    return target.copy_(source.expand_as(target) if is_torch_tensor(source) else source)  # type: ignore[attr-defined]


def _spellings(name: str) -> list[Function]:
    """The functions of torch that an operator stands for. They differ in the arguments that they take."""
    torch, (home, _, short) = sys.modules["torch"], name.rpartition(".")
    bindings = (torch._C._VariableFunctions, torch._C._nn, torch._C._linalg, torch._C._special, torch._C._fft)
    homes = {
        "": (torch, torch.nn.functional, *bindings, torch._C._sparse, torch.Tensor, torch.ops.aten),
        "tensor": (torch.Tensor, torch),
        "functional": (torch.nn.functional, torch._C._nn),
        "schema": (*bindings, torch.ops.aten),
        "schema.listed": (torch.ops.aten,),
    }
    if short.startswith("torchvision_"):
        return [getattr(torch.ops.torchvision, short.removeprefix("torchvision_"))]
    if short in ("slice", "copy_"):
        return [_slice_of_tensor if short == "slice" else _copy]
    found = (getattr(each, short, None) for each in homes.get(home, ()))
    return [each for each in found if callable(each) and not isinstance(each, type)]


def _torch_operator(name: str) -> Function:
    spellings = _spellings(name) if operators.find(name) else []
    *others, last = spellings or refuse(f"the operator {name}")

    def call(*arguments: object, **keywords: object) -> object:
        for function in others:
            try:
                return function(*arguments, **keywords)
            except TypeError:
                continue
        return last(*arguments, **keywords)

    return call


@functools.cache
def _table() -> dict[str, Function]:
    torch = sys.modules["torch"]
    syntax = {name: getattr(operator, name, None) or getattr(operator, f"{name}_") for name in _SYNTAX}
    errors = {name: cls for name, cls in vars(builtins).items() if isinstance(cls, type) and issubclass(cls, Exception)}
    return {
        **{name: getattr(builtins, name) for name in _PYTHON},
        **{f"math.{name}": each for name, each in vars(math).items() if callable(each) and not name.startswith("_")},
        **{prefix + name: function for name, function in syntax.items() for prefix in ("", "operator.")},
        **errors,
        "NoneType": type(None),
        "make_tuple": lambda *items: items,
        "make_list": lambda *items: list(items),
        "make_set": lambda *items: set(items),
        "make_dict": lambda *pairs: dict(pairs),
        "make_string": lambda *parts: "".join(parts),
        "make_generator": _generate,
        "unpack": _unpack,
        "iter": Lookahead,
        "has_next": Lookahead.has_next,
        "advance": next,
        "nothing": lambda *arguments, **keywords: None,
        "refuse": refuse,
        "with_cause": lambda raised, cause: raised,
        "expect_as_traced": _expect_as_traced,
        "are_distinct": lambda *values: len(set(map(id, values))) == len(values),
        "collections.OrderedDict": collections.OrderedDict,
        "functools.partial": functools.partial,
        "functools.reduce": functools.reduce,
        "warnings.warn": lambda message, *rest, **keywords: warnings.warn(str(message), stacklevel=1),
        "autograd.is_enabled": torch.is_grad_enabled,
        "autograd.set_mode": _set_grad_mode,
        "autograd.restore_mode": _set_grad_mode,
        **{f"torch.{name}": getattr(torch, name) for name in ("Tensor", "Size", "device", "dtype")},
    }


@functools.cache
def function_named(name: str) -> Function:
    home, _, rest = name.partition(".")
    if home == "aten":
        return _torch_operator(rest)
    if home == "method":
        return lambda value, *arguments, **keywords: builtin_member(value, rest)(*arguments, **keywords)  # type: ignore[operator]
    return _table().get(name) or refuse(f"'{name}'")
