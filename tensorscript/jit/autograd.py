"""Gives the tensors that leave compiled code their place in torch's autograd.

A call is one node of the graph, whose `backward` runs the compiled reverse sweep. But torch must know a tensor's
history as soon as the tensor exists, and results are made one by one. So the first result brings the `_Call` node, and
each further one a `_Part` node, which hands its gradient to the call and makes sure, through a token, that this runs.

The runtime and this file know a tensor by its *name*, a number (see `passes.autodiff.shadows`).
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import filterfalse
from typing import NamedTuple, Protocol, TypeAlias

import torch

from tensorscript.dialects.abi import History

Gradients: TypeAlias = "dict[int, torch.Tensor | None]"
"""By name."""
_TOKEN = torch.empty(0)


class Sweeps(Protocol):
    """The reverse sweeps of one order of one program."""

    def is_replayed(self, creates_graph: bool) -> bool:
        """Whether the sweep runs the call again, and so needs all its inputs as they were."""

    def run(self, record: object, seeds: Gradients, earlier: Continuation | None, keeps_record: bool) -> Gradients:
        """With `earlier`, the gradients get a history of their own."""


class Continuation(NamedTuple):
    """Through this, the gradient of a gradient reaches the inputs of the first call, which nothing else holds on to."""

    node: _Node
    token: torch.Tensor


_Watched: TypeAlias = "tuple[torch.Tensor, int]"
"""A tensor and its version."""


def _watch(tensors: Iterable[torch.Tensor]) -> list[_Watched]:
    """An alias shares the version. The tensor itself may come to depend on this call, unless it is a weight."""
    return [(each if each.requires_grad and each.is_leaf else each.detach(), each._version) for each in tensors]


def _require_unchanged(watched: Iterable[_Watched]) -> None:
    for tensor, version in watched:
        if tensor._version != version:
            raise RuntimeError(
                "one of the variables needed for gradient computation has been modified by an inplace operation: "
                f"[{tensor.type()} {list(tensor.shape)}], which a compiled call has used, is at version "
                f"{tensor._version}; expected version {version} instead"
            )


def _add(gradients: Gradients, name: int, gradient: torch.Tensor | None) -> None:
    if gradient is not None:
        earlier = gradients.get(name)
        gradients[name] = gradient if earlier is None else earlier + gradient


class _Result(NamedTuple):
    name: int
    strides: tuple[int, ...]

    def laid_out(self, gradient: torch.Tensor) -> torch.Tensor:
        """The sweep reads a gradient as it would read the result itself."""
        if gradient.stride() == self.strides and not gradient.is_neg() and not gradient._is_zerotensor():
            return gradient
        return torch.empty_strided(gradient.shape, self.strides, dtype=gradient.dtype).copy_(gradient)


@dataclass
class _Arrived:
    """What has reached a node in one run of torch's engine."""

    seeds: Gradients = field(default_factory=dict)
    """For the results."""
    passed: Gradients = field(default_factory=dict)
    """For the sources, from derivatives of a higher order."""


class _Node:
    """The state of one `_Call`."""

    def __init__(self, history: _History, names: Sequence[int], sources: Sequence[torch.Tensor]) -> None:
        self.history, self.names = history, names
        self.identities = list(map(id, sources))
        """Of the sources, which live as long as the call runs."""
        self.is_spent = False
        self._arrived: defaultdict[int, _Arrived] = defaultdict(_Arrived)
        """By the number of the engine's run: several threads may go through one graph."""

    def arrived(self) -> _Arrived:
        return self._arrived[torch._C._current_graph_task_id()]

    def seed(self, result: _Result, gradient: torch.Tensor | None) -> None:
        # A result without a name depends only on leaves that the program has kept to itself.
        if gradient is not None and result.name:
            self.arrived().seeds[result.name] = result.laid_out(gradient)

    def backward(self, context: _Context) -> list[torch.Tensor | None]:
        """The gradient of each source."""
        arrived = self._arrived.pop(torch._C._current_graph_task_id(), None) or _Arrived()
        gradients = self.history.sweep(self, arrived.seeds, context) if arrived.seeds else {}
        for name, gradient in arrived.passed.items():
            _add(gradients, name, gradient)
        found = [gradients.pop(name, None) for name in self.names]
        if (earlier := self.history.earlier) is None:
            return found
        for name, gradient in gradients.items():
            _add(earlier.arrived().passed, name, gradient)
        return [*found, _TOKEN]


