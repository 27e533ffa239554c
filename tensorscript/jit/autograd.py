"""Gives the tensors that leave compiled code their place in torch's autograd.

torch runs, and frees, every node that an edge leads to, and shows a hook only what arrives along edges. So a result has
edges to what it was computed from, and to nothing else. A call with one result is one node. With several:

    result -> the groups of the sources that it depends on. The same results depend on all sources of one group.
    result -> feeder -> each other result that it is computed from.

Edges within a call carry empty *tokens*. `jit.histories` passes the gradients. The runtime and these files know a
tensor by its *name*, a number (see `passes.autodiff.shadows`).
"""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol, TypeAlias

import torch

from tensorscript.dialects.abi import History
from tensorscript.frontend import torch_modes
from tensorscript.jit.ancestry import Ancestry
from tensorscript.jit.histories import CallHistory, Continuation, Gradients, Link, Node, Result, Saved, Sweeps
from tensorscript.jit.memory_regions import regions_of


class _Context(Protocol):
    node: Node
    saved_tensors: tuple[torch.Tensor, ...]
    needs_input_grad: tuple[bool, ...]

    def save_for_backward(self, *tensors: torch.Tensor) -> None: ...

    def set_materialize_grads(self, value: bool) -> None: ...


_Arrival: TypeAlias = "tuple[torch.Tensor | None, Node]"
"""A result on its way into a node. Inside a tuple, torch takes it for a new tensor and not for an argument."""


