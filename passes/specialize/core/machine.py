"""The state of evaluation: the path being followed, how it forks, and how it ends.

Code that evaluates an operation is straight-line Python. When it needs to know something that only the run
will tell, it calls `decide`. That emits a branch and answers True; the enclosing `attempt` then runs the
same code again in the other block, where the answer is False, and merges the results.
"""

from __future__ import annotations

import typing
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

from xdsl.dialects import cf
from xdsl.dialects.builtin import FileLineColLoc, LocationAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from tensorscript.dialects import aten, module, rt
from tensorscript.dialects.errors import Place
from tensorscript.dialects.formula import Expr, Op, Operand, as_expr
from tensorscript.dialects.ir.attributes import string_attr
from tensorscript.dialects.ir.builder import Builder, OpT, erase, segments
from tensorscript.dialects.ir.identity import remembered_by_identity
from tensorscript.dialects.ir.internals import new_named_location
from tensorscript.dialects.operators.core import Raise, Tensor, Unsupported
from tensorscript.dialects.routines import Changes, Routine
from tensorscript.passes.specialize.abstract.facts import GRAD_MODE, Facts, Origins, assume, known
from tensorscript.passes.specialize.abstract.types import Class
from tensorscript.passes.specialize.abstract.values import (
    Contents,
    Entries,
    Fields,
    Heap,
    Items,
    Mutable,
    Object,
    Tagged,
    Value,
)
from tensorscript.passes.specialize.core.plans import Plan
from tensorscript.passes.specialize.core.session import AttributeKey, Session

MOST_FORCED_ITERATIONS = 4096
"""The limit for unrolling a loop whose body needs to know which iteration it is."""


@remembered_by_identity
def _source_line(location: LocationAttr) -> tuple[FileLineColLoc, bool] | None:
    """The line that a location names, and whether that lies in a library."""
    place = Place.of(location)
    return None if place is None else (place.location, place.is_library)


class PathEnded(Exception):
    """Control does not go on from here: it has jumped, raised or returned."""


class UnrollNeeded(Exception):
    """Abandons the rolled form of a loop, since a value in its body has to be a constant."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop


class RollNeeded(Exception):
    """Abandons the unrolled form of a loop within its first iteration, which may hold a whole network."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop


class _DecideFirst(Exception):
    """A question came after an effect, which a second run must not repeat."""


@dataclass(frozen=True)
class State:
    """What differs between paths. Its dicts are never changed, only replaced."""

    heap: dict[Object, Contents | Heap] = field(default_factory=dict)
    facts: Facts = field(default_factory=dict)
    forks: int = 0
    """How many run-time decisions led here."""


@dataclass(eq=False)
class Edge:
    """A path that waits, with its block still open, to be merged with the others that go to `target`."""

    target: object
    block: Block
    state: State
    values: tuple[Value, ...]
    source: Operation | None = None
    """The operation of the program that it comes from."""


@dataclass(eq=False)
class Loop:
    """A loop that is being evaluated. `language.loops` decides whether to unroll it."""

    m: Machine
    exit: object = field(default_factory=object)
    remaining: int | None = None
    """How many items are left, as the iterator reported at the start of this iteration."""
    must_unroll: bool = False
    is_trying_first_iteration: bool = False
    forks: int = 0
    start: int = 0
    """How many run-time decisions led to the loop, and how many operations were emitted before it."""
    has_open_length: bool = False
    """Whether an iterator has reported a number of items that only the run knows."""
    is_pulling: bool = False
    """Whether it is running a generator for its next item."""
    should_unroll: bool = False
    """Whether its items come, through a generator, from a loop that must be unrolled."""
    starts_generator: bool = False
    """Then its first iteration stands before it, so that the generator's variables exist on every path to its head."""
    could_unroll: int = 0
    """While it is being rolled: how many iterations unrolling is expected to take, if that would end."""
    carried: frozenset[SSAValue] = frozenset()
    """While it is being rolled: the arguments of its head."""
    began: int = 0
    plans: dict[object, Plan] = field(default_factory=dict)
    """What the loops inside this one last settled on. Starting from that keeps nested loops from multiplying rounds."""

    def proceed(self, *values: Value) -> NoReturn:
        self.m.jump(self, *values)

    def leave(self, *values: Value) -> NoReturn:
        if (
            self.is_trying_first_iteration
            and self.has_open_length
            and self.remaining is None
            and self.m.state.forks > self.forks
        ):
            raise RollNeeded(self)
        self.m.jump(self.exit, *values)

    def leave_if(self, condition: Operand, *values: Value) -> None:
        self.m.when(condition, lambda: self.leave(*values))

    def leave_unless(self, condition: Operand, *values: Value) -> None:
        self.m.unless(condition, lambda: self.leave(*values))


