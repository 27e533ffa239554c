"""The table of operators, and the forms that derive from a definition: in place, and with `out=`.

A name is that of `torch.<name>`, and serves `Tensor.<name>` and `torch.nn.functional.<name>` too, unless
`tensor.<name>` or `functional.<name>` is defined. `torch.linalg.norm` is `linalg_norm`, and `numpy.sum` is itself.
"""

from __future__ import annotations

import importlib
import inspect
import pkgutil
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache, cached_property, partial
from typing import TypeAlias, TypeVar

from tensorscript.dialects.dtypes import DType
from tensorscript.dialects.formula import Size, as_expr, same
from tensorscript.dialects.operators.core.arguments import Mismatch, convert, describe, type_name
from tensorscript.dialects.operators.core.checks import NoKernel, require_castable
from tensorscript.dialects.operators.core.overlap import require_apart
from tensorscript.dialects.operators.core.primitives import copy
from tensorscript.dialects.operators.core.rejections import check_gradients, check_kernel, check_spelling
from tensorscript.dialects.operators.core.shapes import show
from tensorscript.dialects.operators.core.stage import Raise, Unsupported, require, stage
from tensorscript.dialects.operators.core.tensor import Tensor
from tensorscript.dialects.operators.core.values import Result
from tensorscript.dialects.terms import Builtin, Record, Ref, Term, Token

Body = TypeVar("Body", bound=Callable[..., Result])

_SYNONYMS = {"axis": "dim", "keepdims": "keepdim", "self": "input", "x": "input", "x1": "input", "x2": "other"}
_COMMON_KEYWORDS = ("requires_grad", "pin_memory", "non_blocking", "device", "layout")
"""Keywords that any operator may be given, and that its body never sees."""
_LENIENT = (
    "schema.",
    "quant.",
    "sparse.",
    "einops.",
    "masked.",
    "signal.",
    "torchvision_",
    "functional.max_unpool",
    "broadcast_shapes",
)
"""The operators whose arguments do not go through the parser of torch's Python functions."""


def check_placement(value: object) -> None:
    """A device or a layout. A number is the index of an accelerator."""
    name = value.name if isinstance(value, Token) else value
    if type(name) is int:
        name = f"cuda:{name}"
    if isinstance(name, str) and name.split(":")[0] not in ("cpu", "strided"):
        raise Unsupported(f"only strided tensors on the CPU can be compiled, not '{name}'")


class InPlace(Enum):
    """How the result of `<name>_` reaches its first argument."""

    ELEMENTS = auto()
    """The result's elements are stored in it."""
    SHAPE = auto()
    """It becomes the result, which is a view of it."""


Signatures: TypeAlias = Callable[[], Sequence[inspect.Signature]]
"""Gives them on demand, since they may be those of an operator that is defined later."""


class Overload:
    """One body of an operator. A body that only passes its arguments on `takes` the parameters of another."""

    def __init__(self, body: Callable[..., Result], takes: Signatures | None = None) -> None:
        self.body, self._takes = body, takes

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.body)

    @property
    def public_signatures(self) -> Sequence[inspect.Signature]:
        """What a caller may pass."""
        return [self.signature] if self._takes is None else self._takes()

    @cached_property
    def hints(self) -> dict[str, object]:
        return inspect.get_annotations(self.body, eval_str=True)

    def bind(
        self, arguments: tuple[object, ...], keywords: dict[str, object], spelled_as: str = ""
    ) -> inspect.BoundArguments:
        """With `spelled_as`, the name of the operator, the arguments must be such as torch's own parser takes."""
        parameters = self.signature.parameters
        named = {}
        for name, value in keywords.items():
            if name in parameters:
                named[name] = value
            elif _SYNONYMS.get(name) in parameters:
                named[_SYNONYMS[name]] = value
            elif name not in _COMMON_KEYWORDS:
                named[name] = value
        try:
            bound = self.signature.bind(*arguments, **named)
        except TypeError as error:
            raise Mismatch(str(error)) from None
        if spelled_as:
            check_spelling(spelled_as, bound.arguments, self.hints)
        given = dict(bound.arguments)
        for name, value in given.items():
            hint = self.hints[name]
            try:
                if parameters[name].kind is inspect.Parameter.VAR_POSITIONAL:
                    bound.arguments[name] = tuple([convert(part, hint) for part in value])
                elif parameters[name].kind is not inspect.Parameter.VAR_KEYWORD:
                    bound.arguments[name] = convert(value, hint)
            except Mismatch:
                raise Mismatch(f"argument '{name}' must be {describe(hint)}, not {type_name(value)}") from None
        if spelled_as:
            check_gradients(given, bound.arguments)
        return bound


