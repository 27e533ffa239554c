"""Runs the bodies of operators: converts their arguments and results, and answers what they ask."""

from __future__ import annotations

import typing
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial

from xdsl.ir import Operation, SSAValue

from tensorscript.dialects import aten, operators, terms
from tensorscript.dialects.dtypes import BOOL, FLOAT32, FLOAT64, INDEX, INT64, DType
from tensorscript.dialects.errors import REFUSAL
from tensorscript.dialects.formula import Expr, Op, Operand, Size, all_of, plain, symbol
from tensorscript.dialects.formula.expr import ORACLE
from tensorscript.dialects.ir.builder import Builder
from tensorscript.dialects.operators.core import Number, Raise, Tensor, Unsupported, require, stage
from tensorscript.dialects.operators.core.arguments import Shape
from tensorscript.dialects.operators.core.complex import (
    COMPLEX_NUMBER,
    COMPLEX_TENSOR,
    Complex,
    Conjugate,
    involves_complex,
)
from tensorscript.dialects.operators.core.derivatives import cut_off
from tensorscript.dialects.operators.core.sparse import SPARSE_MATRIX, Sparse
from tensorscript.dialects.operators.core.stage import Carried
from tensorscript.dialects.operators.core.values import Result
from tensorscript.dialects.operators.torch.properties import SIZE
from tensorscript.dialects.origins import Origins, OriginsAttr
from tensorscript.dialects.routines import Passed, Routine
from tensorscript.dialects.terms import Opaque
from tensorscript.passes.specialize import autograd, grads, obstacles, replays, rules, shown_views
from tensorscript.passes.specialize.abstract import types
from tensorscript.passes.specialize.abstract.values import (
    RANGE,
    SLICE,
    Heap,
    Keywords,
    Object,
    Record,
    Tagged,
    Text,
    Value,
    expect_number,
    expect_size,
    is_complex,
    is_composite,
    is_numpy_scalar,
    is_record,
    tuple_items,
)
from tensorscript.passes.specialize.core import boxing, inputs
from tensorscript.passes.specialize.core.machine import Machine
from tensorscript.passes.specialize.core.narrowing import likely, narrow, observe
from tensorscript.passes.specialize.core.registry import run_builtin
from tensorscript.passes.specialize.language import exceptions, loops, objects

_ELEMENT_DTYPES = {BOOL: BOOL, INDEX: INT64}
"""The dtype of a tensor that is made of such numbers. Floats give float32."""


@dataclass
class _RuntimeList:
    """A list or tuple whose items only the run knows, as the body of an operator sees it."""

    m: Machine
    heap: Heap

    @cached_property
    def length(self) -> Size:
        return expect_size(run_builtin(self.m, "len", self.heap))

    def item(self, position: Size) -> object:
        return export(self.m, boxing.fetch(self.m, Routine.LISTS_GET, self.heap, position, "item"))

    def number_dtypes(self) -> list[DType]:
        found: list[DType] = []
        pending, seen = [self.heap.summary.part("item")], set()
        while pending:
            type_ = pending.pop()
            for member in types.known_members(type_):
                if isinstance(member, types.NumberType):
                    found.append(_ELEMENT_DTYPES.get(member.dtype, FLOAT32))
                elif isinstance(member, types.TupleType):
                    pending += member.items
                elif isinstance(member, types.HeapType) and member.summary.root not in seen:
                    seen.add(member.summary.root)
                    pending.append(member.summary.part("item"))
        return found


def _slice_bound(m: Machine, bound: Value) -> Value:
    """A bound like `max(box[0], 0)` is a tensor or an int. As an int, it does not double the paths of the operator."""

    def as_number() -> Value:
        found = narrow(m, bound)
        return run_builtin(m, "operator.index", found) if isinstance(found, Tensor) else found

    return m.attempt(as_number) if isinstance(bound, Tagged) else bound


def _component(m: Machine, part: Value) -> Tensor | Operand:
    """The real or the imaginary part of a complex number or tensor."""
    part = narrow(m, part)
    return part if isinstance(part, Tensor) else expect_number(part)


