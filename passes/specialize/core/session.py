"""What one run of the evaluator finds out, across all paths and all output functions."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, NoReturn, TypeAlias

from xdsl.dialects import func
from xdsl.ir import Operation, SSAValue

from tensorscript.dialects.errors import CompileError
from tensorscript.dialects.formula import Expr
from tensorscript.dialects.interface import Output, Sentinel
from tensorscript.dialects.operators.core import Tensor, Unsupported
from tensorscript.dialects.terms import Ref, Term, spell
from tensorscript.passes.specialize.abstract.program import Program
from tensorscript.passes.specialize.abstract.types import Lattice, Summary
from tensorscript.passes.specialize.abstract.values import Object

AttributeKey: TypeAlias = tuple[str, str]
"""The name of one of the caller's instances, and that of an attribute of it."""


class Restart(Exception):
    """The session has learnt something that makes earlier code wrong, so evaluation starts over."""


class CannotAnticipate(Exception):
    """One program cannot serve both the first call's state and the later one, or not as well as two."""


def attribute_slot(instance: str, name: str) -> str:
    return f"attribute {spell((instance, name))}"


def container_slot(name: str) -> str:
    return f"container {spell(name)}"


@dataclass
class Boundary:
    """What the caller must know."""

    reads: dict[AttributeKey, None] = field(default_factory=dict)
    """The attributes that the code was specialised on."""
    outputs: dict[str, Output] = field(default_factory=dict)
    distinct: dict[tuple[str, str], None] = field(default_factory=dict)
    """Pairs of the caller's tensors, containers or objects that the code takes to be different."""
    sentinels: dict[str, Sentinel] = field(default_factory=dict)
    """By their text, the strings that the code takes to be interned."""
    places: dict[str, str] = field(default_factory=dict)
    """By the site of a guard, the user's line."""
    in_torch: dict[str, None] = field(default_factory=dict)
    """The operators that are left to torch."""
    plain_containers: dict[str, set[str]] = field(default_factory=dict)
    """The inputs that are containers and hold no tensor, with the kinds of container that each is made of."""
    compares_containers: bool = False
    """Whether the code asks at run time if two containers are one object."""
    instances: dict[str, Object] = field(default_factory=dict)
    summaries: dict[str, Summary] = field(default_factory=dict)


@dataclass
class Sharing:
    """Finds the caller's state that is changed, and that is also used out of sight of the main function.

    A recursive function, or a function that is left to Python, cannot see what the main function keeps in its
    registers. So such an attribute is spilled: evaluation starts over, and reads it from its slot each time.
    """

    boundary: Boundary
    spilled: set[AttributeKey]
    """It outlasts a restart."""
    calls_python: bool = False
    written: set[AttributeKey] = field(default_factory=set)
    shared: set[AttributeKey] = field(default_factory=set)
    attached: set[str] = field(default_factory=set)
    shared_containers: set[str] = field(default_factory=set)

    def use_attribute(self, key: AttributeKey, *, is_written: bool, in_main: bool) -> None:
        if is_written:
            self.written.add(key)
        if not in_main:
            self.shared.add(key)
        if key in self.written and (key in self.shared or self.calls_python):
            self.spill([key])

    def share_container(self, name: str) -> None:
        self.shared_containers.add(name)
        self._check_containers()

    def attach_container(self, name: str) -> None:
        self.attached.add(name)
        self._check_containers()

    def spill(self, keys: Iterable[AttributeKey]) -> NoReturn:
        self.spilled.update(keys)
        raise Restart

    def _check_containers(self) -> None:
        for name in self.attached & self.shared_containers:
            holders = [key for key in self.boundary.reads if name == ".".join(key) and key not in self.spilled]
            if not holders:
                raise Unsupported(f"a recursive function cannot use the container {name}; pass it as an argument")
            self.spill(holders)


@dataclass(eq=False)
class RecursiveFunction:
    name: str
    signature: Summary
    """The parts are the parameters by number, "result" and "error"."""
    op: func.FuncOp | None = None
    is_open: bool = False
    """Whether its body is being evaluated."""
    compiled_at: tuple[int, int] = (0, 0)
    """The lattice's clock, and its number of changes, when `op` was made."""

    def is_current(self, lattice: Lattice) -> bool:
        clock, seen = self.compiled_at
        return self.op is not None and all(born > clock for born in lattice.changes[seen:])


