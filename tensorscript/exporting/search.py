"""Finds the variants that a library needs, by playing the examples on a copy of the module.

Playing shows which attributes are state and which values the code needs as constants. Either changes how the calls
before should have been compiled, so the rehearsal starts over until a whole one teaches nothing.
"""

from __future__ import annotations

import contextlib
import io
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from tensorscript.backend.cpu import Cpu
from tensorscript.dialects import rt, to_text
from tensorscript.dialects.errors import CompileError, InternalError
from tensorscript.dialects.interface import (
    Effect,
    Interface,
    interface_of,
)
from tensorscript.dialects.terms import UNDEFINED, Container, Input, Ref, Term, spell, subterms
from tensorscript.exporting.checkpoint import Cell, Checkpoint
from tensorscript.exporting.dynamic_inputs import DynamicHistory
from tensorscript.frontend import library
from tensorscript.frontend.class_types import SOURCE
from tensorscript.frontend.signature import History
from tensorscript.frontend.snapshot import Snapshot
from tensorscript.jit.engine import Engine
from tensorscript.jit.frozen import Frozen, unfrozen_copy
from tensorscript.jit.locks import compiling, state_held
from tensorscript.jit.lowering import lowered
from tensorscript.jit.memory_regions import copies_that_share
from tensorscript.jit.objects import is_module
from tensorscript.jit.seals import Weights
from tensorscript.passes.analysis.functions import host_ops

MOST_VARIANTS = 64
SETTLED_AFTER = 2
"""So many calls in a row must need no new variant."""
MOST_FALLBACK_ROUNDS = 4
MOST_REHEARSALS = 4
"""Code may need as a constant a value that never stops changing, such as a counter."""


@dataclass(frozen=True)
class Example:
    name: str
    """As C calls it."""
    method: str | None
    arguments: tuple[Any, ...]


@dataclass
class LoweredVariant:
    """A variant at the `tensor` stage, and what it was compiled for."""

    name: str
    arguments: dict[str, Term]
    snapshot: Snapshot
    program: ModuleOp
    is_fallback: bool

    @property
    def interface(self) -> Interface:
        return interface_of(self.program)

    def term_of(self, cell: Cell) -> Term:
        return self.snapshot.states.get(cell[0], {}).get(cell[1], UNDEFINED)

    @property
    def conditions(self) -> str:
        """Equal for drafts that take the same calls in the same states."""
        return spell((self.name, *self.arguments.values(), *map(self.term_of, self.interface.reads)))

    @property
    def assumptions(self) -> list[rt.AssumeOp]:
        return host_ops(self.program, rt.AssumeOp)


class _Unfit(CompileError):
    """A program that runs from Python, and that a library cannot hold."""


class _Learnt(Exception):
    """The rehearsal must start over."""


def _as_from_c(value: Any) -> Any:
    """A copy in which tensors are contiguous and nothing is shared."""
    if library.is_tensor(value) and "complex" in str(value.dtype):
        raise TypeError("C cannot pass a complex tensor: let the method take its real and imaginary parts")
    if isinstance(value, np.ndarray):
        return np.array(value, value.dtype.newbyteorder("="), order="C")
    if isinstance(value, library.torch_type("Tensor")):
        return value.detach().new_empty(value.shape).copy_(value.detach())
    if type(value) in (list, tuple):
        return type(value)(map(_as_from_c, value))
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*map(_as_from_c, value))
    if isinstance(value, dict):
        return {key: _as_from_c(item) for key, item in value.items()}
    if value is None or type(value) in (bool, int, float, str) or library.is_tensor(value):
        return value
    raise TypeError(
        f"C cannot pass a {type(value).__name__}: "
        "the arguments of a library are tensors, numbers, strings, None, and tuples, lists and dicts of them"
    )