@dataclass(eq=False)
class Frame:
    """A call that is being evaluated in place. `op` is where it has got to."""

    function: module.FunctionLikeOp
    receiver: Value
    forks: int
    op: Operation
    arguments: Sequence[Value] = ()
    began: int = 0
    values: dict[SSAValue, Value] = field(default_factory=dict)
    loops: list[Loop] = field(default_factory=list)
    split: tuple[Operation, Tagged] | None = None
    """The last operation that ran once for each type of a value, and that value."""

    @property
    def place(self) -> Place | None:
        name = self.function.title
        return Place.of(self.op.location, name)


@dataclass(frozen=True)
class Checkpoint:
    """A moment to which `roll_back` can return. The numbers are the lengths of the machine's lists."""

    block: Block
    state: State
    ops: int
    blocks: int
    edges: int


@dataclass
class _Attempt:
    start: Checkpoint
    answers: list[bool] = field(default_factory=list)
    """What `decide` answers in this run of the body, in order."""
    asked: int = 0
    observed: int = 0
    waiting: list[tuple[Block, list[bool]]] = field(default_factory=list)
    """The blocks that have yet to be filled, each with the answers that lead to it."""


class _LoggingBuilder(Builder):
    def __init__(self, block: Block, on_insert: Callable[[Operation], None]) -> None:
        super().__init__(block)
        self.log: list[Operation] = []
        self._on_insert = on_insert

    def insert(self, op: OpT) -> OpT:
        self.log.append(op)
        self._on_insert(op)
        return super().insert(op)


@dataclass
class Inputs:
    """What one output function has read from the caller. See `core.inputs`."""

    values: dict[str | AttributeKey, Value] = field(default_factory=dict)
    """Inputs and containers by name, and attributes as they were when the call began."""
    sizes: dict[str, Expr] = field(default_factory=dict)
    names: dict[Tensor, str] = field(default_factory=dict)
    new_parameters: set[Tensor] = field(default_factory=set)
    replaced: set[Tensor] = field(default_factory=set)
    """The tensors whose `.data` has been assigned."""