def export(m: Machine, value: Value) -> object:
    """A value as the body of an operator sees it."""

    value = objects.contents_of(m, narrow(m, value))
    if (items := tuple_items(value)) is not None:
        exported = tuple([export(m, item) for item in items])
        return Shape(typing.cast("Sequence[Size]", exported)) if is_record(value, SIZE) else exported
    match value:
        case Record(cls, parts) if cls == SLICE:
            return slice(*[export(m, _slice_bound(m, part)) for part in parts])
        case Record(_, parts) if is_complex(value):
            stored = Complex(_component(m, parts[0]), _component(m, parts[1]))
            return Conjugate(stored) if parts[2:] else stored
        case Record(cls, (indices, values, shape, *flags)) if cls == SPARSE_MATRIX:
            fields = export(m, (indices, values, shape, *[observe(m, flag) for flag in flags]))
            return Sparse(*fields)  # type: ignore[misc]
        case Record(cls) if cls == RANGE:
            return export(m, run_builtin(m, "list", value))
        case Object() | Heap() if value.kind in ("list", "tuple"):
            contents = m.items(value)
            if contents is None:
                return _RuntimeList(m, boxing.materialize(m, value))
            return [export(m, item) for item in contents]
        case Text():
            return observe(m, value)
        case Opaque():
            raise Unsupported.of(value)
    return value


def import_result(m: Machine, result: object) -> Value:
    match result:
        case list():
            return m.allocate("list", tuple([import_result(m, item) for item in result]))
        case tuple():
            return tuple([import_result(m, item) for item in result])
        case terms.Record() | Record():
            return Record(result.cls, tuple([import_result(m, item) for item in result.items]))
        case Complex(real, imag):
            return Record(COMPLEX_TENSOR if isinstance(real, Tensor) else COMPLEX_NUMBER, (plain(real), plain(imag)))
        case Conjugate(stored):
            return Record(COMPLEX_TENSOR, (stored.real, stored.imag, None))
        case Sparse(indices, values, shape, is_coalesced, is_learnt):
            return Record(SPARSE_MATRIX, (indices, values, tuple(map(plain, shape)), is_coalesced, is_learnt))
        case _RuntimeList():
            return result.heap
    # Operators give tensors, numbers, dtypes and the like, or what they were given.
    return typing.cast("Value", plain(result))