class _Context(Protocol):
    node: _Node
    result: _Result
    saved_tensors: tuple[torch.Tensor, ...]

    def save_for_backward(self, *tensors: torch.Tensor) -> None: ...

    def set_materialize_grads(self, value: bool) -> None: ...


class _Arrival(NamedTuple):
    """A result on its way into a node. Inside this, torch takes it for a new tensor and not for an argument."""

    tensor: torch.Tensor
    name: int
    node: _Node

    def note_in(self, context: _Context) -> None:
        context.set_materialize_grads(False)
        context.node, context.result = self.node, _Result(self.name, self.tensor.stride())


class _Call(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: _Context, arrival: _Arrival, *sources: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        arrival.note_in(context)
        context.save_for_backward(token := torch.empty(0))
        return arrival.tensor, token

    @staticmethod
    def backward(context: _Context, gradient: torch.Tensor | None, _: object) -> tuple[torch.Tensor | None, ...]:
        context.node.seed(context.result, gradient)
        return None, *context.node.backward(context)


class _Part(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: _Context, arrival: _Arrival, token: torch.Tensor) -> torch.Tensor:
        arrival.note_in(context)
        return arrival.tensor

    @staticmethod
    def backward(context: _Context, gradient: torch.Tensor | None) -> tuple[None, torch.Tensor]:
        context.node.seed(context.result, gradient)
        return None, _TOKEN


class _History:
    """What the nodes of one call share."""

    def __init__(self, sweeps: Sweeps, earlier: _Node | None) -> None:
        self._sweeps, self.earlier = sweeps, earlier
        # The record of a sweep borrows from that of the call, whether or not that is still of use.
        self._lender: object = None if earlier is None else (earlier.history._record, earlier.history._lender)
        self.unspent = 0
        """How many nodes may still ask for a sweep."""
        self.is_reported_twice = False
        self._record: object = None
        self._needed: list[_Watched] = []
        self._other_inputs: list[_Watched] = []

    def adopt(self, node: _Node, counterpart: _Node) -> bool:
        """Take over a node of a run that was deoptimized, if its counterpart in this run has all its sources."""
        names = dict(zip(counterpart.identities, counterpart.names))
        if node.history is not self and all(identity in names for identity in node.identities):
            node.history, node.names = self, [names[identity] for identity in node.identities] or node.names
            self.unspent += 1
        return node.history is self

    def seal(self, record: object, needed: Sequence[torch.Tensor], other_inputs: Sequence[torch.Tensor]) -> None:
        if any(map(torch.is_inference, needed)):
            raise RuntimeError(
                "Inference tensors cannot be saved for backward. You can make a clone to get a normal tensor and use "
                "it in autograd."
            )
        self._record, self._needed = record, _watch(needed)
        self._other_inputs = _watch(filterfalse(torch.is_inference, other_inputs))
        if self.earlier is not None:
            self._other_inputs += self.earlier.history._other_inputs + self.earlier.history._needed

    def accept_versions(self) -> None:
        for watched in (self._needed, self._other_inputs):
            watched[:] = [(tensor, tensor._version) for tensor, _ in watched]

    def sweep(self, node: _Node, seeds: Gradients, context: _Context) -> Gradients:
        # If the graph has been freed, torch raises here as it does for any node.
        (token,) = context.saved_tensors
        if self._record is None:
            raise RuntimeError("a gradient cannot pass a tensor from a compiled call that has not run to its end")
        if self.is_reported_twice:
            raise NotImplementedError(
                "a gradient cannot pass a tensor that compiled code changes in place after Python has seen it: clone it"
            )
        creates_graph = torch.is_grad_enabled()
        _require_unchanged(self._needed)
        if self._sweeps.is_replayed(creates_graph):
            _require_unchanged(self._other_inputs)
        if not torch._C._autograd._get_current_graph_task_keep_graph() and not node.is_spent:
            node.is_spent = True
            self.unspent -= 1
        try:
            earlier = Continuation(node, token) if creates_graph else None
            return self._sweeps.run(self._record, seeds, earlier, keeps_record=self.unspent > 0)
        finally:
            if not self.unspent:
                self._record, self._lender, self._needed, self._other_inputs = None, None, [], []


class Recording:
    """A running call that has given some tensor a history. No node holds this, as it holds a tensor of the graph."""

    def __init__(self, sweeps: Sweeps, earlier: Continuation | None) -> None:
        """`earlier` is given if the call is itself a reverse sweep."""
        self._history = _History(sweeps, None if earlier is None else earlier.node)
        self._earlier_token = None if earlier is None else earlier.token
        self._latest: Continuation | None = None
        self._reported: set[int] = set()

    def set_history(
        self, tensor: torch.Tensor, history: int, name: int, sources: list[torch.Tensor], names: list[int]
    ) -> None:
        """`sources` are the tensors that have entered the call with a history, or that it has made leaves."""
        if not history & History.REQUIRES_GRAD:
            tensor.detach_()
        elif not history & History.COMPUTED:
            sources.append(tensor.requires_grad_())
            names.append(name)
        else:
            self._history.is_reported_twice |= name != 0 and name in self._reported
            self._reported.add(name)
            # The program may have enabled grad by itself.
            with torch.enable_grad():
                if name < 0 or tensor.requires_grad:
                    # The call has changed it in place. Copying it onto itself moves no element, and tells its views.
                    tensor.copy_(self._attach(tensor.detach(), name, sources, names))
                else:
                    self._attach(tensor, name, sources, names)

    def _attach(self, tensor: torch.Tensor, name: int, sources: list[torch.Tensor], names: list[int]) -> torch.Tensor:
        if self._latest is not None and len(self._latest.node.names) >= len(names):
            return _Part.apply(_Arrival(tensor, name, self._latest.node), self._latest.token)
        # A callback may have brought more sources since the last node was made.
        if self._earlier_token is not None:
            given = [*sources, self._earlier_token]
        elif sources:
            given = sources
        else:
            # It depends on leaves that the program has made and kept to itself.
            given, names = [torch.empty(0, requires_grad=True)], [0]
        node = _Node(self._history, tuple(names), sources)
        self._history.unspent += 1
        result, token = _Call.apply(_Arrival(tensor, name, node), *given)
        self._latest = Continuation(node, token)
        return result

    def seal(self, record: object, needed: Sequence[torch.Tensor], other_inputs: Sequence[torch.Tensor]) -> None:
        """The call has ended. A taped sweep reads the `needed` tensors."""
        self._history.seal(record, needed, other_inputs)

    def accept_versions(self) -> None:
        """The call's own writes have just been counted."""
        self._history.accept_versions()


def _context_of(tensor: torch.Tensor) -> _Context | None:
    """That of the node which gave a tensor, or its base, a history, if compiled code did."""
    function = (tensor if tensor._base is None else tensor._base).grad_fn
    return function if isinstance(getattr(function, "node", None), _Node) else None


def redirect(old: torch.Tensor, new: torch.Tensor) -> None:
    """A callback got `old` from a run that was then deoptimized. Its gradient now goes to the next run's `new`."""
    if (stale := _context_of(old)) is not None and (fresh := _context_of(new)) is not None:
        if fresh.node.history.adopt(stale.node, fresh.node):
            stale.result = fresh.result


def sweep_alone(results: Iterable[torch.Tensor]) -> None:
    """Run the reverse sweep of one call from seeds of ones, and drop the gradients before they reach anything else."""
    contexts = {tensor: context for tensor in results if (context := _context_of(tensor)) is not None}
    if contexts:
        context = max(contexts.values(), key=lambda each: len(each.node.names))
        bases = {each.result: tensor if tensor._base is None else tensor._base for tensor, each in contexts.items()}
        seeds: Gradients = {result.name: result.laid_out(torch.ones_like(base)) for result, base in bases.items()}
        with torch.no_grad():
            context.node.history.sweep(context.node, seeds, context)
