"""What the nodes of one compiled call share, and how they run its reverse sweep together. `jit.autograd` makes them.

A node has a result, or some of the call's sources, or both. A result's node only notes its seed. The first node that
must give gradients then sweeps from all the seeds so far, and leaves the others' gradients for them to fetch. torch
runs younger nodes first, so one sweep is the rule.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property, partial
from types import FrameType
from typing import NamedTuple, Protocol, TypeAlias

import torch

from tensorscript.dialects.abi import CUT
from tensorscript.dialects.errors import InternalError
from tensorscript.jit.ancestry import Ancestries

Gradients: TypeAlias = "dict[int, torch.Tensor | None]"
"""By name."""
_NOTHING = torch.empty(0)
_ENGINE_INPUTS = 3
"""The position of `inputs` among the arguments that torch passes on to its engine."""


class Sweeps(Protocol):
    """The reverse sweeps of one order of one program."""

    ancestries: Ancestries
    has_tape: bool
    can_drop_tape: bool

    def unwind(self, record: object, seeds: Gradients, keeps_tape: bool) -> Gradients:
        """From the tape."""

    def replay(self, record: object, seeds: Gradients, earlier: Continuation | None, cuts: bool) -> Gradients:
        """From the inputs, which must all be as they were. With `earlier`, the gradients get a history of their own."""


class Continuation(NamedTuple):
    """Through this, the gradient of a gradient reaches the inputs of the first call, which nothing else holds on to."""

    history: CallHistory
    saved: Saved
    tokens: Sequence[torch.Tensor]


_Watched: TypeAlias = "tuple[torch.Tensor, int]"
"""A tensor and its version."""


def _watch(tensors: Iterable[torch.Tensor]) -> list[_Watched]:
    """All but inference tensors, which have no version."""
    watched = []
    for tensor in tensors:
        try:
            version = tensor._version
        except RuntimeError:
            continue
        # An alias shares the version. The tensor itself may come to depend on this call, unless it is a weight.
        # Asking a stale view whether it is a leaf would raise.
        is_weight = tensor.requires_grad and tensor._base is None and tensor.is_leaf
        watched.append((tensor if is_weight else tensor.detach(), version))
    return watched


def _require_unchanged(watched: Iterable[_Watched], advice: str = "") -> None:
    for tensor, version in watched:
        if tensor._version != version:
            raise RuntimeError(
                "one of the variables needed for gradient computation has been modified by an inplace operation: "
                f"[{tensor.type()} {list(tensor.shape)}], which a compiled call has used, is at version "
                f"{tensor._version}; expected version {version} instead{advice}"
            )


def _add(gradients: Gradients, name: int, gradient: torch.Tensor | None) -> None:
    if gradient is not None:
        earlier = gradients.get(name)
        gradients[name] = gradient if earlier is None else earlier + gradient


class Result(NamedTuple):
    name: int
    strides: tuple[int, ...]

    def laid_out(self, gradient: torch.Tensor) -> torch.Tensor:
        """The sweep reads a gradient as it would read the result itself."""
        if gradient.layout is not torch.strided:
            gradient = gradient.to_dense()
        if not torch._C._has_storage(gradient):
            raise NotImplementedError(
                "a batch of gradients cannot pass a compiled call: use `is_grads_batched=False` or `vectorize=False`, "
                "or call torch.func.jacrev inside the compiled code"
            )
        if gradient.stride() == self.strides and not gradient.is_neg() and not gradient._is_zerotensor():
            return gradient
        return torch.empty_strided(gradient.shape, self.strides, dtype=gradient.dtype).copy_(gradient)


class Saved:
    """What a call keeps for its sweeps. It lives as long as some node with sources has not been spent."""

    def __init__(self, lender: Saved | None) -> None:
        """The record of a sweep borrows from that of the call."""
        self.lender = lender
        self.record: object = None
        self.has_tape, self.is_used_up = False, False
        self.needed: list[_Watched] = []
        self.other_inputs: list[_Watched] = []

    def fill(self, record: object, needed: Sequence[torch.Tensor], other_inputs: Sequence[torch.Tensor]) -> None:
        self.needed, self.other_inputs = _watch(needed), _watch(other_inputs)
        if len(self.needed) < len(needed):
            raise RuntimeError(
                "Inference tensors cannot be saved for backward. You can make a clone to get a normal tensor and use "
                "it in autograd."
            )
        self.record = record
        if self.lender is not None:
            self.other_inputs += self.lender.other_inputs + self.lender.needed

    def accept_versions(self) -> None:
        for watched in (self.needed, self.other_inputs):
            watched[:] = [(tensor, tensor._version) for tensor, _ in watched]


class Node:
    """The state of one node of torch's graph."""

    result: Result | None = None
    context: weakref.ref[object]
    tensor: weakref.ref[torch.Tensor]
    """It is set if the node has a result."""
    feeder: weakref.ref[object]
    """It is set if other results may be computed from this one."""
    hooks: weakref.ref[Collection[object]] | None = None

    def __init__(
        self, history: CallHistory, names: Sequence[int], sources: Sequence[torch.Tensor], links: Sequence[Link]
    ) -> None:
        """`links` lead to the other nodes that have sources of its result. A source named 0 gets no gradient."""
        self.history, self.names = history, names
        self.links = dict(links)
        self.identities = list(map(id, sources))
        """Of the sources, which live as long as the call runs."""
        self.saved: Saved | None = None
        history.nodes.append(weakref.ref(self))

    def groups(self) -> list[Node]:
        """The nodes that have the sources of its result."""
        return [self, *self.links]


