"""`backward`, `grad` and `retain_grad`."""

from __future__ import annotations

from functools import partial

from tensorscript.dialects import rt
from tensorscript.dialects.errors import REFUSAL
from tensorscript.dialects.formula import as_expr, plain, same
from tensorscript.dialects.operators.core import Raise, Tensor, Unsupported, require
from tensorscript.passes.specialize import autograd, grads, tensors
from tensorscript.passes.specialize.abstract.values import Value, expect_number, is_complex, kind_of
from tensorscript.passes.specialize.builtins import general, gradients, unpacking
from tensorscript.passes.specialize.core.inputs import initial_attribute, instance_named
from tensorscript.passes.specialize.core.machine import Machine
from tensorscript.passes.specialize.core.narrowing import narrow
from tensorscript.passes.specialize.core.registry import builtin


def _is_constant(tensor: Tensor) -> bool:
    return isinstance(op := tensor.base.owner, rt.InputOp) and op.frozen is not None


def _owner(m: Machine, tensor: Tensor) -> Tensor:
    autograd.start_keeping_grads(m)
    autograd.require_whole(m, owner := grads.owner_of(m, tensor))
    return owner


@builtin("Tensor:grad")
def get_grad(m: Machine, tensor: Tensor) -> Value:
    if not autograd.can_require_grad(tensor.base) or _is_constant(tensor):
        return None
    autograd.start_keeping_grads(m)
    owner = grads.owner_of(m, tensor)
    return None if owner.is_view else grads.read(m, owner)


@builtin("autograd.set_grad")
def set_grad(m: Machine, tensor: Tensor, value: Value) -> None:
    given = narrow(m, value)
    if given is None and (_is_constant(tensor) or not autograd.can_require_grad(tensor.base)):
        return
    if given is not None:
        if not isinstance(given, Tensor):
            raise Raise("TypeError", f"assigned grad expected to be a Tensor or None but got {kind_of(given)}")
        if _is_constant(tensor) or not autograd.can_require_grad(tensor.base):
            raise Unsupported("compiled code cannot assign the `grad` of a frozen weight, or of a tensor of integers")
        require(given is not tensor, "can't assign Variable as its own grad")
        require(given.dtype == tensor.dtype, "attempting to assign a gradient to a tensor with another dtype")
        message = "attempting to assign a gradient to a tensor of another size"
        require(given.rank == tensor.rank, message)
        for ours, theirs in zip(given.shape, tensor.shape):
            require(same(ours, theirs) or ours == theirs, message)
    grads.write(m, _owner(m, tensor), given)


@builtin("Tensor.retain_grad")
def retain_grad(m: Machine, tensor: Tensor) -> None:
    require(autograd.requires_grad(m, tensor), "can't retain_grad on Tensor that has requires_grad=False")
    owner = _owner(m, tensor)
    if grads.input_name(owner) is not None:
        require(grads.is_leaf(m, owner), "retain_grad() on an argument must be called outside", REFUSAL)
    else:
        grads.update(m, owner, retains=plain(~grads.is_leaf(m, owner)))


def _listed(m: Machine, value: Value) -> list[Value]:
    value = narrow(m, value)
    return [value] if isinstance(value, Tensor) or is_complex(value) else unpacking.static_items(m, value)


def _seed(m: Machine, output: Tensor, given: Value) -> Value:
    require(autograd.requires_grad(m, output), "element 0 of tensors does not require grad and does not have a grad_fn")
    if (given := narrow(m, given)) is not None:
        return given
    require(output.count == 1, "grad can be implicitly created only for scalar outputs")
    return tensors.call_operator(m, "aten.ones_like", [output], {})


def _callers_sources(m: Machine) -> list[Tensor]:
    """The inputs that have been read so far, and that required grad when the call began."""
    for holder, name in sorted(m.sharing.shared):
        # A recursive function has read it.
        initial_attribute(m, instance_named(m, holder), name)
    given, named = m.program.inputs_that_require_grad, set(m.inputs.names.values())
    if hidden := sorted(name for name in given - named if name in m.inputs.values):
        raise Unsupported(
            f"`backward` cannot find the tensors in {hidden[0]}, whose length varies: use torch.autograd.grad"
        )
    return [tensor for tensor, name in m.inputs.names.items() if name in given]