class _Call(torch.autograd.Function):  # type: ignore[misc]
    """Its inputs are the node's sources, and then tokens. It gives the result, if it has one, and a token."""

    @staticmethod
    def forward(context: _Context, arrival: _Arrival, *_: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        tensor, node = arrival
        context.set_materialize_grads(False)
        context.node, node.context = node, weakref.ref(context)
        token = torch.empty(0)
        if tensor is not None:
            context.save_for_backward(token)
        return tensor, token

    @staticmethod
    def backward(context: _Context, gradient: torch.Tensor | None, _: object) -> tuple[torch.Tensor | None, ...]:
        own_token = context.saved_tensors if gradient is not None and torch.is_grad_enabled() else ()
        found = context.node.history.backward(context.node, gradient, own_token)
        return None, *found, *[None] * (len(context.needs_input_grad) - 1 - len(found))


def _note_hooks(context: _Context, tensor: torch.Tensor) -> None:
    """`Tensor.register_hook` calls this. The hooks may outlive the tensor, and a node cannot be asked for them."""
    context.node.hooks = weakref.ref(tensor._backward_hooks)
    torch._C._FunctionBase._register_hook_dict(context, tensor)


_Call._backward_cls._register_hook_dict = _note_hooks
# The engine calls `apply`, which otherwise looks up `backward` and its options each time.
_Call._backward_cls.apply = _Call.backward


class _Feeder(torch.autograd.Function):  # type: ignore[misc]
    """Its inputs are a result, and the token of the feeder before it for the same site, as in a loop."""

    @staticmethod
    def forward(context: _Context, node: Node, *_: torch.Tensor | None) -> torch.Tensor:
        context.set_materialize_grads(False)
        context.node, node.feeder = node, weakref.ref(context)
        return torch.empty(0)

    @staticmethod
    def backward(context: _Context, _: object) -> tuple[None, torch.Tensor | None, None]:
        return None, context.node.history.feed(context.node), None


# `Function.apply` wraps these in a search of all arguments for torch.func's tensors, which cannot enter compiled code.
_apply_call, _apply_feeder = (super(torch.autograd.Function, each).apply for each in (_Call, _Feeder))


def _root_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor._base is None else tensor._base


def _overlaps_another(changed: torch.Tensor, inputs: Iterable[torch.Tensor]) -> bool:
    """Compiled code takes each input for a tensor of its own, and misses the history that a write gives another."""
    siblings = (other for other in inputs if other is not changed and _root_of(other) is _root_of(changed))
    pairs = (regions_of({"changed": changed, "other": other}) for other in siblings)
    return any(regions["changed"] is regions["other"] for regions in pairs)


class Recording:
    """A running call that has given some tensor a history. No node holds this, as it holds tensors of the graph.

    In its methods, `sources` are the tensors that have entered the call with a history, or that it has made leaves.
    """

    def __init__(self, sweeps: Sweeps, earlier: Continuation | None, input_names: Sequence[int]) -> None:
        """`earlier` is given if the call is itself a reverse sweep."""
        if torch._C._are_functorch_transforms_active():
            torch_modes.require_default_settings()
        self._sweeps, self._input_names = sweeps, input_names
        self._saved = Saved(None if earlier is None else earlier.saved)
        self._history = CallHistory(sweeps, self._saved, None if earlier is None else earlier.history)
        self._earlier_tokens = () if earlier is None else earlier.tokens
        self._groups: list[Link] = []
        self._grouped: set[int] = set()
        self._unfed: dict[int, list[tuple[torch.Tensor, Node]]] = {}
        self._feeders: dict[int, torch.Tensor] = {}
        """By site: the results that have no feeder yet, and the token of the latest feeder."""
        self._reported: set[int] = set()
        self._changed: list[torch.Tensor] = []

    def announce(self, results: Sequence[int], sources: list[torch.Tensor], names: list[int]) -> list[int]:
        """Group the sources for results of these names. Gives the positions of the new ones, ancestors first."""
        ancestries = {name: self._sweeps.ancestries.of(name) for name in results}
        unreached = [self._unreached(each) for each in set(ancestries.values())]
        groups = defaultdict[tuple[bool, ...], dict[int, torch.Tensor]](dict)
        for name, source in zip(names, sources):
            # torch refuses an edge to some tensors, such as a stale view, which is harmless as long as it is unused.
            if name not in self._grouped and not all(pattern := tuple(name in each for each in unreached)):
                groups[pattern][name] = source
        new = [position for position, name in enumerate(results) if name > 0]
        new.sort(key=lambda position: (ancestries[results[position]].depth, results[position]))
        with torch.enable_grad():
            for group in groups.values():
                self._add_node(None, 0, group, [], [])
        return new

    def set_history(
        self, tensor: torch.Tensor, history: int, name: int, sources: list[torch.Tensor], names: list[int]
    ) -> None:
        self._history.names = names
        if not history & History.REQUIRES_GRAD:
            tensor.detach_()
        elif not history & History.COMPUTED:
            sources.append(tensor.requires_grad_())
            names.append(name)
        elif not torch.is_grad_enabled():
            # The program has enabled grad by itself.
            with torch.enable_grad():
                self.set_history(tensor, history, name, sources, names)
        else:
            self._history.is_reported_twice |= name != 0 and name in self._reported
            self._reported.add(name)
            if name < 0 or tensor.requires_grad:
                # The call has changed it in place. Copying it onto itself moves no element, and tells its views.
                self._attach(alias := tensor.detach(), name, sources, names)
                self._changed.append(tensor.copy_(alias))
            else:
                self._attach(tensor, name, sources, names)

    def _unreached(self, ancestry: Ancestry) -> set[int]:
        """The names of the sources that a result does not depend on."""
        return {self._input_names[position] for position in ancestry.unreached} - {0}

    def _attach(self, tensor: torch.Tensor, name: int, sources: list[torch.Tensor], names: list[int]) -> None:
        ancestry, links = self._sweeps.ancestries.of(name), self._groups.copy()
        # A callback may have brought more sources since the last node was made.
        own = dict(zip(names, sources)) if len(names) > len(self._grouped) else {}
        if own and self._grouped:
            own = {other: source for other, source in own.items() if other not in self._grouped}
        if ancestry.unreached:
            unreached = self._unreached(ancestry)
            own = {other: source for other, source in own.items() if other not in unreached}
            links = [(group, token) for group, token in links if not unreached.issuperset(group.names)]
        feeders = list(map(self._feeder_for, filter(ancestry.sites.__contains__, self._unfed))) if self._unfed else ()
        node = self._add_node(tensor, name, own, links, feeders)
        if ancestry.site:
            self._unfed.setdefault(ancestry.site, []).append((tensor, node))

    def _feeder_for(self, site: int) -> torch.Tensor:
        for tensor, node in self._unfed[site]:
            self._history.ancestors.append(weakref.ref(node))
            self._feeders[site] = _apply_feeder(node, tensor, self._feeders.get(site))
        self._unfed[site].clear()
        return self._feeders[site]

    def _add_node(
        self,
        tensor: torch.Tensor | None,
        name: int,
        sources: Mapping[int, torch.Tensor],
        links: Sequence[Link],
        feeders: Sequence[torch.Tensor],
    ) -> Node:
        names, given = list(sources), list(sources.values())
        node = Node(self._history, names, given, links)
        if tensor is not None:
            node.result, node.tensor = Result(name, tensor.stride()), weakref.ref(tensor)
        self._grouped.update(names)
        if not names and not links:
            # It depends on leaves that the program has made and kept to itself, or only on an earlier call.
            node.names, given = [0], [torch.empty(0, requires_grad=True)]
        tokens = [*node.links.values(), *feeders, *(self._earlier_tokens if node.names else ())]
        _, token = _apply_call((tensor, node), *given, *tokens)
        if node.names:
            node.saved = self._saved
        if names or (node.names and self._earlier_tokens):
            self._groups.append((node, token))
        return node

    def seal(self, record: object, needed: Sequence[torch.Tensor], other_inputs: Sequence[torch.Tensor]) -> bool:
        """The call has ended. A taped sweep reads the `needed` tensors. Tells whether to drop the tape."""
        for changed in self._changed:
            self._history.wrote_overlapping |= _overlaps_another(changed, (*needed, *other_inputs))
        # Such hooks, as those of `checkpoint`, are there to save memory, and cannot see into a tape.
        drops_tape = self._sweeps.can_drop_tape and bool(torch._C._autograd._top_saved_tensors_default_hooks(False))
        if drops_tape:
            needed = [
                tensor for tensor in needed if (node := _node_of(tensor)) is None or node.history is not self._history
            ]
        self._saved.fill(record, needed, other_inputs)
        self._saved.has_tape = self._sweeps.has_tape and not drops_tape
        return drops_tape

    def accept_versions(self) -> None:
        """The call's own writes have just been counted."""
        self._saved.accept_versions()


def _node_of(tensor: torch.Tensor) -> Node | None:
    """That which gave a tensor, or its base, a history, if compiled code did."""
    node = getattr(_root_of(tensor).grad_fn, "node", None)
    return node if isinstance(node, Node) else None


def redirect(old: torch.Tensor, new: torch.Tensor) -> None:
    """A callback got `old` from a run that was then deoptimized. Its gradient now goes to the next run's `new`."""
    if (stale := _node_of(old)) is not None and (fresh := _node_of(new)) is not None:
        fresh.history.adopt(stale, fresh)


def sweep_alone(results: Iterable[torch.Tensor]) -> None:
    """Run the reverse sweep of one call from seeds of ones, and drop the gradients before they reach anything else."""
    seeds = defaultdict[CallHistory, Gradients](dict)
    for tensor in results:
        if (node := _node_of(tensor)) is not None and node.result is not None:
            seeds[node.history][node.result.name] = node.result.laid_out(torch.ones_like(_root_of(tensor)))
    for history, given in seeds.items():
        history.sweep_alone(given)
