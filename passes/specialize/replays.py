"""A network calls the same operators on the same shapes in layer after layer. Only the first such call runs its body.

If that call at most added statements, and asked nothing that only a run can tell, later ones copy those statements.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

from xdsl.ir import Attribute, Operation, SSAValue

from tensorscript.dialects import aten, rt
from tensorscript.dialects.dtypes import DType
from tensorscript.dialects.formula import Expr
from tensorscript.dialects.ir.internals import new_operation, operands_of
from tensorscript.dialects.operators.core import Tensor
from tensorscript.dialects.operators.core.arguments import Shape
from tensorscript.passes.specialize.core.machine import Machine

_STATEMENTS = (aten.ComputeOp, aten.WriteOp, aten.EmptyOp)
_SCALARS = (type(None), type(...), bool, int, str, DType)


class _Statement(NamedTuple):
    kind: type[Operation]
    operands: tuple[SSAValue, ...]
    results: tuple[SSAValue, ...]
    properties: dict[str, Attribute]


class _Recording(NamedTuple):
    bases: list[SSAValue]
    statements: list[_Statement]
    tensors: list[Tensor]
    result: Tensor | tuple[Tensor, ...]
    kept: object
    """All that the key holds the id of."""


class _Call:
    """What the body of an operator can see of its arguments."""

    def __init__(self) -> None:
        self.parts: list[Hashable] = []
        self.tensors: list[Tensor] = []
        self.bases: dict[SSAValue, int] = {}
        self.formulas: list[Expr] = []
        self.is_plain = True

    def add(self, value: object) -> None:
        kind = type(value)
        if kind in _SCALARS:
            self.parts.append((kind, value))
        elif type(value) is Tensor:
            self._add_tensor(value)
        elif isinstance(value, Expr):
            self.parts.append(id(value))
            self.formulas.append(value)
        elif isinstance(value, float):
            self.parts.append(value.hex())
        elif isinstance(value, tuple | list) and kind in (tuple, list, Shape):
            self.parts.append((kind, len(value)))
            for item in value:
                self.add(item)
        elif isinstance(value, slice):
            self.parts.append(slice.__name__)
            self.add((value.start, value.stop, value.step))
        else:
            self.is_plain = False

    def _add_tensor(self, tensor: Tensor) -> None:
        base, whole = tensor.base, tensor.root or tensor
        owner = base.owner
        # The checks for overlap ask where a tensor comes from.
        self.is_plain &= isinstance(owner, aten.NewTensorOp | rt.InputOp)
        origin = (type(owner), isinstance(owner, rt.InputOp) and "frozen" in owner.properties)
        twin = next((position for position, other in enumerate(self.tensors) if other is tensor), None)
        numbers = (*tensor.shape, *tensor.strides, tensor.offset, *whole.shape, *whole.strides)
        self.parts += (
            (aten.info_of(base), self.bases.setdefault(base, len(self.bases)), origin, twin),
            (tensor.dtype, tensor.flavor, tensor.is_view, tensor.locate is None, len(tensor.shape)),
            tuple([number if type(number) is int else (id(number),) for number in numbers]),
        )
        self.tensors.append(tensor)
        self.formulas += [number for number in numbers if isinstance(number, Expr)]


def run_or_replay(
    m: Machine, name: str, arguments: Sequence[object], keywords: Mapping[str, object], run: Callable[[], object]
) -> object:
    """The result of `run`, which calls the operator of this name."""
    if m.session.autograd.is_tracking:
        return run()
    call = _Call()
    call.add([*arguments, *keywords.values()])
    if not call.is_plain:
        return run()
    state, block, start, questions = m.state, m.builder.block, len(m.builder.log), m.questions
    # Facts are about run-time numbers.
    key = (name, id(state.facts) if call.formulas else None, *keywords, *call.parts)
    if isinstance(recording := m.replays.get(key), _Recording):
        return _replay(m, recording, call)
    result = run()
    if key not in m.replays and m.state is state and m.builder.block is block and m.questions == questions:
        m.replays[key] = _record(call, m.builder.log[start:], result, (state.facts, arguments, keywords))
    return result


def _record(call: _Call, ops: Sequence[Operation], result: object, kept: object) -> _Recording | None:
    results = result if type(result) is tuple else (result,)
    tensors = tuple([each for each in results if type(each) is Tensor])
    if len(tensors) < len(results) or not all(isinstance(op, _STATEMENTS) for op in ops):
        return None
    made = {value for op in ops for value in op.results}
    known = {*made, *call.bases, *(leaf.source for formula in call.formulas for leaf in formula.free)}
    if any(op.attributes or not known.issuperset(operands_of(op)) for op in ops):
        return None
    if not all(tensor.base in known for tensor in tensors):
        return None
    statements = [_Statement(type(op), tuple(operands_of(op)), tuple(op.results), dict(op.properties)) for op in ops]
    return _Recording(
        list(call.bases), statements, call.tensors, result if isinstance(result, Tensor) else tensors, kept
    )


def _replay(m: Machine, recording: _Recording, call: _Call) -> Tensor | tuple[Tensor, ...]:
    values = dict(zip(recording.bases, call.bases))
    for kind, operands, results, properties in recording.statements:
        given = [values.get(operand, operand) for operand in operands]
        op = m.builder.insert(new_operation(kind, given, [result.type for result in results], dict(properties)))
        values.update(zip(results, op.results))
    twins: dict[Tensor, Tensor] = {}
    for old, new in zip(recording.tensors, call.tensors):
        twins[old], twins[old.root or old] = new, new.root or new

    def twin_of(old: Tensor) -> Tensor:
        """A view locates its elements without regard to its base, so it serves any base of the same layout."""
        if old not in twins:
            root = None if old.root is None else twin_of(old.root)
            base = values[old.base]
            twins[old] = Tensor(base, old.dtype, old.shape, old.strides, old.flavor, old.offset, old.locate, root)
        return twins[old]

    result = recording.result
    return twin_of(result) if isinstance(result, Tensor) else tuple(map(twin_of, result))