def _require_fit(target: Tensor, dtype: DType, shape: Sequence[Size]) -> None:
    require_castable(dtype, target.dtype)
    message = f"output with shape {show(target.shape)} doesn't match the broadcast shape {show(shape)}"
    require(target.rank == len(shape), message)
    for ours, theirs in zip(target.shape, shape):
        require(ours == theirs, message)


def store_result(target: Tensor, result: Tensor) -> Tensor:
    """Finish an operator that works in place."""
    _require_fit(target, result.dtype, result.shape)
    return copy(target, result)


def _store_out(out: object, result: Result) -> Result:
    """Finish an operator that was given `out=`: a tensor, or one for each of its results."""
    if isinstance(out, Tensor) and isinstance(result, Tensor):
        return _store_tensor(out, result)
    parts = _without_names(result)
    if not (isinstance(out, tuple | list) and isinstance(parts, tuple | list) and len(out) == len(parts)):
        raise Unsupported("`out` must have one tensor for each result")
    stored = tuple(map(_store_out, out, parts))
    return record(result.cls, *stored) if isinstance(result, Record) else stored


def _store_tensor(out: Tensor, result: Tensor) -> Tensor:
    if stage().is_recording():
        message = "functions with out=... arguments don't support automatic differentiation"
        require(~as_expr(stage().requires_grad(result)), f"{message}, but one of the arguments requires grad.")
    if out.dtype is not result.dtype:
        # Some operators cast their result to it, and others raise.
        raise Unsupported(f"an `out` tensor must have the dtype of the result, {result.dtype}, not {out.dtype}")
    if out.rank == result.rank and all(a == b for a, b in zip(out.shape, result.shape)):
        return store_result(out, result)
    if not same(out.count, 0):
        raise Unsupported("an `out` tensor must have the shape of the result, or be empty")
    stage().rebind(out, result)
    return out


@dataclass
class Operator:
    name: str
    overloads: list[Overload] = field(default_factory=list)
    in_place: InPlace | None = None

    def __call__(self, /, *arguments: object, **keywords: object) -> Result:
        """A call by the program."""
        return self.run(arguments, keywords, is_torchs=not self.name.startswith(_LENIENT))

    def run(self, arguments: tuple[object, ...], keywords: dict[str, object], is_torchs: bool = False) -> Result:
        """With `is_torchs`, what eager rejects is rejected even if it has a plain meaning."""
        for name in ("device", "layout"):
            check_placement(keywords.get(name))
        out = keywords.pop("out", None)
        overload, bound = self._choose(arguments, keywords, is_torchs)
        if isinstance(out, Tensor) and "dtype" in overload.hints and bound.arguments.get("dtype") is None:
            bound.arguments["dtype"] = out.dtype
        try:
            result = overload.body(*bound.args, **bound.kwargs)
        except NoKernel as error:
            if self.in_place and error.shape is not None:
                _require_fit(bound.args[0], error.dtype, error.shape)
            raise
        if is_torchs:
            check_kernel(self.name, bound.arguments)
            target = bound.args[0] if self.in_place is InPlace.ELEMENTS else out
            if isinstance(target, Tensor):
                for operand in bound.arguments.values():
                    require_apart(target, operand, may_coincide=True)
        if self.in_place or bound.arguments.get("inplace"):
            return self._finish_in_place(bound.args[0], typing.cast(Tensor, result))
        if "requires_grad" not in overload.hints and keywords.get("requires_grad"):
            call("tensor.requires_grad_", result)
        return result if out is None else _store_out(out, result)

    def _choose(
        self, arguments: tuple[object, ...], keywords: dict[str, object], is_torchs: bool
    ) -> tuple[Overload, inspect.BoundArguments]:
        """The first overload that takes these arguments."""
        reasons = []
        for overload in self.overloads:
            try:
                return overload, overload.bind(arguments, keywords, self.name if is_torchs else "")
            except Mismatch as mismatch:
                reasons.append(str(mismatch))
        raise Raise("TypeError", f"{self.name}(): {'; or '.join(dict.fromkeys(reasons))}")

    def _finish_in_place(self, target: Tensor, result: Tensor) -> Tensor:
        if self.in_place is InPlace.SHAPE:
            stage().rebind(target, result)
            return target
        return store_result(target, result)


