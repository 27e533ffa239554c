"""Finds or makes the variant for a call. docs/runtime.md follows one."""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp

from tensorscript.backend.cpu import selected_cpu
from tensorscript.collector import without_collection
from tensorscript.dialects import deferred, module, rt
from tensorscript.dialects.errors import CompileError, InternalError, NotTraced
from tensorscript.dialects.interface import BackwardForm, Interface, options_of, set_options
from tensorscript.dialects.terms import Builtin, Record, Ref, Term
from tensorscript.frontend import torch_modes
from tensorscript.frontend.class_types import source_of
from tensorscript.frontend.dynamic_sizes import DynamicSizes, MissingDimension, declared_for, parameter_of
from tensorscript.frontend.program import ROOT
from tensorscript.frontend.python.classes import PythonClass
from tensorscript.frontend.python.program import PythonProgram
from tensorscript.frontend.signature import Growth, History, needs_copy
from tensorscript.frontend.trace.traces import TracedClass
from tensorscript.jit import arrays, bridge, causes, eager, torch_calls, warmed
from tensorscript.jit.binding import Constants, WeightsReplaced
from tensorscript.jit.bridge import NO_MATCH
from tensorscript.jit.cached_weights import CachedWeights
from tensorscript.jit.callbacks import CallbackLog
from tensorscript.jit.compile_log import CompileLog, Recompiles
from tensorscript.jit.compiler import SHARED_COMPILER
from tensorscript.jit.derivatives import Owner
from tensorscript.jit.dispatch import Dispatcher
from tensorscript.jit.executables import Executable
from tensorscript.jit.forking import fork_barrier, long_compile
from tensorscript.jit.frozen import frozen_of
from tensorscript.jit.later_state import AnticipatedState
from tensorscript.jit.locks import Locks, StateLock, compiling
from tensorscript.jit.objects import Array, is_module
from tensorscript.jit.services import Deoptimization, RequestHandler, Services
from tensorscript.jit.showing import shown
from tensorscript.jit.variants import Observed, Variant

MOST_COMPILES_IN_VAIN = 16
"""New code does not fit its own call if another thread has meanwhile changed the state."""
MOST_TRACES_IN_A_CALL = 8
"""A new trace covers the call that asked for it, unless the model takes another path in each run."""
MOST_EXACT_VARIANTS = 8
"""From so many variants on, sizes of 0 and 1 get no code of their own: each further such size would double them."""


class Engine:
    """The compiled side of one module, object or function."""

    def __init__(
        self,
        root: object,
        state_lock: StateLock | None = None,
        arrays_are_tensors: bool = False,
        dynamic_sizes: DynamicSizes | None = None,
    ) -> None:
        self.root: Any = root
        self.program, self.compiler = PythonProgram(is_transient=True), SHARED_COMPILER
        self.arrays_are_tensors = arrays_are_tensors
        """Whether NumPy's arrays follow torch's rules, as they do in a module that was loaded without torch."""
        self.dynamic_sizes = dynamic_sizes or declared_for(root)
        self.growth: frozenset[Growth] = frozenset()
        """What tracing has seen calls change in their arguments."""
        self.log = CompileLog()
        self.frozen = frozen_of(root)
        self.state_lock = state_lock or threading.RLock()
        """Held by calls that change state, which therefore happen one after another."""
        self.constants = Constants()
        self.entries: dict[tuple[str | None, tuple[str, ...]], Entry] = {}
        self.on_request: dict[int, RequestHandler] = {}
        """How to answer what compiled code asks of Python, beyond what `Services` does by itself."""
        if self.frozen is not None:
            self.frozen.engines.add(self)

    def entry(self, method: str | None, keywords: tuple[str, ...] = ()) -> Entry:
        """The calls of a method, or of the root itself, that give these keyword arguments."""
        if (method, keywords) not in self.entries:
            eager.hidden_from_dynamo(self._add_entry)(method, keywords)
        return self.entries[method, keywords]

    def _add_entry(self, method: str | None, keywords: tuple[str, ...]) -> None:
        with compiling:
            self.entries.setdefault((method, keywords), Entry(self, method, keywords))

    def forget_code(self) -> None:
        self.constants = Constants()
        for entry in self.entries.values():
            if entry.variants():
                entry.recompiles.pending = causes.FROZEN_CHANGED
            entry.drop_all()

    def renew_program(self) -> None:
        if self.program.is_outdated:
            self.program = PythonProgram(is_transient=True)

    def review_frozen(self) -> bool:
        """Take in what Python has done to a frozen module; tell whether its guard had ceased to hold."""
        with fork_barrier:
            return self.frozen is not None and self.frozen.review(self.root)

    def is_frozen(self, tensor: object) -> bool:
        return self.frozen is not None and self.frozen.weights.is_constant(tensor)

    def graph(self) -> ModuleOp:
        """The `module` stage, without a call."""
        with compiling, without_collection():
            self.renew_program()
            describe = History().describer(lambda _: self.arrays_are_tensors, self.is_frozen)
            self.program.take_snapshot(describe, **{ROOT: self.root})
            return self.program.module.clone()

    def learn_changes(self, interface: Interface) -> bool:
        """If code changes what a frozen module took for granted, stop doing that; tell whether to compile again."""
        if self.frozen is None:
            return False
        objects = self.program.snapshot.objects
        assigned = ((objects[holder], name) for holder, name in interface.assigned)
        self.frozen.mark_volatile((id(holder), name) for holder, name in assigned if is_module(holder))
        replaced = [holder for holder, _ in interface.assigned if self.is_frozen(objects.get(holder))]
        has_thawed = self.frozen.weights.thaw(*map(objects.get, (*interface.thawed, *interface.written, *replaced)))
        if has_thawed:
            self.frozen.forget_code()
        return has_thawed


