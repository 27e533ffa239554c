"""Finds the state that a call leaves behind, and the spans of code that depend on it. `first_call` uses both."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace

from xdsl.ir import Attribute, Block, Operation

from tensorscript.dialects import aten, module, prim, rt, terms
from tensorscript.dialects.dtypes import BOOL, INDEX, DType
from tensorscript.dialects.formula import Expr
from tensorscript.dialects.operators.core import Tensor
from tensorscript.dialects.operators.torch.properties import SIZE
from tensorscript.dialects.terms import UNDEFINED, Container, ContainerKind, Input, Ref, Term, Token, subterms
from tensorscript.passes.specialize.abstract.values import Heap, Object, Record, Text, Value, is_mutable, is_plain
from tensorscript.passes.specialize.core import boxing, inputs
from tensorscript.passes.specialize.core.machine import Machine
from tensorscript.passes.specialize.core.session import Access, AttributeKey, CannotAnticipate, Forecast

ALWAYS_REPEATED = 200
"""Spans of so many operations take less time to compile twice than the least of programs takes once."""
REPEATED_SHARE = 0.25
"""Of a larger program. Beyond this, the wait for the first result grows by more than a second compile is worth."""
DEEPEST_STATE = 6
"""Ends the description of a container that holds itself."""


def most_repeated(emitted: int) -> int:
    """How many operations a program of this size may have twice."""
    return max(ALWAYS_REPEATED, int(REPEATED_SHARE * emitted))


def _scalar_type(value: Value) -> Attribute | None:
    if isinstance(value, Expr):
        return {BOOL: prim.BOOL, INDEX: prim.INT}.get(value.dtype, prim.FLOAT)
    return prim.STR if isinstance(value, Text) else prim.SCALAR_TYPES.get(type(value))


def _pairs(term: Container) -> list[tuple[Term, ...]]:
    return [pair for pair in term.items if isinstance(pair, tuple)]


class _Describer:
    """Gives the term that the next call would have for a value. What has changed is left open, as the caller does.

    Each method gives the very term `first`, which the value has replaced, if that still fits.
    """

    def __init__(self, m: Machine, forecast: Forecast) -> None:
        self.m, self.forecast = m, forecast
        self._seen: dict[Tensor | Object | Heap, Term] = {}
        self._size_names: dict[int, str] = {}

    def term(self, value: Value, first: Term, name: str, depth: int = 0) -> Term:
        value = boxing.current(self.m, value)
        if depth > DEEPEST_STATE:
            raise CannotAnticipate
        if value is None or isinstance(value, DType | Token):
            return first if type(first) is type(value) and first == value else value
        if (scalar := _scalar_type(value)) is not None:
            return self._scalar(value, scalar, first, name)
        if isinstance(value, tuple | Record):
            return self._tuple(value, first, name, depth)
        if not isinstance(value, Tensor | Object | Heap):
            raise CannotAnticipate
        if value in self._seen:
            return self._seen[value]
        found = (
            self._tensor(value, first, name) if isinstance(value, Tensor) else self._mutable(value, first, name, depth)
        )
        if found is not first:
            self._seen[value] = found
        return found

    def _scalar(self, value: Value, type_: Attribute, first: Term, name: str) -> Term:
        if isinstance(first, Input) and first.type == type_:
            return first
        if not isinstance(value, int | float | str):
            return Input(name, type_)
        if type(first) is not type(value) or (isinstance(value, bool) and first != value):
            return value
        return first if repr(first) == repr(value) else Input(name, type_)

    def _tensor(self, tensor: Tensor, first: Term, name: str) -> Term:
        info, source = tensor.info, tensor.base.owner
        if isinstance(source, rt.InputOp) and source.frozen is not None:
            if isinstance(first, Input) and self.m.inputs.names.get(tensor) == first.name:
                return first
            if not tensor.is_view:
                # The next call would find a constant.
                raise CannotAnticipate
        if isinstance(first, Input) and isinstance(first.type, aten.TensorType) and first.type.data.rank == info.rank:
            old = first.type.data
            if (
                not first.frozen
                and old.dtype is info.dtype
                and all(a in (None, b) for a, b in zip(old.shape, info.shape))
            ):
                return first
            info = replace(info, shape=tuple(a if a == b else None for a, b in zip(old.shape, info.shape)))
        names = []
        for dimension, size in enumerate(tensor.shape):
            if isinstance(size, Expr):
                names.append(self._size_names.setdefault(id(size), f"{name}/{dimension}{'+' if size.low >= 2 else ''}"))
            elif info.shape[dimension] is None:
                names.append(f"{name}/{dimension}")
        return Input(name, aten.TensorType(info), tuple(names))

    def _items(
        self, values: Sequence[Value], firsts: tuple[Term, ...] | None, name: str, depth: int
    ) -> tuple[Term, ...]:
        olds = firsts if firsts is not None and len(firsts) == len(values) else None
        pairs = enumerate(zip(values, olds or itertools.repeat(UNDEFINED)))
        items = tuple([self.term(value, old, f"{name}[{at}]", depth + 1) for at, (value, old) in pairs])
        return olds if olds is not None and all(new is old for new, old in zip(items, olds)) else items

    def _tuple(self, value: tuple[Value, ...] | Record, first: Term, name: str, depth: int) -> Term:
        if isinstance(value, tuple):
            return self._items(value, first if isinstance(first, tuple) else None, name, depth)
        if value.cls != SIZE and not isinstance(value.cls, Ref):
            raise CannotAnticipate
        firsts = first.items if isinstance(first, terms.Record) and first.cls == value.cls else None
        items = self._items(value.items, firsts, name, depth)
        return first if items is firsts else terms.Record(value.cls, items)

    def _mutable(self, value: Object | Heap, first: Term, name: str, depth: int) -> Term:
        m, external = self.m, value.external if isinstance(value, Object) else None
        if value.kind == "object" and isinstance(first, Ref):
            return first
        if value.kind != "object" and isinstance(first, Input) and isinstance(first.type, prim.GenericType):
            return first
        if isinstance(first, Container) and first.name == external:
            return first
        if external is not None or m.contents(value) is None:
            raise CannotAnticipate
        old = first if isinstance(first, Container) and (first.kind, first.cls) == (value.kind, value.cls) else None
        if is_mutable(value, "list"):
            items = self._items(m.items(value) or (), old.items if old else None, name, depth)
            return first if old and items is old.items else Container(ContainerKind.LIST, name, items)
        if is_mutable(value, "dict") and not isinstance(value.cls, Ref):
            entries = list((m.entries(value) or {}).values())
            keys = [
                key for key, _ in entries if isinstance(key, int | str) or (isinstance(key, tuple) and is_plain(key))
            ]
            if len(keys) < len(entries):
                raise CannotAnticipate
            firsts = tuple(item for _, item in _pairs(old)) if old and [key for key, _ in _pairs(old)] == keys else None
            items = self._items([item for _, item in entries], firsts, name, depth)
            pairs = tuple(zip(keys, items))
            return first if items is firsts else Container(ContainerKind.DICT, name, pairs, value.cls)  # type: ignore[arg-type]
        return self._object(value, name, depth)

    def _object(self, value: Object | Heap, name: str, depth: int) -> Term:
        """Only one of a class that derives from no other, and so is no module, container or exception."""
        info = self.m.program.class_info(value.cls)
        if info is None or set(info.lineage[1:]) - {"builtins:object"}:
            raise CannotAnticipate
        fields = (self.m.fields(value) or {}).items()
        state = {field: self.term(held, UNDEFINED, f"{name}.{field}", depth + 1) for field, held in fields}
        self.forecast.objects[name] = (info.ref, state)
        return Ref(name)


def _can_be_made_up(term: Term) -> bool:
    """Whether the caller can fill the slots of a state that a call does not have, without effect on anything else."""
    return not any(
        isinstance(part, Ref) or (isinstance(part, Input) and (part.sizes or isinstance(part.type, prim.GenericType)))
        for part in subterms(term)
    )


def _is_state(m: Machine, instance: Object) -> bool:
    """As against an object that is an argument."""
    info = m.program.class_info(instance.cls)
    is_globals = info is not None and info.python_name.endswith(":<globals>")
    return is_globals or f"{instance.external}.".startswith(("self.", "self["))


def _nesting(access: Access) -> list[Operation]:
    """The operations that an access lies in, through all calls, the outermost first."""
    path: list[Operation] = []
    for innermost in access.calls:
        start, op = len(path), innermost
        while not isinstance(op, module.FunctionLikeOp) and (parent := op.parent_op()) is not None:
            path.insert(start, op)
            op = parent
    return path


def _enclosing(accesses: Iterable[Access]) -> list[Operation]:
    """The operations of the innermost block that holds all these accesses, in which they lie."""
    found: list[Operation] = []
    for level in zip(*map(_nesting, accesses)):
        if len({op.parent for op in level}) > 1:
            break
        found = list(set(level))
        if len(found) > 1:
            break
    if not found:
        raise CannotAnticipate
    return found


def _joined(intervals: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    joined: list[tuple[int, int]] = []
    for start, end in sorted(intervals):
        if joined and start <= joined[-1][1]:
            start, end = joined[-1][0], max(end, joined.pop()[1])
        joined.append((start, end))
    return joined


def _spans(groups: Iterable[Sequence[Access]]) -> dict[Operation, Operation]:
    by_block: dict[Block, list[tuple[int, int]]] = {}
    for ops in map(_enclosing, groups):
        block = ops[0].parent
        assert block is not None
        positions = [block.get_operation_index(op) for op in ops]
        by_block.setdefault(block, []).append((min(positions), max(positions)))
    spans = {}
    for block, intervals in by_block.items():
        ops = [op for op in block.ops if not isinstance(op, prim.YieldOp)]
        spans.update({ops[start]: ops[min(end, len(ops) - 1)] for start, end in _joined(intervals) if start < len(ops)})
    return spans


def forecast(m: Machine, accesses: dict[AttributeKey, list[Access]]) -> Forecast:
    """At the end of a call. It raises unless the next call would need other code, and this one can be made to serve."""
    found = Forecast()
    describer, groups, is_needed = _Describer(m, found), [], False
    for holder, instance in m.boundary.instances.items():
        for name, value in inputs.assigned_to(m, instance).items() if _is_state(m, instance) else ():
            key, first = (holder, name), inputs.state_of(m, instance).get(name, UNDEFINED)
            is_read = key in m.boundary.reads
            try:
                later = describer.term(value, first, f"later {holder}.{name}")
                if later is not first and (not _can_be_made_up(first) or (holder, "__dict__") in m.boundary.reads):
                    raise CannotAnticipate
            except CannotAnticipate:
                if is_read:
                    raise
                continue
            if later is first:
                continue
            found.later[key], is_needed = later, is_needed or is_read
            if any(isinstance(part, Container | Ref) for part in subterms(later)):
                found.unmerged.add(key)
                groups.append(accesses[key])
            elif is_read:
                groups.append([access for access in accesses[key] if access.kind != "assigned"])
    extents = [(min(each.emitted for each in group), max(each.emitted for each in group)) for group in groups]
    if not is_needed or sum(end - start for start, end in _joined(extents)) > most_repeated(len(m.builder.log)):
        raise CannotAnticipate
    found.spans = _spans(groups)
    return found