class _Stage:
    """The `Stage` through which the bodies of operators ask questions and emit code."""

    def __init__(self, m: Machine) -> None:
        self.m, self.origins = m, Origins()
        self._sources: dict[SSAValue, None] | None = None
        self._is_paused = False

    @property
    def builder(self) -> Builder:
        return self.m.builder

    @property
    def default_dtype(self) -> DType:
        return self.m.program.default_dtype

    def decide(self, condition: Expr) -> bool:
        return self.m.decide(condition)

    def constant(self, value: Expr) -> bool | int | float:
        found = observe(self.m, value)
        assert isinstance(found, int | float)
        return found

    def mention(self, value: Expr) -> str:
        return exceptions.mention(self.m, value)

    def require(self, condition: Expr, message: str, exception: str) -> None:
        exceptions.require(self.m, condition, message, exception)

    def likely(self, condition: Expr) -> bool:
        return likely(self.m, condition)

    def must_share(self, condition: Expr, source: Tensor, copy: Tensor) -> bool:
        return not likely(self.m, ~condition, apart=(source.base, copy.base))

    def evaluate(self, formula: Expr) -> Expr:
        if formula.op in (Op.CONST, Op.SYMBOL):
            return formula
        (ssa,) = aten.ScalarOp.emit(self.builder, (), [formula], [formula.dtype.ir_type]).results
        return symbol(ssa, formula.dtype, (formula.low, formula.high))

    def repeat(self, count: Size, body: Callable[..., Sequence[Carried]], /, *carried: Carried) -> Sequence[Carried]:
        m = self.m

        def step(*values: Value) -> list[Value]:
            return [import_result(m, result) for result in body(*values)]

        results = loops.repeat(m, count, step, *[import_result(m, value) for value in carried])
        return typing.cast("Sequence[Carried]", [narrow(m, result) for result in results])

    def collect(self, count: Size, make: Callable[[Size], Result], kind: str = "tuple") -> Result:
        m = self.m
        if isinstance(count, int) and count <= loops.UNROLLED_ITERATIONS:
            made = [make(position) for position in range(count)]
            return tuple(made) if kind == "tuple" else made
        items = m.allocate("list", ())
        loops.for_range(m, count, lambda i: run_builtin(m, "list.append", items, import_result(m, make(i))))
        # The operator only returns it, and `import_result` then takes it as it is.
        return typing.cast("Result", boxing.as_tuple(m, items) if kind == "tuple" else items)

    def routine(self, routine: Routine, *arguments: Tensor | Number) -> Expr | None:
        operands = [boxing.lower(self.m, argument) for argument in arguments]
        if routine.result is None:
            self.m.perform(routine, operands)
            self.record(op := self.m.builder.log[-1], operands[-1], ())
            if aten.DIFFERENTIABLE in op.attributes:
                op.attributes[OriginsAttr.name] = OriginsAttr(self.origins)
            return None
        return symbol(self.m.runtime(routine, operands), INDEX if routine.result is Passed.INT else FLOAT64)

    def rebind(self, tensor: Tensor, replacement: Tensor) -> None:
        m = self.m
        original = grads.original_of(m, tensor)
        is_input = original in m.inputs.names and m.is_main
        is_own = is_input or original.is_view or grads.is_made(original)
        has_left = not original.is_view and grads.has_escaped(original.base)
        if not is_own or has_left:
            raise Unsupported("the shape or `.data` of a tensor that a container holds cannot be changed in place")
        if is_input:
            inputs.replace_data(m, original, replacement)
        m.learn(original, replacement)

    def note_read(self, base: SSAValue) -> None:
        if self._sources is not None:
            self._sources[base] = None

    @contextmanager
    def reading(self) -> Iterator[Iterable[SSAValue]]:
        outer, self._sources = self._sources, {}
        try:
            yield self._sources
        finally:
            self._sources = outer

    def record(self, op: Operation, target: SSAValue, sources: Iterable[SSAValue]) -> None:
        if self.is_recording() and not obstacles.is_unrecorded_update(self.m, target):
            autograd.record(self.m, op, target, sources)

    @contextmanager
    def no_grad(self) -> Iterator[None]:
        outer, self._is_paused = self._is_paused, True
        try:
            yield
        finally:
            self._is_paused = outer

    def attach_rule(
        self, targets: Sequence[Tensor], sources: Sequence[Tensor], rule: Callable[..., Sequence[Tensor]]
    ) -> None:
        def differentiate(*seeds: Tensor) -> list[tuple[Tensor, bool]]:
            gradients = zip(rule(*seeds), sources, strict=True)
            return [(source.new_empty(source.shape).copy_(gradient), True) for gradient, source in gradients]

        rules.attach(self.m, targets, sources, differentiate)

    def is_recording(self) -> bool:
        return not self._is_paused and autograd.is_recording(self.m)

    def requires_grad(self, tensor: Tensor) -> bool | Expr:
        return not obstacles.hides_flags(self.m) and autograd.requires_grad(self.m, tensor)

    def is_leaf(self, tensor: Tensor) -> Expr:
        return grads.is_leaf(self.m, tensor)

    def set_requires_grad(self, tensor: Tensor, flag: bool) -> None:
        autograd.set_requires_grad(self.m, tensor, flag)


@contextmanager
def staged(m: Machine) -> Iterator[None]:
    token = ORACLE.set(_Stage(m))
    try:
        yield
    finally:
        ORACLE.reset(token)


def plain_number(m: Machine, value: Value) -> Value:
    """To torch and to sequences, a NumPy scalar is a Python number."""
    is_scalar = is_numpy_scalar(value)
    return call_operator(m, "item", [value], {}) if is_scalar else value


def call_in_torch(m: Machine, missing: Opaque, arguments: Sequence[Value], keywords: Keywords) -> Value:
    return run_builtin(m, "call_torch", missing, tuple(arguments), tuple(keywords.items()))


def _name_in_torch(name: str) -> str:
    """For an operator that has a definition, but none for complex or sparse tensors."""
    *homes, short = name.removeprefix("aten.").split(".")
    spellings = {"": short, "schema": f"aten.{short}"} | dict.fromkeys(
        ["tensor", "complex", "sparse"], f"Tensor.{short}"
    )
    return spellings.get(homes[0] if homes else "", name)