def _accumulate(m: Machine, tensor: Tensor, gradient: Tensor, creates_graph: bool) -> None:
    def add_to(earlier: Value) -> Value:
        if (earlier := narrow(m, earlier)) is None:
            return gradient
        with gradients.in_grad_mode(m, creates_graph):
            return tensors.call_operator(m, "tensor.add" if creates_graph else "tensor.add_", [earlier, gradient], {})

    earlier = m.attempt(lambda: grads.read(m, tensor))
    total = m.attempt(lambda: add_to(earlier))
    m.attempt(lambda: grads.write(m, tensor, gradients.as_tensor(m, total)))


def _deliver(m: Machine, tensor: Tensor, found: gradients.Gradient, is_chosen: bool, creates_graph: bool) -> None:
    is_reached = found.is_reached & as_expr(autograd.requires_grad(m, tensor))
    if not is_chosen:
        is_leaf = grads.is_leaf(m, tensor)
        if (name := grads.input_name(tensor)) is not None:
            message = f"`backward` in compiled code cannot go on into the history of {name}: detach that first"
            require(is_leaf | ~is_reached, message, REFUSAL)
        is_reached &= is_leaf | as_expr(expect_number(grads.field(m, tensor, "retains")))
        grads.require_no_hooks(m, tensor, is_reached)
    m.when(is_reached, lambda: _accumulate(m, tensor, found.tensor, creates_graph))


def _chosen(m: Machine, inputs: Value) -> list[Tensor]:
    chosen = [_owner(m, gradients.as_tensor(m, each)) for each in _listed(m, inputs)]
    require(bool(chosen), "`inputs` argument to `backward()` cannot be empty.")
    for tensor in chosen:
        require(autograd.requires_grad(m, tensor), "can't retain_grad on Tensor that has requires_grad=False")
        grads.require_no_hooks(m, tensor)
        if grads.is_made(tensor):
            grads.update(m, tensor)
    return chosen


@builtin("autograd.backward")
def backward(
    m: Machine,
    tensors: Value,
    grad_tensors: Value = None,
    retain_graph: Value = None,
    create_graph: Value = False,
    grad_variables: Value = None,
    inputs: Value = None,
) -> None:
    """One reverse sweep by all the leaves that the evaluator can name. A compiled graph is never freed."""
    autograd.start_keeping_grads(m)
    creates_graph = m.decide(general.truth(m, create_graph))
    outputs = [gradients.as_tensor(m, each) for each in _listed(m, tensors)]
    given = narrow(m, grad_variables if grad_tensors is None else grad_tensors)
    seeds = [None for _ in outputs] if given is None else _listed(m, given)
    require(len(seeds) == len(outputs), "there must be as many grad_tensors as tensors")
    is_chosen = narrow(m, inputs) is not None
    listed = _chosen(m, inputs) if is_chosen else [*_callers_sources(m), *grads.with_cells(m)]
    targets = {tensor.base: tensor for tensor in listed}
    starts = [gradients.as_tensor(m, _seed(m, output, seed)) for output, seed in zip(outputs, seeds)]
    if targets:
        found = gradients.sweep(m, outputs, starts, list(targets.values()), creates_graph)
        for tensor, gradient in zip(targets.values(), found):
            m.attempt(partial(_deliver, m, tensor, gradient, is_chosen, creates_graph))
    if is_chosen:
        grads.forget_retained(m, targets)


@builtin("Tensor.backward")
def backward_method(
    m: Machine,
    tensor: Tensor,
    gradient: Value = None,
    retain_graph: Value = None,
    create_graph: Value = False,
    inputs: Value = None,
) -> None:
    backward(m, tensor, gradient, retain_graph, create_graph, inputs=inputs)