class Obstacle(NamedTuple):
    """Why no gradient may pass what a function computes."""

    reason: str
    predates_autograd: bool
    """Whether it was translated when `no_grad` left no trace, and no tensor required grad."""


@dataclass
class Autograd:
    """What evaluation has found out about the program's use of autograd."""

    is_tracking: bool
    """Whether any tensor may come to require grad. If not, nothing is recorded."""
    clears_flags: bool = False
    whole_views: set[Hashable] = field(default_factory=set)
    """The sites of the views that a gradient may be taken by. Each of those must be a tensor of its own in the IR."""
    is_consulted: bool = False
    """Whether the code depends on the grad mode of the call, or on which of its inputs require grad."""
    final_mode: bool | None = None
    """The grad mode that a call leaves behind, if that is another than it began with."""
    keeps_grads: bool = False
    """Whether the program uses the attribute `grad`, or `backward`."""
    cells: dict[SSAValue, tuple[Tensor, Object]] = field(default_factory=dict)
    """What holds the `grad` of each tensor. Unlike the fields above, this and the next do not outlast a restart."""
    former_leaves: list[Tensor] = field(default_factory=list)
    """The tensors that had a `grad` when they ceased to require one."""
    obstacles: dict[Operation, Obstacle] = field(default_factory=dict)
    """By function."""


@dataclass
class ViewUse:
    """What has become of a view that may require grad."""

    site: Hashable
    """Where it was made."""
    made: int
    """How many operations had been emitted by then."""
    is_read: bool = False
    values: list[SSAValue] = field(default_factory=list)
    """Those that stand for it in the runtime."""


class Refusal(NamedTuple):
    op: Operation
    """It is an error if this is still in the output at the end."""
    error: CompileError
    operator: str
    """The one that has no definition, if that is the reason."""


class Access(NamedTuple):
    """A use of one of the caller's attributes."""

    calls: tuple[Operation, ...]
    """Where each frame had got to."""
    emitted: int
    """How many operations the output had by then."""
    kind: Literal["initial", "assigned", "write"]
    """A read of the value that the call began with, a read of another, or an assignment."""


@dataclass
class Forecast:
    """The state that a call leaves behind. `first_call` explains it."""

    later: dict[AttributeKey, Term] = field(default_factory=dict)
    objects: dict[str, tuple[Ref, dict[str, Term]]] = field(default_factory=dict)
    """By name, the class and the fields of the objects that the call makes for that state."""
    spans: dict[Operation, Operation] = field(default_factory=dict)
    """The first and the last operation of each."""
    unmerged: set[AttributeKey] = field(default_factory=set)
    """The attributes whose span covers all their uses."""


@dataclass
class Anticipation:
    """What a run with a forecast keeps track of."""

    forecast: Forecast
    used: set[AttributeKey] = field(default_factory=set)
    retired: set[AttributeKey] = field(default_factory=set)
    """The unmerged attributes whose span has ended."""
    later_outputs: set[str] = field(default_factory=set)
    """The slots of the attributes that a call in the later state may assign."""


@dataclass
class Session:
    """What the machines of all output functions share."""

    program: Program
    sharing: Sharing
    autograd: Autograd
    anticipation: Anticipation | None = None
    accesses: dict[AttributeKey, list[Access]] | None = None
    """None unless a forecast is to be made."""
    lattice: Lattice = field(default_factory=Lattice)
    refusals: list[Refusal] = field(default_factory=list)
    views: dict[Tensor, ViewUse] = field(default_factory=dict)
    mentions: list[Expr] = field(default_factory=list)
    """The run-time numbers that messages refer to."""
    recursive: dict[Hashable, RecursiveFunction] = field(default_factory=dict)
    inlined_recursions: int = 0
    supplied: dict[str, str] = field(default_factory=dict)
    """One object for each string that is a constant of the program or of the call."""