_operators: dict[str, Operator] = {}
RESULT_FIELDS: dict[str, tuple[str, ...]] = {}
"""The fields of the named tuples that operators return, by the name of their class."""


def operator(*names: str, in_place: bool | InPlace = False, takes: Signatures | None = None) -> Callable[[Body], Body]:
    """Define an operator under `names`, or under the function's own name. A name that is defined again gains an
    overload. `in_place` derives `<name>_` too; a parameter called `inplace` needs no code in the body.
    A body that passes `*arguments` on says what it `takes`, for the list of operators."""

    def define(body: Body) -> Body:
        overload = Overload(body, takes)
        for name in names or [body.__name__]:
            _operators.setdefault(name, Operator(name)).overloads.append(overload)
            if in_place:
                how = in_place if isinstance(in_place, InPlace) else InPlace.ELEMENTS
                _operators.setdefault(f"{name}_", Operator(f"{name}_", in_place=how)).overloads.append(overload)
        return body

    return define


def register(made: Operator) -> None:
    """Add an operator that has its own way of being called."""
    _operators[made.name] = made


def alias(name: str, *others: str) -> None:
    for other in others:
        for suffix in ("", "_"):
            if name + suffix in _operators:
                _operators[other + suffix] = _operators[name + suffix]


def record(cls: Ref | Builtin, *items: Result) -> Record:
    """A named tuple. While a program is compiled, one holds tensors and formulas as well as terms."""
    return Record(cls, typing.cast("tuple[Term, ...]", items))


def named_result(operator_name: str, *fields: str) -> Callable[..., Record]:
    """The constructor of `torch.return_types.<operator_name>`."""
    cls = Builtin(f"torch.return_types.{operator_name}")
    RESULT_FIELDS[cls.name] = fields
    return partial(record, cls)


@cache
def all_operators() -> dict[str, Operator]:
    package = importlib.import_module(__name__.rsplit(".", 2)[0])
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
    return _operators


def find(name: str) -> Operator | None:
    """The operator that `aten.<name>`, or `name` alone, stands for."""
    name = name.removeprefix("aten.")
    table = all_operators()
    return table.get(name) or table.get(name.removeprefix("tensor.").removeprefix("functional."))


def _defined(name: str) -> Operator:
    found = find(name)
    assert found is not None, f"there is no operator '{name}'"
    return found


def signatures_of(name: str) -> Signatures:
    """For an operator that `takes` what the one of this name takes."""
    return lambda: [signature for overload in _defined(name).overloads for signature in overload.public_signatures]


def _without_names(result: Result) -> Result:
    return typing.cast("Result", result.items) if isinstance(result, Record) else result


def forward(name: str, /, *arguments: object, **keywords: object) -> Result:
    """Use one operator in the body of another. A named tuple comes back as a plain one."""
    return _without_names(_defined(name).run(arguments, keywords))


def call(name: str, /, *arguments: object, **keywords: object) -> Tensor:
    """`forward`, to an operator that gives one tensor."""
    return typing.cast(Tensor, forward(name, *arguments, **keywords))


def call_for_tuple(name: str, /, *arguments: object, **keywords: object) -> tuple[Tensor, ...]:
    """`forward`, to an operator that gives several tensors."""
    return typing.cast("tuple[Tensor, ...]", forward(name, *arguments, **keywords))


Tensor.dispatch = call