class _Parameter(NamedTuple):
    name: str
    is_torch_tensor: bool
    """Whether it is declared to be one."""


def _start_taping(reference: weakref.ref[Entry]) -> None:
    """torch's graph holds this. Python cannot collect a cycle through that, as from a state that has a history."""
    if (entry := reference()) is not None:
        entry.start_taping()


class Entry(Dispatcher):
    """The calls of one method with one set of keywords. It compiles a variant whenever none fits."""

    def __init__(self, engine: Engine, method: str | None, keywords: tuple[str, ...]) -> None:
        super().__init__()
        self.engine, self.method, self.keywords = engine, method, keywords
        self.history = History()
        """The sizes and numbers of earlier calls. Those that have changed are compiled as unknown."""
        self.observed: Observed = {}
        self.compiles = 0
        self.recompiles = Recompiles(self._title())
        self.new_recipes: list[warmed.Recipe] | None = None
        """If this is a list, no warmed program is used, and the recipe of each new one is added."""
        self._is_differentiated = False
        self.cached_weights = CachedWeights()

    def _title(self) -> str:
        root = self.engine.root
        if self.method is None:
            return str(getattr(root, "__name__", type(root).__name__))
        return f"{type(root).__name__}.{'forward' if self.method == '__call__' and is_module(root) else self.method}"

    def __call__(self, /, *arguments: object, **keywords: object) -> Any:
        if keywords:
            return self.engine.entry(self.method, tuple(keywords))(*arguments, *keywords.values())
        try:
            result = self.run_pure(*arguments)
        except Deoptimization:
            result = NO_MATCH
        return self.call_slowly(arguments) if result is NO_MATCH else result

    def call_slowly(self, arguments: Sequence[object], unaliased: Sequence[Array] = ()) -> object:
        """Run, compile and run again, until a variant gets to the end."""
        if any(map(needs_copy, arguments)):
            with arrays.as_copies(arguments) as copied:
                return self.call_slowly(copied.arguments, copied.unaliased)
        compiles_in_vain, traces, renewals, log = 0, 0, 0, CallbackLog(arguments)
        while True:
            compiles = self.compiles
            try:
                with log.next_run():
                    result = self.run(arguments, log, unaliased)
            except Deoptimization as deoptimization:
                if deoptimization.site == rt.UNTRACED:
                    traces += 1
                    with self._effects_kept_on_error(arguments):
                        self._trace_again(deoptimization, traces)
                elif deoptimization.site == rt.STALE_WEIGHTS:
                    renewals += 1
                    self._renew_constants(deoptimization.services, arguments, renewals)
                else:
                    self._observe(deoptimization)
                compiles_in_vain = 0
                continue
            if result is not NO_MATCH:
                return result
            if (original := eager.stand_in(self.engine.root, self.method, arguments)) is not None:
                return self._call_with(original, arguments)
            if compiles_in_vain > MOST_COMPILES_IN_VAIN:
                raise CompileError("an argument or attribute cannot be passed to compiled code")
            try:
                with long_compile():
                    # Another thread's compile, or the review, may have made a variant fit.
                    if compiles == self.compiles and not self.engine.review_frozen():
                        self._install(eager.hidden_from_dynamo(self._compile)(arguments))
                        compiles_in_vain += 1
            except WeightsReplaced:
                compiles_in_vain += 1
            except NotTraced as failed_guard:
                traces += 1
                with self._effects_kept_on_error(arguments):
                    self._trace_call(arguments, failed_guard.reason, traces)
            self.recompiles.warn_of_storm()
            torch_calls.announce(name for variant in self.variants() for name in variant.interface.in_torch)

    def _as_given(self, arguments: Sequence[object]) -> tuple[Sequence[object], dict[str, object]]:
        """Those that came by position, and those that came by keyword."""
        split = len(arguments) - len(self.keywords)
        return arguments[:split], dict(zip(self.keywords, arguments[split:]))

    def _call_with(self, function: Callable[..., object], arguments: Sequence[object]) -> object:
        positional, keywords = self._as_given(arguments)
        return function(*positional, **keywords)

    @contextmanager
    def _effects_kept_on_error(self, arguments: Sequence[object]) -> Iterator[None]:
        """Tracing undoes all that it did. So if the user's code raises there, it runs once more, for real."""
        try:
            yield
        except Exception as error:
            is_users = not isinstance(error, CompileError) and not error.__suppress_context__
            if is_users and (original := eager.source_function(self.engine.root, self.method)) is not None:
                self._call_with(original, arguments)
            raise

    def _renew_constants(self, services: Services, arguments: Sequence[object], attempt: int) -> None:
        # Another thread may have replaced a weight, and then the guards fail when the call runs again.
        with compiling, suppress(WeightsReplaced, LookupError, AttributeError):
            for variant in (each for each in self.variants() if each.services is services):
                start, changed = time.perf_counter(), variant.renew_constants(arguments)
                self.take_new_plan(variant)
                if changed and self.cached_weights.gives_up(changed, start, time.perf_counter(), attempt):
                    self.recompiles.pending = causes.WEIGHTS_CHANGE
                    self.drop(variant)

    def _observe(self, deoptimization: Deoptimization) -> None:
        """Record the value that was met, and drop the variant that did not expect it."""
        site, found = deoptimization.site, deoptimization.found
        with compiling:
            variant = next((each for each in self.variants() if each.services is deoptimization.services), None)
            self.recompiles.pending = causes.met_value(site, found, None if variant is None else variant.interface)
            if variant is not None:
                # A warmed program knows values that this process has not met.
                self.observed = {**variant.observed, **self.observed}
            seen = self.observed.get(site, ())
            if all(repr(value) != repr(found) for value in seen):
                self.observed = {**self.observed, site: (*seen, found)}
            elif variant is not None and variant.observed == self.observed:
                raise InternalError(f"internal error in tensorscript: {found!r} is not taken where it was observed")
            for each in self.variants():
                if variant is not None and each.executable is variant.executable:
                    self.drop(each)

    def _trace_again(self, deoptimization: Deoptimization, attempt: int) -> None:
        """Have a traced module cover the call that it did not. A loaded one cannot."""
        reason, (traced, method, values) = deoptimization.found
        can_trace = attempt <= MOST_TRACES_IN_A_CALL and hasattr(traced, "_tensorscript_trace_again")
        if not can_trace or not traced._tensorscript_trace_again(method, values, reason):
            raise RuntimeError(reason) from None
        self.recompiles.pending = causes.Cause("", " ".join(reason.split()))
        for variant in self.variants():
            if variant.services is deoptimization.services:
                self.drop(variant)

    def _trace_call(self, arguments: Sequence[object], reason: str, attempt: int) -> None:
        """The same for the root, and a call that has needed no code to show that it is not covered."""
        if attempt > MOST_TRACES_IN_A_CALL:
            raise RuntimeError(reason) from None
        method = "forward" if self.method == "__call__" else self.method
        self.engine.root._tensorscript_trace_call(method, *self._as_given(arguments), reason)
        self.recompiles.pending = causes.Cause("", " ".join(reason.split()))

    def _install(self, variants: Sequence[Variant]) -> None:
        """These have one program."""
        engine = self.engine
        locks = Locks(engine.state_lock, filter(is_module, engine.program.snapshot.objects.values()))
        with fork_barrier:
            for variant in variants:
                variant.services.on_request.update(engine.on_request)
                self.add(variant, locks, None if engine.frozen is None else engine.frozen.live_calls)
            self.compiles += 1

    def _callee(self, root: Term) -> module.FunctionLikeOp | None:
        """The function or method whose parameters name the arguments."""
        symbols = module.symbol_table(self.engine.program.module)
        found = symbols.get(root.symbol) if isinstance(root, Ref) else None
        if isinstance(found, module.InstanceOp):
            cls = symbols[found.cls.data.symbol]
            assert isinstance(cls, module.ClassOp)
            return cls.method("forward" if self.method == "__call__" and cls.is_module else str(self.method))
        return found if isinstance(found, module.FunctionLikeOp) else None

    def _parameters(self, root: Term, count: int) -> list[_Parameter]:
        """One for each argument. What falls to `*args` is named by its position."""
        callee, names = self._callee(root), [f"argument{position}" for position in range(count - len(self.keywords))]
        if callee is None:
            return [_Parameter(name, False) for name in (*names, *self.keywords)]
        if (number := deferred.stub_number(callee)) is not None:
            self.engine.program.fill(number)
        declared = callee.parameter_names[1:] if isinstance(callee, module.MethodOp) else callee.parameter_names
        for position, name in enumerate(declared[: len(names)]):
            if name.startswith("*"):
                break
            names[position] = name
        torch_names = self.engine.program.torch_parameters.get(callee.body, ())
        return [_Parameter(name, name in torch_names) for name in (*names, *self.keywords)]

    def describe(
        self, arguments: Sequence[object], history: History, observed: Observed | None = None
    ) -> dict[str, Term]:
        """Make the program hold this call, and give the terms of its arguments by name."""
        torch_modes.require_default_settings()
        engine = self.engine
        engine.renew_program()
        engine.review_frozen()
        history.declare(engine.dynamic_sizes)
        history.growth |= engine.growth
        program, torch_names = engine.program, set[str]()

        def follows_torch(name: str) -> bool:
            return engine.arrays_are_tensors or parameter_of(name) in torch_names

        root = program.take_snapshot(history.describer(follows_torch, engine.is_frozen), **{ROOT: engine.root})[ROOT]
        if self.method is not None and isinstance(root, Ref):
            program.by_symbol[program.snapshot.classes[root.symbol].symbol].need(self.method)
            program.extend_snapshot()
        parameters = self._parameters(root, len(arguments))
        torch_names.update(each.name for each in parameters if each.is_torch_tensor or is_module(engine.root))
        named = program.extend_snapshot(**{each.name: value for each, value in zip(parameters, arguments)})
        terms, split = tuple(named.values()), len(named) - len(self.keywords)
        callee = root if self.method is None else Record(Builtin("method"), (root, self.method))
        met = tuple((self.observed if observed is None else observed).items())
        program.set_entry(callee, terms[:split], tuple(zip(self.keywords, terms[split:])), met)
        return named

    def has_gradient_sources(self) -> bool:
        """Whether any input of the call that was last described requires grad."""
        return any(term.requires_grad for term in self.engine.program.snapshot.inputs().values())

    def _backward_form(self) -> BackwardForm:
        """A module in eval mode is seldom differentiated, so it pays nothing for that until it is."""
        is_training = not is_module(self.engine.root) or getattr(self.engine.root, "training", False)
        is_taped = self._is_differentiated or (is_training and self.has_gradient_sources())
        return BackwardForm.TAPED if is_taped else BackwardForm.REPLAYED

    def start_taping(self) -> None:
        self._is_differentiated = True
        for variant in self.variants():
            if variant.interface.backward is BackwardForm.REPLAYED:
                self.recompiles.pending = causes.DIFFERENTIATED
                self.drop(variant)

    def _executable_for(self, named: dict[str, Term], start: float) -> Executable:
        """For the call that was last described."""
        engine, source = self.engine, self.engine.program.module
        can_trace = isinstance(source_of(engine.root), TracedClass)
        options = replace(options_of(source), backward=self._backward_form(), anticipates=True, can_trace=can_trace)
        options = replace(options, choices=options.choices or (engine.frozen.choices if engine.frozen else ()))
        set_options(source, replace(options, weights=self.cached_weights.among(engine.program.snapshot)))
        executable = engine.compiler.executable_for(source, selected_cpu())
        title = f"{self.recompiles.title}({', '.join(f'{name}: {shown(term)}' for name, term in named.items())})"
        reasons = self.recompiles.reasons(named, engine.program.snapshot, executable.interface)
        engine.log.add(title, reasons, executable, start)
        return executable

    def _compile_with(self, arguments: Sequence[object], history: History, observed: Observed) -> list[Variant]:
        engine = self.engine
        while True:
            start = time.perf_counter()
            named = self.describe(arguments, history, observed)
            executable = self._executable_for(named, start)
            if self.new_recipes is not None:
                fingerprint = warmed.fingerprint_of(named, engine.program.snapshot)
                self.new_recipes.append(warmed.Recipe(history.copy(), observed, fingerprint))
            with fork_barrier:
                if not engine.learn_changes(executable.interface):
                    break
            self.recompiles.pending = causes.STATE_FOUND
        program, terms, interface = engine.program, tuple(named.values()), executable.interface
        owner = Owner(engine.log, self.recompiles.title, partial(_start_taping, weakref.ref(self)))
        bind = partial(Variant, executable, program, terms, arguments, engine.frozen, engine.constants, observed, owner)
        if not interface.anticipated:
            return [bind()]
        return [bind(AnticipatedState(program, interface, is_first)) for is_first in (False, True)]

    def _warmed_recipe(self, arguments: Sequence[object]) -> warmed.Recipe | None:
        key = warmed.index_key(self.engine.root, self.method, self.keywords)
        for recipe in () if key is None or self.new_recipes is not None else warmed.read_recipes(key):
            # A call of another rank lacks a dimension that the recipe leaves open.
            with suppress(MissingDimension):
                if recipe.covers(self.observed):
                    named = self.describe(arguments, recipe.history.copy(), recipe.observed)
                    if warmed.fingerprint_of(named, self.engine.program.snapshot) == recipe.fingerprint:
                        return recipe
        return None

    def _advise_tracing(self, error: CompileError) -> None:
        """Tracing is a way round Python that cannot be compiled, but not round a mistake or a missing operator."""
        root = self.engine.root
        if is_module(root) and type(source_of(root)) is PythonClass and type(error) is CompileError and error.chain:
            error.args = (f"{error}\nA model that cannot be scripted may be traced: use tensorscript.trace.",)

    def _compile(self, arguments: Sequence[object]) -> list[Variant]:
        bridge.connect()
        if (recipe := self._warmed_recipe(arguments)) is not None:
            return self._compile_with(arguments, recipe.history, recipe.observed)
        history = self.history.copy()
        history.singles_out_ones &= len(self.variants()) < MOST_EXACT_VARIANTS
        try:
            variants = self._compile_with(arguments, history, self.observed)
        except CompileError as error:
            if isinstance(error, InternalError | NotTraced) or not self.compiles:
                self._advise_tracing(error)
                raise
            # With less known, a branch may survive that cannot be compiled and that this call does not take.
            return self._compile_with(arguments, History(), self.observed)
        self.history = history
        return variants
