"""Finds or makes the variant for a call."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from tensorscript.backend.cpu import selected_cpu
from tensorscript.dialects import module, rt
from tensorscript.dialects.errors import CompileError, InternalError
from tensorscript.dialects.interface import (
    Effect,
)
from tensorscript.dialects.terms import Builtin, Record, Ref, Term
from tensorscript.frontend import library
from tensorscript.frontend.program import ROOT
from tensorscript.frontend.python.program import PythonProgram
from tensorscript.frontend.signature import History, needs_copy
from tensorscript.jit import arrays, bridge, callbacks
from tensorscript.jit.bridge import NO_MATCH
from tensorscript.jit.compiler import Executable, executable_for
from tensorscript.jit.frozen import FROZEN, Frozen
from tensorscript.jit.garbage import without_collection
from tensorscript.jit.locks import Locks, compiling
from tensorscript.jit.objects import is_module
from tensorscript.jit.services import Deoptimization
from tensorscript.jit.variants import Constants, Variant

MOST_VARIANTS = 64
MOST_COMPILES_IN_VAIN = 16
"""New code does not fit its own call if another thread has meanwhile changed the state."""
MOST_TRACES_IN_A_CALL = 8


class Engine:
    """The compiled side of one module, object or function."""

    def __init__(self, root: Any, state_lock: Any = None, arrays_are_tensors: bool = False) -> None:
        self.arrays_are_tensors = arrays_are_tensors
        self.root, self.program = root, PythonProgram()
        self.frozen: Frozen | None = getattr(root, "__dict__", {}).get(FROZEN)
        self.state_lock = state_lock or threading.RLock()
        """Held by calls that change state, which therefore happen one after another."""
        self.constants = Constants()
        self.entries: dict[tuple[str | None, tuple[str, ...]], Entry] = {}
        self.on_request: dict[int, Callable[[Any], Any]] = {}
        """How to answer what compiled code asks of Python, beyond what every helper does."""
        if self.frozen is not None:
            self.frozen.users.add(self)

    def entry(self, method: str | None, keywords: tuple[str, ...] = ()) -> Entry:
        """The calls of a method, or of the root itself, that give these keyword arguments."""
        if (method, keywords) not in self.entries:
            with compiling:
                self.entries.setdefault((method, keywords), Entry(self, method, keywords))
        return self.entries[method, keywords]

    def forget_code(self) -> None:
        self.constants = Constants()
        for entry in self.entries.values():
            entry.pure.clear()
            entry.impure.clear()

    def renew_program(self) -> None:
        if self.program.is_outdated:
            self.program = PythonProgram()

    def review_weights(self) -> bool:
        """Take in what Python has done to frozen weights; tell whether their guard had ceased to hold."""
        return self.frozen is not None and self.frozen.review()

    def is_frozen(self, tensor: Any) -> bool:
        return self.frozen is not None and self.frozen.weights.is_constant(tensor)

    def graph(self) -> ModuleOp:
        """The `module` stage, without a call."""
        with compiling, without_collection():
            self.renew_program()
            self.program.take_snapshot(
                History().describer(lambda _: self.arrays_are_tensors, self.is_frozen), **{ROOT: self.root}
            )
            return self.program.module.clone()

    def learn_changes(self, executable: Executable) -> bool:
        """If code changes what a frozen module took for granted, stop doing that; tell whether to compile again."""
        if self.frozen is None:
            return False
        objects, frozen = self.program.snapshot.objects, self.frozen
        members = executable.interface.assigned
        assigned = {(id(objects[holder]), name) for holder, name in members}
        replaced = [holder for holder, _ in members if self.is_frozen(objects.get(holder))]
        changed = (*executable.interface.thawed, *executable.interface.written, *replaced)
        thawed = frozen.weights.thaw(*map(objects.get, changed))
        if thawed or not assigned <= frozen.volatile:
            frozen.volatile |= assigned
            frozen.forget_code()
        return thawed


@contextmanager
def _undone_on_miss(tensors: Sequence[Any]) -> Iterator[None]:
    views = [tensor if isinstance(tensor, np.ndarray) else tensor.detach() for tensor in tensors]
    copies = [view.copy() if isinstance(view, np.ndarray) else view.clone() for view in views]
    try:
        yield
    except Deoptimization:
        for view, saved in zip(views, copies):
            view[...] = saved
        raise


class Entry:
    def __init__(self, engine: Engine, method: str | None, keywords: tuple[str, ...]) -> None:
        self.engine, self.method, self.keywords = engine, method, keywords
        self.pure: list[tuple[Any, ...]] = []
        self.impure: list[tuple[Variant, Callable[..., Any]]] = []
        self.run_pure = bridge.dispatcher(self.pure)
        self.history = History()
        self.observed: dict[str, tuple[Any, ...]] = {}
        self.compiles = 0

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if keywords:
            return self.engine.entry(self.method, tuple(keywords))(*arguments, *keywords.values())
        try:
            result = self.run_pure(*arguments)
        except Deoptimization:
            result = NO_MATCH
        return self.call_slowly(arguments) if result is NO_MATCH else result

    def call_slowly(self, arguments: Sequence[Any], parted: Sequence[Any] = ()) -> Any:
        if any(map(needs_copy, arguments)):
            with arrays.as_copies(arguments) as copied:
                return self.call_slowly(*copied)
        in_vain, traces, conversation = 0, 0, callbacks.Conversation(arguments)
        while True:
            compiles = self.compiles
            try:
                with conversation.next_run():
                    result = self._run(arguments, conversation, parted)
            except Deoptimization as miss:
                if miss.site != rt.UNTRACED:
                    self._learn(miss)
                elif (traces := traces + 1) > MOST_TRACES_IN_A_CALL or not self._trace_again(*miss.found):
                    raise RuntimeError(miss.found[0]) from None
                in_vain = 0
                continue
            if result is not NO_MATCH:
                return result
            if in_vain > MOST_COMPILES_IN_VAIN:
                raise CompileError("an argument or attribute cannot be passed to compiled code")
            with compiling, without_collection():
                if compiles == self.compiles and not self.engine.review_weights():
                    in_vain += 1
                    self._add(self._compile(arguments))

    def _run(self, arguments: Sequence[Any], conversation: callbacks.Conversation, parted: Sequence[Any]) -> Any:
        result = self.run_pure(*arguments)
        for variant, run in list(self.impure) if result is NO_MATCH else ():
            calls_python = callbacks.are_needed(variant)
            with variant.locks.held(), conversation.running(variant) if calls_python else nullcontext():
                written = variant.written(arguments)
                arrays.check_writable(written, parted)
                if written and Effect.DEOPTIMIZES in variant.executable.interface.effects:
                    with _undone_on_miss(list(written.values())):
                        result = run(*arguments)
                else:
                    result = run(*arguments)
            if result is not NO_MATCH:
                arrays.note_written(written.values())
                if (mode := variant.executable.interface.final_grad_mode) is not None and "torch" in sys.modules:
                    sys.modules["torch"].set_grad_enabled(mode)
                break
        return result

    def _learn(self, miss: Deoptimization) -> None:
        """Note the value that was met, and drop the variant that did not expect it."""
        with compiling:
            seen = self.observed.get(miss.site, ())
            variant = next((v for v in self.variants() if v.services is miss.services), None)
            is_known = any(repr(value) == repr(miss.found) for value in seen)
            if variant is not None and is_known and variant.observed == self.observed:
                raise InternalError(
                    f"internal error in tensorscript: {miss.found!r} is not taken where it was observed"
                )
            self.observed = {**self.observed, miss.site: seen + (miss.found,) * (not is_known)}
            self.pure[:] = [plan for plan in self.pure if plan[-1] is not variant]
            self.impure = [pair for pair in self.impure if pair[0] is not variant]

    def _trace_again(self, reason: str, request: tuple[Any, str, Sequence[Any]]) -> bool:
        """Have a traced module cover the call that it did not; tell whether it can. A loaded one cannot."""
        traced, method, values = request
        is_covered = hasattr(traced, "_tensorscript_trace_again") and traced._tensorscript_trace_again(
            method, values, reason
        )
        if is_covered:
            self.pure.clear()
            self.impure.clear()
        return is_covered

    def variants(self) -> list[Variant]:
        return [plan[-1] for plan in self.pure] + [variant for variant, _ in self.impure]

    def _add(self, variant: Variant) -> None:
        variant.observed = self.observed
        variant.locks = Locks(self.engine.state_lock, filter(is_module, self.engine.program.snapshot.objects.values()))
        variant.services.on_request.update(self.engine.on_request)
        if callbacks.are_needed(variant):
            callbacks.connect(variant.services)
        if variant.executable.interface.is_pure:
            self.pure[:] = [*self.pure[-MOST_VARIANTS:], variant.plan]
        else:
            self.impure = [*self.impure[-MOST_VARIANTS:], (variant, bridge.dispatcher([variant.plan]))]
        self.compiles += 1

    def _parameters(self, root: Term, count: int) -> list[tuple[str, bool]]:
        """For each argument, a name for it and whether it is declared a torch tensor."""
        program = self.engine.program
        symbols = module.symbol_table(program.module)
        function: object = symbols.get(root.symbol) if isinstance(root, Ref) else None
        if isinstance(function, module.InstanceOp):
            cls = symbols[function.cls.data.symbol]
            assert isinstance(cls, module.ClassOp)
            function = cls.method("forward" if self.method == "__call__" and cls.is_module else str(self.method))
        names: list[str] = (
            function.parameter_names[isinstance(function, module.MethodOp) :]
            if isinstance(function, module.FunctionLikeOp)
            else []
        )
        given = [
            names[i] if i < len(names) and not any(n[0] == "*" for n in names[: i + 1]) else f"argument{i}"
            for i in range(count - len(self.keywords))
        ]
        return [
            (name, name in program.torch_parameters.get(getattr(function, "body", None), ()))
            for name in (*given, *self.keywords)
        ]

    def describe(self, arguments: Sequence[Any], history: History) -> dict[str, Term]:
        """Make the program hold this call, and give the terms of its arguments by name."""
        library.require_default_settings()
        self.engine.renew_program()
        self.engine.review_weights()
        engine, program = self.engine, self.engine.program
        torch_names: set[str] = set()
        describe = history.describer(
            lambda name: engine.arrays_are_tensors or name.split("[")[0].split(".")[0] in torch_names, engine.is_frozen
        )
        root = program.take_snapshot(describe, **{ROOT: engine.root})[ROOT]
        if self.method is not None and isinstance(root, Ref):
            program.by_symbol[program.snapshot.classes[root.symbol].symbol].need(self.method)
            program.extend_snapshot()
        parameters = self._parameters(root, len(arguments))
        is_module = hasattr(engine.root, "_modules")
        torch_names.update(name for name, is_torch in parameters if is_torch or is_module)
        named = program.extend_snapshot(**{name: value for (name, _), value in zip(parameters, arguments)})
        found = tuple(named.values())
        split = len(found) - len(self.keywords)
        callee = root if self.method is None else Record(Builtin("method"), (root, self.method))
        program.set_entry(callee, found[:split], tuple(zip(self.keywords, found[split:])), tuple(self.observed.items()))
        return named

    def _compile_with(self, arguments: Sequence[Any], history: History) -> Variant:
        engine = self.engine
        while True:
            terms = tuple(self.describe(arguments, history).values())
            executable = executable_for(engine.program.module, selected_cpu())
            if not engine.learn_changes(executable):
                return Variant(executable, engine.program, terms, arguments, engine.frozen, engine.constants)

    def _compile(self, arguments: Sequence[Any]) -> Variant:
        bridge.connect()
        history = self.history.copy()
        try:
            variant = self._compile_with(arguments, history)
        except CompileError as error:
            if isinstance(error, InternalError) or not self.compiles:
                raise
            # With less known, a branch may survive that cannot be compiled and that this call does not take.
            return self._compile_with(arguments, History())
        self.history = history
        return variant
