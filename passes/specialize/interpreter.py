"""The meaning of each operation of a function body."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn, TypeVar

from xdsl.ir import Block, Operation

from tensorscript.dialects import module, prim
from tensorscript.dialects.ir.base import CallLikeOp
from tensorscript.dialects.ir.internals import operands_of, ops_in
from tensorscript.dialects.operators.core import Raise, Unsupported
from tensorscript.dialects.terms import Builtin
from tensorscript.passes.specialize import calls, first_call, obstacles
from tensorscript.passes.specialize.abstract.values import CELL, CLOSURE, Record, Value, expect_mutable, expect_tuple
from tensorscript.passes.specialize.builtins import attributes, construction, dicts, general, unpacking
from tensorscript.passes.specialize.builtins.identity import is_defined
from tensorscript.passes.specialize.core import boxing, inputs, merging
from tensorscript.passes.specialize.core.machine import Edge, Frame, Loop, Machine
from tensorscript.passes.specialize.core.narrowing import narrow, observe
from tensorscript.passes.specialize.language import exceptions, loops, objects

OpT = TypeVar("OpT", bound=Operation)
Handler = Callable[[Machine, Frame, OpT, list[Value]], Value]
_HANDLERS: dict[type[Operation], Handler[Any]] = {}


def _handles(*kinds: type[OpT]) -> Callable[[Handler[OpT]], Handler[OpT]]:
    def register(handler: Handler[OpT]) -> Handler[OpT]:
        _HANDLERS.update(dict.fromkeys(kinds, handler))
        return handler

    return register


class Interpreter(Machine):
    def inline(self, function: module.FunctionLikeOp, values: Sequence[Value]) -> Value:
        receiver = values[0] if values and isinstance(function, module.MethodOp) else None
        frame = Frame(function, receiver, self.state.forks, function, values, self.lattice.clock)
        self.frames.append(frame)
        try:
            result = self.gather(frame, lambda: run_block(self, frame, function.body.block, values))[0]
            return obstacles.on_return(self, result)
        finally:
            self.frames.pop()

    def merge(self, edges: Sequence[Edge], stamp: int) -> tuple[Value, ...]:
        return merging.merge(self, edges, stamp)

    def raise_builtin(self, name: str, message: str) -> NoReturn:
        exceptions.raise_builtin(self, name, message)

    def refuse(self, reason: str, operator: str) -> NoReturn:
        exceptions.refuse(self, reason, operator)


def run_block(m: Machine, frame: Frame, block: Block, arguments: Sequence[Value] = ()) -> tuple[Value, ...]:
    """Evaluate a block up to its `prim.yield`, and give what that yields."""
    frame.values.update(zip(block.args, arguments))
    ops, run = iter(ops_in(block)), partial(_run_op, m, frame)
    for op in ops if m.session.anticipation is None else first_call.outside_spans(m, frame, ops, run):
        if type(op) is prim.YieldOp:
            frame.op = op
            return tuple([frame.values[operand] for operand in operands_of(op)])
        run(op)
    raise AssertionError("a block ends in a terminator")


def _run_op(m: Machine, frame: Frame, op: Operation) -> None:
    values = frame.values
    if type(op) is prim.ConstantOp:
        (constant,) = op.results
        values[constant] = inputs.value_of(m, op.value.data)
        return
    frame.op = op
    result = m.attempt(partial(_evaluate, m, frame, op, [values[operand] for operand in operands_of(op)]))
    values.update(zip(op.results, expect_tuple(result) if op.regions else (result,)))


def _evaluate(m: Machine, frame: Frame, op: Operation, operands: list[Value]) -> Value:
    # The attempt may run this again, after the operations in a region of `op` have moved the frame on.
    frame.op = op
    return _HANDLERS.get(type(op), _builtin)(m, frame, op, operands)


def _arguments(
    m: Machine, op: CallLikeOp, operands: list[Value], skip: int = 0
) -> tuple[list[Value], dict[str, Value]]:
    labels = op.argument_labels
    if not labels:
        return operands[skip:], {}
    positional: list[Value] = []
    keywords: dict[str, Value] = {}
    for label, value in list(zip(labels, operands))[skip:]:
        if label in ("", "*"):
            positional += unpacking.static_items(m, value) if label else [value]
            continue
        for key, item in dicts.static_pairs(m, value) if label == "**" else [(label, value)]:
            if not isinstance(name := observe(m, key), str):
                raise Raise("TypeError", "keywords must be strings")
            if name in keywords:
                raise Raise("TypeError", f"got multiple values for keyword argument '{name}'")
            keywords[name] = item
    return positional, keywords


def _builtin(m: Machine, frame: Frame, op: Operation, operands: list[Value]) -> Value:
    if not isinstance(op, prim.BuiltinOp):
        raise Unsupported(f"{op.name} cannot stand in a function of the module stage")
    if op.builtin in ("make_list", "make_tuple") and "*" in op.argument_labels:
        return unpacking.spread(m, op.builtin.removeprefix("make_"), list(zip(op.argument_labels, operands)))
    return calls.call(m, Builtin(op.builtin), *_arguments(m, op, operands))


@_handles(prim.CallOp)
def _call(m: Machine, frame: Frame, op: prim.CallOp, operands: list[Value]) -> Value:
    return calls.call(m, operands[0], *_arguments(m, op, operands, skip=1))


@_handles(module.CallMethodOp, module.CallInterfaceOp)
def _call_method(m: Machine, frame: Frame, op: module.MethodCallOp, operands: list[Value]) -> Value:
    return calls.call_method(m, operands[0], op.target.data, *_arguments(m, op, operands, skip=1))


@_handles(module.GetAttrOp)
def _get_attr(m: Machine, frame: Frame, op: module.GetAttrOp, operands: list[Value]) -> Value:
    return attributes.get_attribute(m, operands[0], op.member.data)


@_handles(module.SetAttrOp)
def _set_attr(m: Machine, frame: Frame, op: module.SetAttrOp, operands: list[Value]) -> None:
    attributes.set_attribute(m, operands[0], op.member.data, operands[1])


@_handles(prim.CastOp, module.ConformOp)
def _cast(m: Machine, frame: Frame, op: Operation, operands: list[Value]) -> Value:
    return operands[0]


@_handles(prim.UnsupportedOp)
def _unsupported(m: Machine, frame: Frame, op: prim.UnsupportedOp, operands: list[Value]) -> Value:
    raise Unsupported(op.reason.data, op.operator.data if op.operator else "")


@_handles(prim.DefinedOp)
def _defined(m: Machine, frame: Frame, op: prim.DefinedOp, operands: list[Value]) -> Value:
    message = f"cannot access local variable '{op.variable.data}' where it is not associated with a value"
    exceptions.require(m, is_defined(m, operands[0]), message, "UnboundLocalError")
    return operands[0]


@_handles(prim.CellOp)
def _cell(m: Machine, frame: Frame, op: prim.CellOp, operands: list[Value]) -> Value:
    return m.allocate("object", {"value": operands[0]}, CELL)


@_handles(prim.LoadOp)
def _load(m: Machine, frame: Frame, op: prim.LoadOp, operands: list[Value]) -> Value:
    return objects.get_field(m, expect_mutable(narrow(m, operands[0])), "value")


@_handles(prim.StoreOp)
def _store(m: Machine, frame: Frame, op: prim.StoreOp, operands: list[Value]) -> None:
    objects.set_field(m, expect_mutable(narrow(m, operands[0])), "value", operands[1])


@_handles(prim.ClosureOp)
def _closure(m: Machine, frame: Frame, op: prim.ClosureOp, operands: list[Value]) -> Value:
    cells, defaults = _arguments(m, op, operands)
    return Record(CLOSURE, (op.target.data, tuple(cells), tuple(defaults.items())))


@_handles(prim.IfOp)
def _if(m: Machine, frame: Frame, op: prim.IfOp, operands: list[Value]) -> Value:
    return m.branch(
        general.truth(m, operands[0]),
        lambda: run_block(m, frame, op.then_region.block),
        lambda: run_block(m, frame, op.else_region.block),
    )


@_handles(prim.LoopOp)
def _loop(m: Machine, frame: Frame, op: prim.LoopOp, operands: list[Value]) -> Value:
    def body(loop: Loop, values: Sequence[Value]) -> None:
        frame.loops.append(loop)
        try:
            run_block(m, frame, op.body.block, values)
        finally:
            frame.loops.pop()
            frame.op = op

    return loops.run_loop(m, body, operands)


@_handles(prim.TryOp)
def _try(m: Machine, frame: Frame, op: prim.TryOp, operands: list[Value]) -> Value:
    def handle(error: Value) -> Value:
        return exceptions.while_handling(m, error, lambda: run_block(m, frame, op.handler.block, [error]))

    return exceptions.run_try(m, lambda: run_block(m, frame, op.body.block), handle)


@_handles(prim.FinallyOp)
def _finally(m: Machine, frame: Frame, op: prim.FinallyOp, operands: list[Value]) -> Value:
    exceptions.run_finally(
        m,
        lambda: run_block(m, frame, op.body.block),
        lambda: run_block(m, frame, op.cleanup.block),
        op.local is not None,
    )
    return ()


@_handles(prim.BreakOp)
def _break(m: Machine, frame: Frame, op: prim.BreakOp, operands: list[Value]) -> None:
    frame.loops[-1].leave(*operands)


@_handles(prim.ContinueOp)
def _continue(m: Machine, frame: Frame, op: prim.ContinueOp, operands: list[Value]) -> None:
    frame.loops[-1].proceed(*operands)


@_handles(prim.ReturnOp)
def _return(m: Machine, frame: Frame, op: prim.ReturnOp, operands: list[Value]) -> None:
    m.jump(frame, *operands)


@_handles(prim.RaiseOp)
def _raise(m: Machine, frame: Frame, op: prim.RaiseOp, operands: list[Value]) -> None:
    exceptions.throw(m, construction.as_exception(m, operands[0]))


@_handles(prim.UnreachableOp)
def _unreachable(m: Machine, frame: Frame, op: prim.UnreachableOp, operands: list[Value]) -> None:
    boxing.unreachable(m)
