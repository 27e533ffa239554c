"""What the stand-ins of `autograd.grad`, `autograd.Function`, `checkpoint` and `torch.func` are written with."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from tensorscript.dialects import aten, rt
from tensorscript.dialects.dtypes import BOOL
from tensorscript.dialects.formula import Expr, Operand, same, symbol
from tensorscript.dialects.ir.attributes import UNIT
from tensorscript.dialects.operators.core import Raise, Tensor, Unsupported, layout, require, show
from tensorscript.dialects.routines import Routine
from tensorscript.passes.specialize import autograd, calls, grads, obstacles, rules, tensors
from tensorscript.passes.specialize.abstract.facts import GRAD_MODE
from tensorscript.passes.specialize.abstract.values import Value, expect_number, expect_tuple, is_complex, kind_of
from tensorscript.passes.specialize.builtins import general, unpacking
from tensorscript.passes.specialize.core.machine import Machine
from tensorscript.passes.specialize.core.narrowing import narrow, observe_str
from tensorscript.passes.specialize.core.registry import builtin
from tensorscript.passes.specialize.core.session import Obstacle


@contextmanager
def in_grad_mode(m: Machine, mode: bool) -> Iterator[None]:
    outer = m.grad_mode
    m.learn(GRAD_MODE, mode)
    yield
    m.learn(GRAD_MODE, outer)


def as_tensor(m: Machine, value: Value) -> Tensor:
    found = narrow(m, value)
    if is_complex(found):
        raise Unsupported("compiled code cannot take a gradient of or by a complex tensor: use its two parts")
    if not isinstance(found, Tensor):
        raise Raise("TypeError", f"a gradient is taken of and by tensors, not {kind_of(found)}")
    return found


def _tensors(m: Machine, values: Value) -> list[Tensor]:
    return [as_tensor(m, value) for value in unpacking.static_items(m, values)]


def _copy(m: Machine, tensor: Value) -> Tensor:
    return as_tensor(m, tensors.call_operator(m, "aten.clone", [tensor], {}))


def _like(m: Machine, gradient: Tensor, tensor: Tensor) -> Tensor:
    """A new tensor with the shape, the dtype and the order of another."""
    return as_tensor(m, tensors.call_operator(m, "aten.empty_like", [tensor], {})).copy_(gradient)


def _require_shape(seed: Tensor, output: Tensor) -> None:
    message = f"Mismatch in shape: a grad_output has a shape of {show(seed.shape)}, its output of {show(output.shape)}"
    require(seed.rank == output.rank, message)
    for given, wanted in zip(seed.shape, output.shape):
        require(same(given, wanted) or given == wanted, message)


class Gradient(NamedTuple):
    tensor: Tensor
    is_reached: Expr
    """Whether the outputs depend on what it is taken by."""


def sweep(
    m: Machine, found: Sequence[Tensor], given: Sequence[Tensor], by: Sequence[Tensor], is_recorded: bool
) -> list[Gradient]:
    """The gradients of the outputs `found`, from the seeds `given`. No tensor need require grad."""
    for seed, output in zip(given, found, strict=True):
        _require_shape(seed, output)
    for tensor in by:
        autograd.require_whole(m, tensor)
    with in_grad_mode(m, True):
        found = [_copy(m, output) for output in found]
    with in_grad_mode(m, is_recorded):
        given = [_like(m, seed, output) for seed, output in zip(given, found)]
        orders = [tensor.order or tuple(range(tensor.rank)) for tensor in by]
        infos = [aten.TensorInfo(each.dtype, each.info.shape, order) for each, order in zip(by, orders)]
        types = [*map(aten.TensorType, infos), *(BOOL.ir_type for _ in by)]
        op = m.builder.op(aten.GradientOp, [each.base for each in (*found, *given, *by)], types, count=len(found))
        if is_recorded:
            op.attributes[aten.DIFFERENTIABLE] = UNIT
        gradients = [
            _copy(m, Tensor(result, tensor.dtype, tensor.shape, layout.dense_strides(tensor.shape, order)))
            for result, tensor, order in zip(op.gradients, by, orders)
        ]
    return [Gradient(tensor, symbol(flag, BOOL)) for tensor, flag in zip(gradients, op.found[len(by) :])]


@builtin("autograd.gradient")
def gradient(m: Machine, outputs: Value, seeds: Value, inputs: Value, create_graph: Value) -> Value:
    """For each input its gradient, and whether the outputs depend on it."""
    autograd.start_tracking(m)
    found, given, by = (_tensors(m, values) for values in (outputs, seeds, inputs))
    is_recorded = m.decide(general.truth(m, create_graph))
    for tensor in by:
        grads.require_no_hooks(m, tensor)
    gradients = sweep(m, found, given, by, is_recorded)
    grads.forget_retained(m)
    return tuple([(each.tensor, each.is_reached) for each in gradients])


@builtin("autograd.variable")
def variable(m: Machine, tensor: Value) -> Value:
    """The same elements and history, as a tensor that a gradient can be taken by apart from all its other uses."""
    autograd.start_tracking(m)
    with in_grad_mode(m, autograd.is_grad_enabled(m)):
        return _copy(m, as_tensor(m, tensor))


@builtin("autograd.is_recording")
def is_recording(m: Machine) -> bool:
    return autograd.is_recording(m)


def _parts(value: Value) -> list[Tensor]:
    """The real tensors that may have a history."""
    parts = value.items if is_complex(value) else (value,)
    return [part for part in parts if isinstance(part, Tensor) and autograd.can_require_grad(part.base)]


def _paired(m: Machine, gradient: Value, source: Tensor) -> Value:
    if (given := narrow(m, gradient)) is None:
        return as_tensor(m, tensors.call_operator(m, "aten.zeros_like", [source], {})), False
    # As in eager, a gradient may have the shape that its source was broadcast to.
    return _like(m, as_tensor(m, given).sum_to_size(source.shape), source), True


@builtin("autograd.attach_rule")
def attach_rule(m: Machine, results: Value, arguments: Value, rule: Value) -> None:
    """Give new tensors a history. `rule` takes the gradient of each, and gives one or None for each argument."""
    made = [narrow(m, result) for result in unpacking.static_items(m, results)]
    given = [narrow(m, argument) for argument in unpacking.static_items(m, arguments)]
    targets, sources = ([part for value in values for part in _parts(value)] for values in (made, given))

    def differentiate(*seeds: Tensor) -> Sequence[tuple[Tensor, Operand]]:
        if any(map(is_complex, (*made, *given))):
            raise Unsupported("compiled code cannot run the `backward` of an autograd.Function on complex tensors")
        gradients = expect_tuple(narrow(m, m.attempt(lambda: calls.call(m, rule, seeds, {}))))
        wanted = [gradient for gradient, argument in zip(gradients, given) if _parts(argument)]
        pairs = [expect_tuple(m.attempt(partial(_paired, m, *each))) for each in zip(wanted, sources)]
        return [(as_tensor(m, tensor), expect_number(is_given)) for tensor, is_given in pairs]

    if targets and sources:
        rules.attach(m, targets, sources, differentiate)


@builtin("autograd.with_history")
def with_history(m: Machine, result: Value, arguments: Value, reason: Value) -> Value:
    """A copy that requires grad if an argument does, and through which no gradient can pass."""
    if not autograd.is_recording(m):
        return result
    sources = [part for value in unpacking.static_items(m, arguments) for part in _parts(narrow(m, value))]
    message = observe_str(m, reason)
    with in_grad_mode(m, False):
        made = tensors.call_operator(m, "aten.clone", [result], {})
    if sources and _parts(made):
        obstacles.attach_refusal(m, _parts(made), sources, message)
    return made


@builtin("autograd.obstruct")
def obstruct(m: Machine, reason: Value, predates_autograd: Value = False) -> None:
    """No gradient may pass what the function that calls this computes, be it before or after."""
    obstacles.add(m, Obstacle(observe_str(m, reason), predates_autograd is True))


@builtin("autograd.checkpointed")
def checkpointed(m: Machine, function: Value) -> Value:
    """Call a function. A reverse sweep runs its statements again, where it would have kept their results."""
    start = len(m.builder.log)
    result = m.attempt(lambda: calls.call(m, function, [], {}))
    if autograd.is_recording(m):
        kept = {part.base.owner for value in _flat(result) for part in _parts(value)}
        for op in m.builder.log[start:]:
            if isinstance(op, aten.ComputeOp) and op not in kept:
                op.attributes[aten.CHECKPOINTED] = UNIT
    return result


@builtin("autograd.without_randomness")
def without_randomness(m: Machine, function: Value) -> Value:
    """Call a function as `vmap` does by default."""
    start = len(m.builder.log)
    result = m.attempt(lambda: calls.call(m, function, [], {}))
    if any(isinstance(op, rt.CallOp) and op.routine is Routine.CALLS_RANDOM_KEY for op in m.builder.log[start:]):
        message = "vmap: called random operation while in randomness error mode: pass randomness='different'"
        raise Raise("RuntimeError", message)
    return result


def _flat(value: Value) -> Sequence[Value]:
    return [leaf for item in value for leaf in _flat(item)] if isinstance(value, tuple) else [value]
