"""Finds the variants that a library needs, by calling the examples on a copy of the module.

The calls show which attributes are state and which values the code needs as constants. Either changes how the calls
before should have been compiled, so the search starts over until a whole one finds nothing new.

Take a module that starts with `self.hidden = None`, and assigns a tensor to it in `forward`. The first call shows that
`hidden` is state, so the search starts over. Now the first call gives a variant for None, and the second one for a
tensor. Further calls need no other, and the library gets these two.
"""

from __future__ import annotations

import contextlib
import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from tensorscript.backend.cpu import Cpu
from tensorscript.dialects import rt, to_text
from tensorscript.dialects.errors import CompileError, InternalError
from tensorscript.dialects.interface import (
    BackwardForm,
    Interface,
    Member,
    interface_of,
    options_of,
    set_options,
)
from tensorscript.dialects.target import set_target, target_of
from tensorscript.dialects.terms import UNDEFINED, Container, Input, Ref, Term, spell, subterms
from tensorscript.dialects.torch_version import loaded_torch
from tensorscript.exporting.checkpoint import Checkpoint
from tensorscript.exporting.dynamic_inputs import DynamicHistory
from tensorscript.frontend import library
from tensorscript.frontend.class_types import SOURCE
from tensorscript.frontend.dynamic_sizes import DynamicSizes, holds_no_tensor
from tensorscript.frontend.signature import History
from tensorscript.frontend.snapshot import Snapshot
from tensorscript.jit.engine import Engine
from tensorscript.jit.frozen import Frozen, unfrozen_copy
from tensorscript.jit.locks import compiling, state_held
from tensorscript.jit.lowering import Lowering
from tensorscript.jit.memory_regions import copies_that_share
from tensorscript.jit.objects import is_torch_tensor, leaves, modules_in
from tensorscript.jit.seals import Weights
from tensorscript.passes.analysis.functions import host_ops
from tensorscript.passes.specialize.slots import NEW_LEAVES

MOST_VARIANTS = 64
SETTLED_AFTER = 2
"""So many calls in a row must need no new variant."""
MOST_FALLBACK_ROUNDS = 4
"""Code without one speculation may reach another."""
MOST_SEARCHES = 4
"""Code may need as a constant a value that never stops changing, such as a counter."""


@dataclass(frozen=True)
class Example:
    name: str
    """As C calls it."""
    method: str | None
    arguments: tuple[object, ...]


@dataclass
class LoweredVariant:
    """A variant at the `tensor` stage, and what it was compiled for."""

    name: str
    arguments: dict[str, Term]
    snapshot: Snapshot
    program: ModuleOp
    is_fallback: bool
    operators: ModuleOp
    """The program at the `aten` stage, which is the same for every CPU."""

    def lowered_for(self, cpu: Cpu) -> LoweredVariant:
        """With a program that the caller may use up."""
        if cpu.target == target_of(self.program):
            return replace(self, program=self.program.clone())
        set_target(program := self.operators.clone(), cpu.target)
        Lowering().advance(program, "aten", "tensor")
        return replace(self, program=program)

    @property
    def interface(self) -> Interface:
        """A library's tensors have no `grad`, so nothing is delivered to one that an argument or a result has."""
        found = interface_of(self.program)
        given = {part.name for part in subterms(tuple(self.arguments.values())) if isinstance(part, Input)}
        dropped = {(NEW_LEAVES, None), *((name, "grad") for name in given)}
        return replace(found, outputs=tuple(out for out in found.outputs if (out.holder, out.attribute) not in dropped))

    def term_of(self, cell: Member) -> Term:
        return self.snapshot.states.get(cell.holder, {}).get(cell.name, UNDEFINED)

    @property
    def conditions(self) -> str:
        """Equal for variants that take the same calls in the same states."""
        return spell((self.name, *self.arguments.values(), *map(self.term_of, self.interface.reads)))

    @property
    def assumptions(self) -> list[rt.AssumeOp]:
        return host_ops(self.program, rt.AssumeOp)


class _NotExportable(CompileError):
    """A program that runs from Python, and that a library cannot hold."""


class _StartOver(Exception):
    """Something was found that earlier variants do not allow for."""


@contextlib.contextmanager
def _as_called_from_c() -> Iterator[None]:
    """C has no grad mode. A call starts with grad enabled, which costs nothing unless the program makes use of it."""
    if (torch := loaded_torch()) is None:
        yield
    else:
        with torch.inference_mode(False), torch.enable_grad():
            yield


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


