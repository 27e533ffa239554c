"""What torch knows of an operator that has no definition here.

A name is `space.name` or `space.name.overload` for a member of `torch.ops`, `Tensor.name` for a method, and
otherwise that of one of torch's Python functions.
"""

from __future__ import annotations

import importlib
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeAlias

from tensorscript.dialects import dtypes
from tensorscript.dialects.dtypes import DType
from tensorscript.dialects.formula import Expr
from tensorscript.dialects.operators.core import Tensor, named_result
from tensorscript.dialects.operators.core.complex import Complex, Conjugate
from tensorscript.dialects.terms import Builtin, Ref
from tensorscript.dialects.torch_version import loaded_torch

TOKEN = "torch_operator"
"""The kind of the token that stands for such an operator when compiled code calls it."""
_BINDINGS = ("_VariableFunctions", "_nn", "_linalg", "_special", "_fft")
"""The members of `torch._C` that hold Python's functions."""
_DANGEROUS = ("unsafe", "from_file", "load_tensor")
"""A file may name any operator, but none that trusts its indices or opens a path."""
SAMPLE_SIZE = 8
"""Stands for each size that only the run knows."""


class _Alias(Protocol):
    is_write: bool


class _Parameter(Protocol):
    name: str
    kwarg_only: bool
    alias_info: _Alias | None


class _Schema(Protocol):
    """torch's `FunctionSchema`."""

    arguments: Sequence[_Parameter]
    returns: Sequence[_Parameter]


class TensorKind(NamedTuple):
    dtype: DType
    rank: int
    is_complex: bool = False
    """Such a tensor crosses the border as `view_as_real` gives it, and the other fields describe that."""


class TupleKind(NamedTuple):
    items: list[Kind]
    cls: Ref | Builtin | None
    """If it is one of `torch.return_types`, which crosses the border as a plain tuple."""


Kind: TypeAlias = TensorKind | TupleKind | None
Places: TypeAlias = "bool | tuple[Places, ...]"


def complex_places(kind: Kind) -> Places:
    """Which parts of a result are complex, in its own structure."""
    if isinstance(kind, TupleKind):
        return tuple(map(complex_places, kind.items))
    return kind is not None and kind.is_complex


class TorchOperator(NamedTuple):
    name: str
    function: Callable[..., object]
    schemas: Sequence[_Schema]

    def written(self, count: int, keywords: Sequence[str]) -> list[int | str]:
        """The positions and keywords of the arguments that a call changes."""
        found = (
            position if position < count and not parameter.kwarg_only else parameter.name
            for schema in self.schemas
            for position, parameter in enumerate(schema.arguments)
            if parameter.alias_info is not None and parameter.alias_info.is_write
        )
        return list(dict.fromkeys(key for key in found if isinstance(key, int) or key in keywords))

    @property
    def gives_its_argument(self) -> bool:
        return any(result.alias_info is not None for result in self.schemas[0].returns)

    def result_kinds(self, arguments: Sequence[object], keywords: Mapping[str, object]) -> Kind:
        """What its fake kernel gives. That may fail for the sizes that are tried, and then tensors have no kind."""
        library = sys.modules["torch"]
        sizes = importlib.import_module("torch.fx.experimental.symbolic_shapes").ShapeEnv()
        try:
            with warnings.catch_warnings(action="ignore"), library._subclasses.FakeTensorMode(shape_env=sizes):
                named = {name: _sample(value) for name, value in keywords.items()}
                return _kinds(self.function(*map(_sample, arguments), **named))
        except Exception:
            cls = getattr(library.return_types, self.name.rpartition(".")[2], None)
            is_named = cls is not None and all(len(schema.returns) > 1 for schema in self.schemas)
            return _kinds(cls([None] * cls.n_fields)) if cls and is_named and "aten." not in self.name else None


def _sample(value: object) -> object:
    library = sys.modules["torch"]
    if isinstance(value, Tensor):
        return library.empty(_sample(value.shape), dtype=_sample(value.dtype))
    if isinstance(value, Complex | Conjugate):
        stored = value if isinstance(value, Complex) else value.stored
        return library.complex(real := _sample(stored.real), real) if isinstance(stored.real, Tensor) else 1j
    if isinstance(value, tuple | list):
        return list(map(_sample, value))
    if isinstance(value, Expr):
        return float(SAMPLE_SIZE) if value.dtype.is_floating_point else SAMPLE_SIZE
    return getattr(library, value.name) if isinstance(value, DType) else value


def _kinds(result: object) -> Kind:
    if isinstance(result, sys.modules["torch"].Tensor):
        dtype = dtypes.BY_NAME[str(result.dtype.to_real()).removeprefix("torch.")]
        return TensorKind(dtype, result.dim() + result.is_complex(), result.is_complex())
    if not isinstance(result, tuple):
        return None
    cls = type(result)
    make = named_result(cls.__name__, *cls.__match_args__) if cls is not tuple else None  # type: ignore[attr-defined]
    return TupleKind(list(map(_kinds, result)), None if make is None else make().cls)


def _gives_a_view(schema: _Schema) -> bool:
    return any(each.alias_info is not None and not each.alias_info.is_write for each in schema.returns)


def find(name: str) -> TorchOperator | None:
    """None unless torch is imported, has a kernel for it, and compiled code can stand its effects."""
    library = loaded_torch()
    home, _, rest = name.partition(".") if "." in name else ("", "", name)
    short, _, overload = rest.partition(".")
    space = "aten" if home in ("", "Tensor") else home
    if library is None or any(word in short for word in _DANGEROUS):
        return None
    schemas = [
        schema
        for schema in library._C._jit_get_schemas_for_operator(f"{space}::{short}")
        if overload in ("", schema.overload_name or "default")
        and library._C._dispatch_has_kernel(f"{schema.name}.{schema.overload_name}".rstrip("."))
        and not (space == "aten" and any(parameter.is_out for parameter in schema.arguments))
    ]
    if not schemas or any(map(_gives_a_view, schemas)):
        return None
    packet = getattr(getattr(library.ops, space), short)
    if library.Tag.inplace_view in getattr(packet, schemas[0].overload_name or "default").tags:
        return None
    if space == home:
        return TorchOperator(name, getattr(packet, overload) if overload else packet, schemas)
    homes = [library._C.TensorBase] if home else [getattr(library._C, each) for each in _BINDINGS]
    function = next((getattr(each, short) for each in homes if hasattr(each, short)), None)
    return None if function is None else TorchOperator(name, function, schemas)