class Machine(ABC):
    """Evaluates into one output function. `interpreter.Interpreter` supplies what needs the layers above this one."""

    def __init__(self, session: Session, argument_types: Sequence[Attribute] = (), is_main: bool = True) -> None:
        self.session, self.program, self.lattice = session, session.program, session.lattice
        self.sharing, self.boundary = session.sharing, session.sharing.boundary
        self.is_main, self.inputs = is_main, Inputs()
        self.prologue = Builder(Block(arg_types=argument_types))
        """The first block, for what is read from the caller: it dominates every path."""
        self.blocks = [Block()]
        self.builder = _LoggingBuilder(self.blocks[0], self._note_birth)
        self.state = State(facts={GRAD_MODE: self.program.is_grad_enabled})
        self.edges: list[Edge] = []
        self.frames: list[Frame] = []
        self.handlers: list[object] = []
        self.fallbacks: set[object] = set()
        """The handlers that take over, as from a `SyntaxError`, where something cannot be compiled."""
        self.handling: list[Value] = []
        """The exceptions whose `except` or `finally` clauses are running, the innermost last."""
        self.generators: list[int] = []
        """For each generator that is running, how many of the handlers are outside it."""
        self.loops: list[Loop] = []
        self.rule_starts: tuple[int, ...] = ()
        """For each custom derivative that is being evaluated, how many of the frames are outside it."""
        self.materializations = 0
        self.questions = 0
        """How often the course of evaluation has depended on a run-time value."""
        self.replays: dict[Hashable, object] = {}
        """See `replays`."""
        self.tables: dict[int, tuple[object, object]] = {}
        """By the id of a long sequence: that sequence, and what `tables` has made of it."""
        self._attempts: list[_Attempt] = []
        self._births: dict[Operation | Block, int] = {}

    @abstractmethod
    def inline(self, function: module.FunctionLikeOp, values: Sequence[Value]) -> Value:
        """Evaluate the body of a function in place, with one value for each parameter."""

    @abstractmethod
    def merge(self, edges: Sequence[Edge], stamp: int) -> tuple[Value, ...]:
        """Go on where these paths meet, which diverged no earlier than the time `stamp`."""

    @abstractmethod
    def raise_builtin(self, name: str, message: str) -> NoReturn:
        """The program raises a builtin exception here."""

    @abstractmethod
    def refuse(self, reason: str, operator: str) -> NoReturn:
        """This path cannot be compiled."""

    def finish(self) -> Region:
        self.prologue.op(cf.BranchOp, (), (), (), [self.blocks[0]])
        return Region([self.prologue.block, *self.blocks])

    def new_block(self, *argument_types: Attribute) -> Block:
        self.blocks.append(Block(arg_types=argument_types))
        self._note_birth(self.blocks[-1])
        return self.blocks[-1]

    def _note_birth(self, owner: Operation | Block) -> None:
        if self.session.autograd.keeps_grads:
            self._births[owner] = self.lattice.tick()

    def birth_of(self, value: SSAValue) -> int:
        """When it was defined, on the clock that dates objects. It is known in a program that keeps grads."""
        return self._births.get(value.owner, 0)

    # Where we are

    def chain(self) -> list[Place]:
        return [place for frame in self.frames if (place := frame.place)]

    def whereabouts(self) -> str:
        """For the end of a run-time error's message: the user's line, and the library's if it is raised there."""
        chain = self.chain()
        users = [place for place in chain if not place.is_library][-1:]
        return "".join(f"\n  at {place}" for place in dict.fromkeys(chain[-1:] + users))

    def locate(self) -> None:
        """Give what is emitted next the user's line and the path of the module that runs."""
        innermost = place = None
        for frame in reversed(self.frames):
            if (found := _source_line(frame.op.location)) is not None:
                innermost = innermost or found[0]
                if not found[1]:
                    place = found[0]
                    break
        receivers = (frame.receiver for frame in reversed(self.frames))
        path = next((r.external for r in receivers if isinstance(r, Object) and r.external), None)
        if (place := place or innermost) is not None:
            self.builder.location = new_named_location(string_attr(path), place) if path else place

    def site(self, kind: str) -> str:
        """A name for the question being asked, which is the same in the next compile."""
        attempt = self._attempts[-1]
        attempt.observed += 1
        self.questions += 1
        path = [(f.place and f.place.function, self.program.position(f.function, f.op)) for f in self.frames]
        return f"{kind}.{zlib.crc32(repr(path).encode()):08x}.{attempt.observed}"

    # The heap

    def allocate(self, kind: str, contents: Contents, cls: Class | None = None) -> Object:
        return Object(kind, contents, self.lattice.tick(), cls)

    def new_dict(self, pairs: Iterable[tuple[str, Value]]) -> Object:
        entries: Entries = {key: (key, value) for key, value in pairs}
        return self.allocate("dict", entries)

    def stored(self, item: Object) -> Contents | Heap:
        """The contents of an object, or the `Heap` that it has become."""
        return self.state.heap.get(item, item.initial)

    def contents(self, value: Mutable) -> Contents | None:
        """The contents of an object, or None if only the runtime knows them."""
        found = self.stored(value) if isinstance(value, Object) else value
        if isinstance(found, Heap):
            return None if found.summary.root.is_mutated else found.started_as
        return found

    # An object's kind decides the form of its contents, and the callers of these three know the kind.

    def items(self, sequence: Mutable) -> Items | None:
        return typing.cast("Items | None", self.contents(sequence))

    def entries(self, table: Mutable) -> Entries | None:
        return typing.cast("Entries | None", self.contents(table))

    def fields(self, holder: Mutable) -> Fields | None:
        return typing.cast("Fields | None", self.contents(holder))

    def local_fields(self, holder: Object) -> Fields | None:
        """The fields of an object that has not entered the runtime. Of an instance, only those that were assigned."""
        return None if isinstance(self.stored(holder), Heap) else self.fields(holder)

    def store(self, item: Object, contents: Contents | Heap) -> None:
        item.changed = self.lattice.clock
        self.state = State({**self.state.heap, item: contents}, self.state.facts, self.state.forks)

    # Facts

    @property
    def grad_mode(self) -> bool | None:
        """None if it depends on the path that led here."""
        mode = self.state.facts.get(GRAD_MODE)
        return mode if isinstance(mode, bool) else None

    def fact(self, key: Hashable, default: Value = None) -> Value:
        found = self.state.facts.get(key, default)
        assert not isinstance(found, Origins)
        return found

    def learn(self, key: Hashable, value: Value | Origins) -> None:
        self.state = State(self.state.heap, {**self.state.facts, key: value}, self.state.forks)

    def assume(self, condition: Expr, truth: bool, forked: bool = False) -> None:
        self.state = State(self.state.heap, assume(self.state.facts, condition, truth), self.state.forks + forked)

    def known(self, condition: Operand) -> bool | None:
        return known(self.state.facts, condition) if isinstance(condition, Expr) else bool(condition)

    # Emitting

    def numbers(self, *values: Operand) -> Sequence[SSAValue]:
        """The SSA values of formulas."""
        formulas = [as_expr(value) for value in values]
        if all(formula.op is Op.SYMBOL for formula in formulas):
            return [formula.data[0] for formula in formulas]
        return aten.ScalarOp.emit(self.builder, (), formulas, [formula.dtype.ir_type for formula in formulas]).results

    def runtime(self, routine: Routine, arguments: Sequence[SSAValue], result: Attribute | None = None) -> SSAValue:
        """Call the runtime for its result. `result` is a narrower type than the one that the routine declares."""
        assert routine.result is not None
        return self.builder.value(rt.CallOp, arguments, result or rt.type_for(routine.result), callee=routine)

    def perform(self, routine: Routine, arguments: Sequence[SSAValue]) -> None:
        """Call a routine of the runtime that has no result."""
        assert routine.result is None
        self.builder.op(rt.CallOp, arguments, (), callee=routine)

    # Paths

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.builder.block, self.state, len(self.builder.log), len(self.blocks), len(self.edges))

    def roll_back(self, to: Checkpoint, keep_first_block: bool = False) -> None:
        kept = []
        for op in self.builder.log[to.ops :]:
            if keep_first_block and op.parent is to.block:
                kept.append(op)
            else:
                erase(op)
        self.builder.log[to.ops :] = kept
        del self.blocks[to.blocks :], self.edges[to.edges :]
        self.builder.block, self.state = to.block, to.state

    def resume(self, edge: Edge) -> None:
        self.builder.block, self.state = edge.block, edge.state

    def edge(self, target: object, *values: Value) -> Edge:
        return Edge(target, self.builder.block, self.state, values, self.frames[-1].op if self.frames else None)

    def jump(self, target: object, *values: Value) -> NoReturn:
        self.edges.append(self.edge(target, *values))
        raise PathEnded

    def take_edges(self, target: object, since: int) -> list[Edge]:
        recent = self.edges[since:]
        self.edges[since:] = [edge for edge in recent if edge.target is not target]
        return [edge for edge in recent if edge.target is target]

    def gather(self, target: object, body: Callable[[], object]) -> tuple[Value, ...]:
        """Run `body`, which ends by jumping, and go on where its paths to `target` meet."""

        since, stamp = len(self.edges), self.lattice.clock
        try:
            body()
        except PathEnded:
            pass
        return self.merge(self.take_edges(target, since), stamp)

    def attempt(self, body: Callable[[], Value]) -> Value:
        """The result of `body`, merged over all the answers to the questions that it asks."""

        start, stamp = self.checkpoint(), self.lattice.clock
        questions: list[Expr] = []
        while True:
            attempt, results = _Attempt(start), []
            self._attempts.append(attempt)
            try:
                while True:
                    try:
                        for question in questions:
                            self.decide(question)
                        result = self._run(body)
                        if not attempt.answers:
                            return result
                        results.append(self.edge(None, result))
                    except PathEnded:
                        pass
                    if not attempt.waiting:
                        return self.merge(results, stamp)[0]
                    self.builder.block, attempt.answers = attempt.waiting.pop()
                    self.state, attempt.asked, attempt.observed = start.state, 0, 0
            except _DecideFirst as early:
                self.roll_back(start)
                questions.append(early.args[0])
            finally:
                self._attempts.pop()

    def _run(self, body: Callable[[], Value]) -> Value:

        try:
            return body()
        except Raise as error:
            self.raise_builtin(error.exception, error.message)
        except Unsupported as error:
            self.refuse(str(error), error.operator)

    def decide(self, condition: Operand) -> bool:
        """The truth of a condition on this path. If only the run knows it, the path forks."""
        if (truth := self.known(condition)) is not None:
            return truth
        assert isinstance(condition, Expr)
        attempt = self._attempts[-1]
        self.questions += 1
        if attempt.asked == len(attempt.answers):
            self._check_repeatable(attempt, condition)
            (test,) = self.numbers(condition)
            taken, other = self.new_block(), self.new_block()
            sizes = {"operandSegmentSizes": segments(1, 0, 0)}
            self.builder.op(cf.ConditionalBranchOp, (test,), (), (), [taken, other], **sizes)
            attempt.waiting.append((other, [*attempt.answers, False]))
            attempt.answers.append(True)
            self.builder.block = taken
        truth = attempt.answers[attempt.asked]
        attempt.asked += 1
        self.assume(condition, truth, forked=True)
        return truth

    def _check_repeatable(self, attempt: _Attempt, condition: Expr) -> None:
        """The other answer runs the attempt again from its start, so nothing so far may have had an effect."""
        if len(self.builder.log) == attempt.start.ops:
            return
        recent = set(self.builder.log[attempt.start.ops :])
        # Blocks of the answers that have been followed to their end are not on this path.
        path, block = {self.builder.block}, [self.builder.block]
        while block and (current := block.pop()) is not attempt.start.block:
            earlier = [use.operation.parent for use in current.uses if use.operation.parent not in path]
            path.update(earlier)
            block += earlier
        if not any(op.parent in path and _changes_older_state(op, recent) for op in recent):
            return
        if any(getattr(leaf.data[0], "op", None) in recent for leaf in condition.free):
            raise Unsupported("this operation would have to branch on a value that it computes after a change")
        raise _DecideFirst(condition)

    def needs_constant(self, leaves: frozenset[Expr] | None, worth_iterations: int = MOST_FORCED_ITERATIONS) -> None:
        """A value made of these symbols had better be a constant. If unrolling a loop makes it one, unroll that."""
        sources = {leaf.data[0] for leaf in leaves or ()}
        loops = [loop for loop in self.loops if not sources.isdisjoint(loop.carried)]
        settled = all(any(source in loop.carried for loop in loops) for source in sources)
        if loops and settled and all(0 < loop.could_unroll <= worth_iterations for loop in loops):
            raise UnrollNeeded(loops[0])

    def branch(self, condition: Operand, if_true: Callable[[], Value], if_false: Callable[[], Value]) -> Value:
        """An `if` whose two paths meet again right after it."""
        if (truth := self.known(condition)) is not None:
            return if_true() if truth else if_false()
        return self.attempt(lambda: self.attempt(if_true if self.decide(condition) else if_false))

    def when(self, condition: Operand, action: Callable[[], Value]) -> None:
        self.branch(condition, action, lambda: None)

    def unless(self, condition: Operand, action: Callable[[], Value]) -> None:
        self.branch(condition, lambda: None, action)


def _changes_older_state(op: Operation, recent: set[Operation]) -> bool:
    if (
        isinstance(op, rt.CallOp)
        and op.routine.changes is not Changes.NOTHING
        # This one only tells the runtime of a store that may close a cycle. The program cannot see its effect.
        and op.routine is not Routine.CYCLES_WATCH
    ):
        changed = op.operands[-1:] if op.routine.changes is Changes.TENSORS else op.operands[:1]
        return not changed or not all(_is_new(value, recent) for value in changed)
    return isinstance(op, rt.StoreOp) or (isinstance(op, aten.WriteOp) and not _is_new(op.operands[0], recent))


def _is_new(value: SSAValue, recent: set[Operation]) -> bool:
    return rt.is_allocated(value) and value.owner in recent