class _SearchEngine(Engine):
    """It lets the search look at each new program before that runs."""

    after_compile: Callable[[], None]

    def learn_changes(self, interface: Interface) -> bool:
        self.after_compile()
        return super().learn_changes(interface)


class VariantSearch:
    @_as_called_from_c()
    def __init__(self, original: Engine, examples: Sequence[Example], dynamic_sizes: DynamicSizes, cpu: Cpu) -> None:
        with state_held(original.root, original.state_lock):
            twin = unfrozen_copy(original.root, copies_that_share(modules_in(original.root)))
        self.engine = _SearchEngine(twin, None, original.arrays_are_tensors, original.dynamic_sizes)
        self.engine.after_compile = self._take_in_filled_stubs
        self.examples, self.dynamic_sizes, self.cpu = examples, dynamic_sizes, cpu
        self.parameters = {example.method: set[str]() for example in examples}
        self.cells: set[Member] = set()
        """The attributes that a handle holds. All others are constants."""
        self.variants: list[LoweredVariant] = []
        self._programs: dict[str, tuple[ModuleOp, ModuleOp]] = {}
        self._histories: dict[str | None, DynamicHistory] = {}
        self._traces = 0
        with compiling:
            self.start = self._checkpoint()

    def _checkpoint(self) -> Checkpoint:
        # This translates each method, and so finds every global that is read, except by stubs.
        for example in self.examples:
            self.parameters[example.method].update(self._describe(example, History()))
        self._filled = len(self.engine.program.filled)
        return Checkpoint(self.engine)

    def _take_in_filled_stubs(self) -> None:
        """A function that was translated on demand may use globals which the checkpoint lacks."""
        if len(self.engine.program.filled) > self._filled:
            self._start_with_new_code()

    @_as_called_from_c()
    def run(self) -> list[LoweredVariant]:
        for _ in range(MOST_SEARCHES):
            known = self._observed
            with contextlib.redirect_stdout(io.StringIO()):
                while not self._attempt():
                    pass
            if known == self._observed:
                break
        return sorted(self.variants, key=lambda variant: variant.is_fallback)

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
        self.variants = []
        self._histories = {method: self._history(names | self._state) for method, names in self.parameters.items()}
        try:
            for example in self.examples:
                self._call(example)
            self._check_dynamic_sizes()
            # A handle may get the calls in any order and number.
            if self.cells:
                for first in range(len(self.examples)):
                    self.start.restore()
                    self._explore([*self.examples[first:], *self.examples[:first]])
        except _StartOver:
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
                raise holds_no_tensor(name, set().union(*self.parameters.values()))

    def _explore(self, examples: Sequence[Example]) -> None:
        before = 0
        while before < len(self.variants):
            before = len(self.variants)
            for example in examples:
                settled = 0
                while settled < SETTLED_AFTER and len(self.variants) < MOST_VARIANTS:
                    count = len(self.variants)
                    self._call(example, may_fail=True)
                    settled = settled + 1 if count == len(self.variants) else 0

    @_as_called_from_c()
    def _call(self, example: Example, may_fail: bool = False) -> None:
        entry = self.engine.entry(example.method)
        sources = self._sources
        try:
            entry.history = self._add_most_general(example)
            entry(*_as_from_c(example.arguments))
        except (_StartOver, _NotExportable, InternalError):
            raise
        except Exception as error:
            if not may_fail:
                if any(is_torch_tensor(leaf) and leaf.requires_grad for leaf in leaves(example.arguments)):
                    error.add_note("No argument from C requires grad: call `requires_grad_()` on it inside the model.")
                raise
        if self._sources != sources:
            self._start_with_new_code()

    def _start_with_new_code(self) -> NoReturn:
        self._traces += 1
        if self._traces > MOST_VARIANTS:
            raise _NotExportable(
                "the examples are traced again and again: script the part of the model that looks at values"
            )
        self.start.restore()
        self.start, self.cells = self._checkpoint(), set()
        raise _StartOver

    def _add_most_general(self, example: Example) -> History:
        history = self._histories[example.method]
        try:
            self._add_variant(example, history)
        except CompileError as error:
            if isinstance(error, _NotExportable | InternalError):
                raise
            # With less known, a branch may survive that cannot be compiled and that this call does not take.
            self._add_variant(example, history := self._history(set()))
        return history

    def _describe(self, example: Example, history: History) -> dict[str, Term]:
        return self.engine.entry(example.method).describe(_as_from_c(example.arguments), history)

    def _lower(self, example: Example, arguments: dict[str, Term], is_fallback: bool) -> LoweredVariant:
        source = self.engine.program
        # Lowering sets attributes on its source, so only the body counts.
        text = "\n".join(to_text(op) for op in source.module.body.block.ops)
        if text not in self._programs:
            # A call of the search has asked for a backward, which only torch's autograd could run.
            options = replace(options_of(source.module), backward=BackwardForm.NONE, anticipates=False, weights=())
            set_options(source.module, options)
            lowering = Lowering()
            operators = lowering.from_source(source.module, self.cpu, "aten")
            with lowering.reporting_faults(source.module):
                lowering.advance(program := operators.clone(), "aten", "tensor")
            self._programs[text] = program, operators
            self._take_in_filled_stubs()
        program, operators = self._programs[text]
        return LoweredVariant(example.name, arguments, source.snapshot, program, is_fallback, operators)

    def _add_variant(self, example: Example, history: History) -> None:
        arguments = self._describe(example, history)
        for known in self.variants:
            now = replace(known, name=example.name, arguments=arguments, snapshot=self.engine.program.snapshot)
            if not known.is_fallback and now.conditions == known.conditions:
                self._learn_from(now)
                return
        self._learn_from(variant := self._lower(example, arguments, is_fallback=False))
        self.variants.append(variant)
        self._add_fallback(example, history, variant)

    def _add_fallback(self, example: Example, history: History, variant: LoweredVariant) -> None:
        """Code may speculate on what is likely, such as that sizes are equal. Add a variant that does not."""
        entry = self.engine.entry(example.method)
        observed = entry.observed
        try:
            for _ in range(MOST_FALLBACK_ROUNDS):
                sites = {op.site.data for op in variant.assumptions}
                speculations = sorted(site for site in sites if site.startswith("likely"))
                if not speculations:
                    break
                entry.observed = {**entry.observed, **dict.fromkeys(speculations, (False,))}
                variant = self._lower(example, self._describe(example, history), is_fallback=True)
        except CompileError:
            pass
        finally:
            entry.observed = observed
        if variant.is_fallback:
            self._learn_from(variant)
            self.variants.append(variant)

    def _check(self, variant: LoweredVariant) -> None:
        if in_torch := variant.interface.in_torch:
            raise _NotExportable(f"'{variant.name}' leaves {', '.join(in_torch)} to torch, and a library has no torch")
        if variant.interface.calls_ignored:
            raise _NotExportable(
                f"'{variant.name}' calls a function that is marked `ignore`, and a library has no Python"
            )
        for holder, name in variant.interface.assigned:
            if holder not in variant.snapshot.states and name == "grad":
                raise _NotExportable(f"a library cannot keep the `grad` of {holder}: use torch.autograd.grad")
            if holder not in variant.snapshot.states:
                raise _NotExportable(
                    f"a library cannot change the shape or `.data` of {holder} in place: assign a new tensor"
                )
        reads = variant.interface.reads
        named = [part.symbol for cell in reads for part in subterms(variant.term_of(cell)) if isinstance(part, Ref)]
        for name in (*named, *(instance for instance, _ in reads)):
            obj = variant.snapshot.objects.get(name)
            if name in variant.snapshot.states and obj is not self.start.objects.get(name):
                raise _NotExportable(
                    f"{name} is given another {type(obj).__name__}, and a library cannot keep a new object from one "
                    "call to the next: assign to the attributes of the old one, or use a tuple, a list or a dict"
                )

    def _learn_from(self, variant: LoweredVariant) -> None:
        self._check(variant)
        cells = self.cells | set(variant.interface.assigned)
        cells.update(
            cell
            for cell in variant.interface.reads
            if any(isinstance(part, Input) and not part.frozen for part in subterms(variant.term_of(cell)))
        )
        changing = {output.holder for output in variant.interface.outputs if output.attribute is None}
        changing.update(variant.interface.thawed, variant.interface.written)
        changing.update(name for cell in cells for name in _held(variant.term_of(cell)))
        for instance, state in variant.snapshot.states.items():
            if instance in self.start.states:
                cells.update(Member(instance, name) for name, term in state.items() if changing & _held(term))
        if cells != self.cells:
            self.cells = cells
            raise _StartOver


def _held(term: Term) -> set[str]:
    return {part.name for part in subterms(term) if isinstance(part, Input | Container)}
