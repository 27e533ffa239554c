"""The `grad` of Python's tensors, for a program that uses it. `passes.specialize.grads` is the other side."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from tensorscript.backend.runtime.guards import Step
from tensorscript.dialects.errors import CompileError
from tensorscript.frontend.snapshot import Snapshot
from tensorscript.jit.guards import Guards
from tensorscript.jit.objects import is_torch_tensor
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


def supply(guards: Guards, snapshot: Snapshot, slots: Mapping[str, int]) -> None:
    """Add the rows that fill the slots for what the code asks about its inputs."""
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