def call_operator(m: Machine, name: str, arguments: Sequence[Value], keywords: Keywords) -> Value:
    exported = [export(m, argument) for argument in arguments]
    named = {key: export(m, value) for key, value in keywords.items()}
    called = name
    if any(isinstance(each, Sparse) for each in (*exported, *named.values())):
        name = f"sparse.{name.rsplit('.', 1)[-1]}"
    elif involves_complex([*exported, *named.values()]):
        name = f"complex.{name.rsplit('.', 1)[-1]}"
    operator = operators.find(name)
    if operator is None:
        missing = Opaque(Opaque.of_operator(name).description, _name_in_torch(called))
        return call_in_torch(m, missing, arguments, keywords)
    if name.startswith("complex.") or any(isinstance(each, Tensor) and each.flavor == "torch" for each in exported):
        exported = [plain_number(m, each) if is_numpy_scalar(each) else each for each in exported]
        named = {key: plain_number(m, each) if is_numpy_scalar(each) else each for key, each in named.items()}
    stage().origins = Origins.of(operator.name)
    if not name.startswith("property."):
        m.locate()
    start = len(m.builder.log)
    result = replays.run_or_replay(m, name, exported, named, partial(operator, *exported, **named))
    if m.session.autograd.is_tracking and not autograd.is_grad_enabled(m):
        result = _without_history(m, result, [*exported, *named.values()])
    elif m.session.autograd.is_tracking:
        shown_views.note_reads(m, [*exported, *named.values()])
        result = _with_views_noted(m, result, exported)
    imported = import_result(m, result)
    obstacles.after_operator(m, start, imported)
    return imported


def _with_views_noted(m: Machine, result: object, arguments: Sequence[object], position: int = 0) -> object:
    if type(result) is tuple or type(result) is list:
        return type(result)(_with_views_noted(m, item, arguments, at) for at, item in enumerate(result))
    is_view = isinstance(result, Tensor) and result.is_view and not any(result is argument for argument in arguments)
    if isinstance(result, Tensor) and is_view and autograd.can_require_grad(result.base):
        return autograd.on_view(m, result, position)
    return result


def _without_history(m: Machine, result: object, arguments: Sequence[object]) -> object:
    """No gradient flows through a view that was made under `no_grad`, though it requires grad if its base does."""
    if isinstance(result, tuple | list) and not isinstance(result, Shape):
        return type(result)(_without_history(m, item, arguments) for item in result)
    if isinstance(result, Tensor) and not any(result is argument for argument in arguments):
        is_view = any(isinstance(argument, Tensor) and argument.base is result.base for argument in arguments)
        if is_view and autograd.can_require_grad(result.base):
            return cut_off(result, result)
    return result


def operator_name(tensor: Value, member: str, kind: str = "tensor") -> str | None:
    """The operator behind a method, or a "property", of a tensor, an array or a complex number."""
    if is_composite(tensor):
        is_property = operators.find(f"property.{member}") is not None
        return (
            f"{'complex' if is_complex(tensor) else 'sparse'}.{member}" if is_property == (kind == "property") else None
        )
    if not isinstance(tensor, Tensor):
        return None
    name = f"{kind}.{member}" if tensor.flavor == "torch" else f"numpy.{kind}.{member}"
    return name if operators.find(name) else None


def _set_data(m: Machine, tensor: Tensor, data: Tensor) -> None:
    """The tensor gets other elements, and keeps its place in autograd."""
    source = data.base.owner
    if isinstance(source, aten.DetachOp) and source.tensor is tensor.base and not (data.is_view or tensor.is_view):
        # This is the end of `weight.data -= step`.
        return
    if not m.session.autograd.is_tracking or not autograd.can_require_grad(data.base):
        stage().rebind(tensor, data)
        return
    original = grads.original_of(m, tensor)
    stage().rebind(tensor, data.detached())
    if autograd.requires_grad(m, tensor) is False:
        return

    def pass_on(seed: Tensor) -> list[tuple[Tensor, bool]]:
        message = "a gradient cannot pass a tensor whose `.data` compiled code has given another shape"
        is_alike = seed.rank == tensor.rank and all_of([a == b for a, b in zip(seed.shape, tensor.shape)])
        require(is_alike, message, REFUSAL)
        return [(tensor.new_empty(tensor.shape).copy_(seed), True)]

    alias = m.builder.value(aten.DetachOp, (data.materialize(),), aten.TensorType(data.info))
    rules.attach(m, [whole := Tensor(alias, data.dtype, data.shape, data.strides)], [tensor], pass_on)
    m.learn(original, autograd.as_whole(m, whole))


def set_property(m: Machine, tensor: Tensor, name: str, value: Value) -> None:
    if name == "data":
        if not isinstance(replacement := narrow(m, value), Tensor):
            raise Raise("TypeError", f"Variable data has to be a tensor, but got {objects.type_name(m, replacement)}")
        _set_data(m, tensor, replacement)
    elif name == "grad":
        run_builtin(m, "autograd.set_grad", tensor, value)
    elif name == "requires_grad":
        call_operator(m, "tensor.requires_grad_", [tensor, value], {})
    else:
        raise Unsupported(f"assigning Tensor.{name} is not supported")
