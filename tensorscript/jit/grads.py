"""The `grad` of Python's tensors, for a program that uses it. `passes.specialize.grads` is the other side."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from tensorscript.backend.runtime.guards import Step
from tensorscript.dialects.errors import CompileError
from tensorscript.frontend import library
from tensorscript.frontend.snapshot import Snapshot
from tensorscript.jit.guards import Guards
from tensorscript.jit.objects import is_torch_tensor, tensors_in
from tensorscript.passes.specialize.slots import grad_slot, hooks_slot

if TYPE_CHECKING:
    import torch


def _grad_of(tensor: object) -> torch.Tensor | None:
    """An array has none. torch would warn if it were asked for that of a computed tensor."""
    if not is_torch_tensor(tensor) or not (tensor.is_leaf or tensor.retains_grad) or (grad := tensor.grad) is None:
        return None
    if grad.requires_grad or grad.is_sparse or (grad.dtype, grad.shape) != (tensor.dtype, tensor.shape):
        raise CompileError(
            "compiled code cannot use a `grad` that is sparse, has a history, or is unlike its tensor: set it to None"
        )
    return grad


def _has_hooks(tensor: object) -> bool:
    return is_torch_tensor(tensor) and bool(tensor._backward_hooks or tensor._post_accumulate_grad_hooks)


def _edge_key(node: torch.autograd.graph.Node, position: int) -> Hashable:
    """It keeps no graph alive."""
    return id(node.variable) if hasattr(node, "variable") else (node.name(), node._sequence_nr(), position)


class _Independence(threading.local):
    """A sweep in compiled code ends at the inputs. So none may descend from one that the gradient is taken by.

    A row has one operand, so the first rows note those, and the others search the history of each input.
    """

    def __init__(self) -> None:
        self._names: dict[Hashable, str] = {}

    def start(self, _: None) -> None:
        self._names = {}

    def note(self, name: str, tensor: torch.Tensor) -> None:
        self._names[id(tensor) if tensor.is_leaf else _edge_key(tensor.grad_fn, tensor.output_nr)] = name

    def check(self, name: str, value: object) -> None:
        pending = [each.grad_fn for each in tensors_in(value) if is_torch_tensor(each) and not each.is_leaf]
        seen = set(pending)
        while pending:
            for node, position in pending.pop().next_functions:
                if node is not None and (source := self._names.get(_edge_key(node, position))) is not None:
                    raise CompileError(
                        f"compiled code takes a gradient by {source}, and cannot follow it through {name}, which was "
                        "computed from that outside the call: compute it inside, or detach it"
                    )
                if node is not None and node not in seen:
                    seen.add(node)
                    pending.append(node)


def _guard_independence(guards: Guards, snapshot: Snapshot, slots: Mapping[str, int]) -> None:
    sources = [name for name, term in snapshot.inputs().items() if term.requires_grad and name in guards.row_of]
    variables = [name for name in sources if hooks_slot(name) in slots]
    others = [name for name in sources if not isinstance(snapshot.objects[name], library.torch_type("nn.Parameter"))]
    if any(name != other for name in variables for other in others):
        table, independence = guards.table, _Independence()
        table.apply(table.constant(None), independence.start)
        for names, method in ((variables, independence.note), (others, independence.check)):
            for name in names:
                table.apply(guards.row_of[name], partial(method, name))


def supply(guards: Guards, snapshot: Snapshot, slots: Mapping[str, int]) -> None:
    """Add the rows that fill the slots for what the code asks about its inputs."""
    _guard_independence(guards, snapshot, slots)
    for name in snapshot.inputs():
        for slot, answer in ((grad_slot(name), _grad_of), (hooks_slot(name), _has_hooks)):
            if slot in slots:
                guards.row_of[slot] = guards.table.apply(guards.row_of[name], answer)
                guards.table.add_number(Step.UNCHECKED_INPUT, guards.row_of[slot], 0, slots[slot])
                guards.input_names.append(slot)


def assign(tensor: object, grad: object) -> None:
    if is_torch_tensor(tensor) and (grad is None or is_torch_tensor(grad)):
        tensor.grad = grad


class NewLeaves:
    """The tensors that a call has made require grad, and that Python gets to see. Such calls run one at a time."""

    def __init__(self, position: int) -> None:
        self.position = position
        """Among the outputs."""
        self._seen: list[torch.Tensor] = []

    def note(self, tensor: torch.Tensor) -> None:
        if tensor.requires_grad and tensor.is_leaf:
            self._seen.append(tensor)

    def forget(self) -> None:
        self._seen = []

    def deliver(self, listed: Sequence[tuple[object, ...]]) -> None:
        """Each item is a tensor, and then its `grad` unless that has come by an output of its own."""
        unknown = {*map(id, self._seen)} - {id(tensor) for tensor, *_ in listed}
        self.forget()
        if unknown:
            raise CompileError(
                "a program that uses `grad` or `backward` has lost track of a leaf in a loop, a branch or a container, "
                "and Python would get it without its `grad`: detach it"
            )
        for tensor, *grad in listed:
            if grad:
                assign(tensor, *grad)