class VariantSearch:
    def __init__(
        self, original: Engine, examples: Sequence[Example], dynamic_sizes: Mapping[str, Collection[int]], cpu: Cpu
    ) -> None:
        with state_held(original.root, original.state_lock):
            modules = original.root.modules() if is_module(original.root) else ()
            twin = unfrozen_copy(original.root, copies_that_share(modules))
        self.engine = Engine(twin, arrays_are_tensors=original.arrays_are_tensors)
        self.examples, self.dynamic_sizes, self.cpu = examples, dynamic_sizes, cpu
        self.parameters = {example.method: set[str]() for example in examples}
        self.cells: set[Cell] = set()
        """The attributes that a handle holds. All others are constants."""
        self.drafts: list[LoweredVariant] = []
        self._programs: dict[str, ModuleOp] = {}
        self._histories: dict[str | None, DynamicHistory] = {}
        self._traces = 0
        with compiling:
            self.start = self._checkpoint()

    def _checkpoint(self) -> Checkpoint:
        # This translates each method, and so finds every global that is read.
        for example in self.examples:
            self.parameters[example.method].update(self._describe(example, History()))
        return Checkpoint(self.engine)

    def run(self) -> list[LoweredVariant]:
        for _ in range(MOST_REHEARSALS):
            known = self._observed
            with contextlib.redirect_stdout(io.StringIO()):
                while not self._attempt():
                    pass
            if known == self._observed:
                break
        return sorted(self.drafts, key=lambda draft: draft.is_fallback)

    @property
    def _sources(self) -> list[object]:
        """That of a traced module changes when a call takes a new path."""
        return [getattr(self.start.objects[name], "__dict__", {}).get(SOURCE) for name in self.start.states]

    @property
    def _observed(self) -> str:
        return repr([dict(self.engine.entry(method).observed) for method in self.parameters])

    def _attempt(self) -> bool:
        self.engine.frozen = Frozen(Weights(self.start.tensors_beside(self.cells).values()))
        self.engine.forget_code()
        self.drafts = []
        self._histories = {method: self._history(names | self._state) for method, names in self.parameters.items()}
        try:
            for example in self.examples:
                self._play(example)
            self._check_dynamic_sizes()
            # A handle may get the calls in any order and number.
            for first in range(len(self.examples) if self.cells else 0):
                self.start.restore()
                self._explore([*self.examples[first:], *self.examples[:first]])
        except _Learnt:
            return False
        finally:
            # Also after an error, since globals are not copied.
            self.start.restore()
        return True

    @property
    def _state(self) -> set[str]:
        return {f"{instance}.{attribute}" for instance, attribute in self.cells}

    def _history(self, scalars: set[str]) -> DynamicHistory:
        return DynamicHistory(self.dynamic_sizes, self._state, scalars)

    def _check_dynamic_sizes(self) -> None:
        for name in self.dynamic_sizes:
            if not any(name in history.applied for history in self._histories.values()):
                known = ", ".join(sorted(set().union(*self.parameters.values())))
                raise ValueError(f"dynamic_sizes names '{name}', which holds no tensor: the parameters are {known}")

    def _explore(self, examples: Sequence[Example]) -> None:
        before = 0
        while before < len(self.drafts):
            before = len(self.drafts)
            for example in examples:
                settled = 0
                while settled < SETTLED_AFTER and len(self.drafts) < MOST_VARIANTS:
                    count = len(self.drafts)
                    self._play(example, may_fail=True)
                    settled = settled + 1 if count == len(self.drafts) else 0

    def _play(self, example: Example, may_fail: bool = False) -> None:
        entry = self.engine.entry(example.method)
        sources = self._sources
        try:
            entry.history = self._draft_most_open(example)
            entry(*_as_from_c(example.arguments))
        except (_Learnt, _Unfit, InternalError):
            raise
        except Exception:
            if not may_fail:
                raise
        if self._sources != sources:
            self._start_with_new_code()

    def _start_with_new_code(self) -> NoReturn:
        self._traces += 1
        if self._traces > MOST_VARIANTS:
            raise _Unfit("the examples are traced again and again: script the part of the model that looks at values")
        self.start.restore()
        self.start, self.cells = self._checkpoint(), set()
        raise _Learnt

    def _draft_most_open(self, example: Example) -> History:
        history = self._histories[example.method]
        try:
            self._draft(example, history)
        except CompileError as error:
            if isinstance(error, _Unfit | InternalError):
                raise
            # With less known, a branch may survive that cannot be compiled and that this call does not take.
            self._draft(example, history := self._history(set()))
        return history

    def _describe(self, example: Example, history: History) -> dict[str, Term]:
        return self.engine.entry(example.method).describe(_as_from_c(example.arguments), history)

    def _lower(self, example: Example, arguments: dict[str, Term], is_fallback: bool) -> LoweredVariant:
        source = self.engine.program
        # `lowered` leaves a note in its source, so only the body counts.
        text = "\n".join(to_text(op) for op in source.module.body.block.ops)
        if text not in self._programs:
            self._programs[text] = lowered(source.module, self.cpu, "tensor")
        return LoweredVariant(example.name, arguments, source.snapshot, self._programs[text], is_fallback)

    def _draft(self, example: Example, history: History) -> None:
        arguments = self._describe(example, history)
        for known in self.drafts:
            now = replace(known, name=example.name, arguments=arguments, snapshot=self.engine.program.snapshot)
            if not known.is_fallback and now.conditions == known.conditions:
                self._learn_from(now)
                return
        self._learn_from(draft := self._lower(example, arguments, is_fallback=False))
        self.drafts.append(draft)
        self._draft_fallback(example, history, draft)

    def _draft_fallback(self, example: Example, history: History, draft: LoweredVariant) -> None:
        """Code may bet on what is likely, as that sizes are equal. Add some that does not."""
        entry = self.engine.entry(example.method)
        observed = entry.observed
        try:
            for _ in range(MOST_FALLBACK_ROUNDS):
                sites = {op.site.data for op in draft.assumptions}
                bets = sorted(site for site in sites if site.startswith("likely"))
                if not bets:
                    break
                entry.observed = {**entry.observed, **dict.fromkeys(bets, (False,))}
                draft = self._lower(example, self._describe(example, history), is_fallback=True)
        except CompileError:
            pass
        finally:
            entry.observed = observed
        if draft.is_fallback:
            self._learn_from(draft)
            self.drafts.append(draft)

    def _check(self, draft: LoweredVariant) -> None:
        if Effect.CALLS_PYTHON in draft.interface.effects:
            raise _Unfit(f"'{draft.name}' calls a function that is marked `ignore`, and a library has no Python")
        for holder, _ in draft.interface.assigned:
            if holder not in draft.snapshot.states:
                raise _Unfit(f"a library cannot change the shape or `.data` of {holder} in place: assign a new tensor")
        reads = draft.interface.reads
        named = [part.symbol for cell in reads for part in subterms(draft.term_of(cell)) if isinstance(part, Ref)]
        for name in (*named, *(instance for instance, _ in reads)):
            if name in draft.snapshot.states and (obj := draft.snapshot.objects[name]) is not self.start.objects.get(
                name
            ):
                raise _Unfit(
                    f"{name} is given another {type(obj).__name__}, and a library cannot keep a new object from one "
                    "call to the next: assign to the attributes of the old one, or use a tuple, a list or a dict"
                )

    def _learn_from(self, draft: LoweredVariant) -> None:
        self._check(draft)
        cells = self.cells | set(draft.interface.assigned)
        cells.update(
            cell
            for cell in draft.interface.reads
            if any(isinstance(part, Input) and not part.frozen for part in subterms(draft.term_of(cell)))
        )
        changing = {output.holder for output in draft.interface.outputs if output.attribute is None}
        changing.update(
            draft.interface.thawed, draft.interface.written, *(_held(draft.term_of(cell)) for cell in cells)
        )
        for instance, state in draft.snapshot.states.items():
            if instance in self.start.states:
                cells.update((instance, name) for name, term in state.items() if changing & _held(term))
        if cells != self.cells:
            self.cells = cells
            raise _Learnt


def _held(term: Term) -> set[str]:
    return {part.name for part in subterms(term) if isinstance(part, Input | Container)}