Link: TypeAlias = "tuple[Node, torch.Tensor]"
"""A node with sources, and its token."""


def _live(references: Iterable[weakref.ref[Node]]) -> Iterator[Node]:
    return filter(None, map(weakref.ref.__call__, references))


def _will_run(reference: weakref.ref[object]) -> bool:
    return (context := reference()) is not None and bool(torch._C._will_engine_execute_node(context))


class _Run:
    """What has happened to a call in one run of torch's engine."""

    def __init__(self, saved: Saved | None) -> None:
        self.saved = saved
        self.seeds: Gradients = {}
        self.groups: set[Node] = set()
        self.tokens: list[torch.Tensor] = []
        """For the next sweep: its seeds, and the nodes and tokens that lead to their sources."""
        self.gradients: Gradients = {}
        """Those that no node has fetched yet."""
        self.visited: set[Node] = set()
        self.fed: set[Node] = set()

    @cached_property
    def asked(self) -> Collection[object] | None:
        """The nodes of the tensors that the gradient is taken by, or None if they may be any.

        The engine does not tell. But on the CPU it runs in the thread that called it, whose stack has the arguments.
        """
        if torch.autograd._is_checkpoint_valid():
            return ()
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame.f_code is not torch.autograd.graph._engine_run_backward.__code__:
            frame = frame.f_back
        if frame is None:
            return None
        inputs = frame.f_locals["args"][_ENGINE_INPUTS]
        return {each.grad_fn if isinstance(each, torch.Tensor) else each.node for each in inputs}

    def observes(self, node: Node) -> bool:
        """Whether something sees the gradient of a result, or may change it."""
        if (node.hooks is not None and node.hooks()) or ((tensor := node.tensor()) is not None and tensor.retains_grad):
            return True
        return node.context() in (self.asked or ())

    def may_observe(self, node: Node) -> bool:
        return self.observes(node) or self.asked is None


class CallHistory:
    def __init__(self, sweeps: Sweeps, saved: Saved, earlier: CallHistory | None) -> None:
        self._sweeps, self._saved, self._earlier = sweeps, weakref.ref(saved), earlier
        self.nodes: list[weakref.ref[Node]] = []
        self.ancestors: list[weakref.ref[Node]] = []
        """The nodes of the results from which others may be computed."""
        self.names: Sequence[int] = ()
        """Of all sources."""
        self.is_reported_twice, self.wrote_overlapping = False, False
        self._runs: dict[int, weakref.ref[_Run]] = {}
        """By the number of the engine's run: several threads may go through one graph."""

    def adopt(self, node: Node, counterpart: Node) -> None:
        """Take over a result of a run that was deoptimized, if its counterpart in this run has all its sources."""
        names = {key: name for group in counterpart.groups() for key, name in zip(group.identities, group.names)}
        strangers = [group for group in node.groups() if group.history is not self]
        if all(identity in names for group in strangers for identity in group.identities):
            for group in strangers:
                group.history, group.names = self, [names[identity] for identity in group.identities] or group.names
                group.saved = group.saved and self._saved()
                self.nodes.append(weakref.ref(group))
            node.result = counterpart.result

    def _run(self, is_shared: bool = True) -> _Run:
        task = torch._C._current_graph_task_id()
        if task in self._runs and (run := self._runs[task]()) is not None:
            return run
        run = _Run(self._saved())
        if is_shared:
            # The engine owns it, so it goes even if `backward` raises.
            self._runs[task] = weakref.ref(run)
            torch.autograd.Variable._execution_engine.queue_callback(partial(self._runs.pop, task, run))
        return run

    def backward(
        self, node: Node, gradient: torch.Tensor | None, own_token: Sequence[torch.Tensor]
    ) -> list[torch.Tensor | None]:
        """The gradient of each source of a node, from that of its result."""
        run = self._run(is_shared=len(self.nodes) > 1)
        run.visited.add(node)
        # A result without a name depends only on leaves that the program has kept to itself.
        if gradient is not None and node.result is not None and node.result.name:
            _add(run.seeds, node.result.name, node.result.laid_out(gradient))
            run.groups.update(node.groups())
            run.tokens += (*own_token, *node.links.values())
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            node.saved = None
        if not node.names:
            return []
        if run.seeds:
            self._sweep(run)
        if self._earlier is not None:
            passed = self._earlier._run().gradients
            for name in run.gradients.keys() - self.names:
                _add(passed, name, run.gradients.pop(name))
        return [run.gradients.pop(name, None) for name in node.names]

    def feed(self, node: Node) -> torch.Tensor | None:
        """The gradient that a result gets from those computed from it. Unless observed, it stays in the sweep."""
        assert node.result is not None
        run = self._run()
        if run.seeds and run.may_observe(node):
            self._sweep(run)
        run.fed.add(node)
        return run.gradients.pop(node.result.name, None)

    def _may_sweep_again(self, run: _Run) -> bool:
        for node in _live(self.nodes):
            if node.saved is not None or (node.result and node not in run.visited and _will_run(node.context)):
                return True
        return False

    def _cuts(self, run: _Run) -> Gradients:
        waiting = [node for node in _live(self.ancestors) if node not in run.fed and run.may_observe(node)]
        return {node.result.name | CUT: _NOTHING for node in waiting if node.result and _will_run(node.feeder)}

    def _require_unobserved(self, run: _Run) -> None:
        """A later sweep goes straight to the inputs, past the results that this call's own sweep has read."""
        if any(node.result and run.observes(node) and _will_run(node.context) for node in _live(self.nodes)):
            raise NotImplementedError(
                "a second derivative cannot be taken by a result of a compiled call, nor shown to its hooks or "
                "`retain_grad`: take it by an input of the call, or remove the hook first"
            )
        if self._earlier is not None:
            self._earlier._require_unobserved(run)

    def _sweep(self, run: _Run) -> None:
        if self._earlier is not None:
            self._earlier._require_unobserved(run)
        groups = run.groups
        keeps_graph = torch._C._autograd._get_current_graph_task_keep_graph()
        for group in () if keeps_graph else groups:
            group.saved = None
        seeds, tokens, cuts = run.seeds, run.tokens, self._cuts(run) if self.ancestors else {}
        run.seeds, run.groups, run.tokens = {}, set(), []
        found = self._gradients(run.saved, seeds, cuts, tokens, keeps_graph or self._may_sweep_again(run))
        if self.wrote_overlapping:
            raise NotImplementedError(
                "compiled code has written values that require grad into an input that overlaps another, through "
                "which their gradient would be lost: pass the whole tensor alone, and take the view inside"
            )
        if run.saved is not None and run.saved.is_used_up:
            run.saved = None
        if sum(len(group.identities) for group in groups) < len(self.names):
            unreached = set(self.names).difference(*(group.names for group in groups))
            if any(found.get(name) is not None for name in unreached):
                raise InternalError("internal error in tensorscript: a gradient has no edge to its tensor")
        for name, gradient in run.gradients.items():
            _add(found, name, gradient)
        run.gradients = found

    def _gradients(
        self, saved: Saved | None, seeds: Gradients, cuts: Gradients, tokens: Sequence[torch.Tensor], keeps: bool
    ) -> Gradients:
        if saved is None or saved.is_used_up:
            raise RuntimeError(
                "Trying to backward through the graph a second time: a compiled call has freed the values that it "
                "saved for all its results. Specify retain_graph=True the first time"
            )
        if saved.record is None:
            raise RuntimeError("a gradient cannot pass a tensor from a compiled call that has not run to its end")
        if self.is_reported_twice:
            raise NotImplementedError(
                "a gradient cannot pass a tensor that compiled code changes in place after Python has seen it: clone it"
            )
        creates_graph = torch.is_grad_enabled()
        is_taped = saved.has_tape and not creates_graph and not cuts
        _require_unchanged(saved.needed)
        if not is_taped:
            _require_unchanged(saved.other_inputs, ". This gradient runs the call again: give it a clone")
        saved.is_used_up = not keeps
        if is_taped:
            return self._sweeps.unwind(saved.record, seeds, keeps)
        earlier = Continuation(self, saved, tokens) if creates_graph else None
        return self._sweeps.replay(saved.record, seeds | cuts, earlier, bool(cuts))

    def sweep_alone(self, seeds: Gradients) -> None:
        with torch.no_grad():
            self._gradients(self._saved(), seeds, {}, (), keeps=False)
