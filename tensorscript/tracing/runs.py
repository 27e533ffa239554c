"""Running a call until its recording can be trusted.

The first run is a warm-up with plain numbers. It fills caches, and shows which code the call reaches, and so what it
may read. A later run is accepted if it leaves all that as it found it, and takes the same steps as the warm-up.
"""

from __future__ import annotations

import inspect
import itertools
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import NamedTuple

import torch

from tensorscript.dialects.errors import READ_SOURCES, CompileError, Place
from tensorscript.frontend.assumptions import Assumptions, Look, is_same
from tensorscript.frontend.class_types import HOOKS, SET_ASIDE, SOURCE, is_instance
from tensorscript.frontend.containers import refill
from tensorscript.frontend.trace.preconditions import PRECONDITIONS, State, TracedStates, title_of
from tensorscript.frontend.trace.traces import CHANGED, Run
from tensorscript.tools.differences import differences
from tensorscript.tracing import observer, replicas
from tensorscript.tracing.attribute_changes import AttributeMonitor
from tensorscript.tracing.dependencies import DependencySearch
from tensorscript.tracing.identities import Sharing
from tensorscript.tracing.interception import intercepted
from tensorscript.tracing.numbers import NumberMode
from tensorscript.tracing.python_calls import PythonCalls
from tensorscript.tracing.queries import CachedResults
from tensorscript.tracing.recorder import Recorder
from tensorscript.tracing.replicas import python_state, replica_of
from tensorscript.tracing.values import concrete, is_object, is_singleton

MOST_ATTEMPTS = 3
"""A run with traced numbers may reach code, or fill a cache, that the one before it did not."""
ADVICE = "Script that part of the model, or mark it `script_if_tracing`."
_DRAWS = "it draws from Python's or NumPy's random numbers by {}: use torch's"
_CHANGES = "each call changes {}, which compiled code cannot repeat. " + ADVICE


@dataclass
class Recording:
    recorder: Recorder
    steps: Run
    result: object
    state: State
    problem: CompileError | None
    """Why it cannot be accepted."""


class Searches(NamedTuple):
    """What a run may read, by where the search started."""

    own: DependencySearch
    """At the attributes of the modules. A copy of the module has copies of these objects."""
    shared: DependencySearch
    """At the code."""
    copied: DependencySearch
    """At what the replicas have copies of. The run must not change these, but they need no guards."""


class Call:
    """One call of a traced method. `bind` gives its arguments, anew for each run."""

    def __init__(
        self,
        module: torch.nn.Module,
        method: str,
        bind: Callable[[], inspect.BoundArguments],
        defaults: dict[str, object],
        start: Place,
    ) -> None:
        self.module, self.method, self.bind, self.defaults, self.start = module, method, bind, defaults, start
        self.seen = observer.Observations()
        self.sharing = Sharing.NOWHERE
        self.read: dict[int, set[str]] = {}
        """By the id of a module, the names of the attributes that were read."""
        self.classes: dict[type, None] = {}
        self.earlier: list[Recorder] = []
        self.on_failure = ExitStack()
        self.python_calls = PythonCalls()

    def record(self, tolerance: float) -> Recording:
        with self.on_failure:
            first, last = self._run(NumberMode.PLAIN), self._repeat_until_accepted(self._run_symbolically)
            if last.recorder.log != first.recorder.log:
                last = self._reconciled(first, last, tolerance)
            self.on_failure.pop_all()
            return last

    def _reconciled(self, first: Recording, last: Recording, tolerance: float) -> Recording:
        """The warm-up took other steps: to fill a cache, for its plain numbers, or by chance."""
        plain = self._repeat_until_accepted(lambda: self._run(NumberMode.PLAIN))
        has_same_effects = first.recorder.effects == plain.recorder.effects
        if not has_same_effects or next(differences(plain.result, first.result, "", tolerance), None):
            raise self._nondeterminism(first, plain)
        if plain.recorder.log == last.recorder.log:
            return last
        if (again := self._run(NumberMode.PLAIN)).recorder.log != plain.recorder.log:
            raise self._nondeterminism(plain, again)
        tells_numbers = any(info.may_test_for_numbers for info in self.seen.infos(users_only=True))
        return plain if tells_numbers or next(differences(last.result, plain.result, "", tolerance), None) else last

    def _nondeterminism(self, one: Recording, other: Recording) -> CompileError:
        pairs = zip(one.recorder.log, other.recorder.log)
        place = next((ours.place for ours, theirs in pairs if ours != theirs), self.start)
        return self._error(f"it does something else each time, for a reason that a trace cannot see. {ADVICE}", place)

    def _error(self, reason: str, place: Place | None = None) -> CompileError:
        READ_SOURCES.add((place or self.start).file)
        return CompileError(f"cannot trace this: {reason}", [place or self.start])

    def _repeat_until_accepted(self, run: Callable[[], Recording]) -> Recording:
        for attempt in itertools.count(1):
            if (recording := run()).problem is None:
                break
            if attempt == MOST_ATTEMPTS:
                raise recording.problem
        return recording

    def _run_symbolically(self) -> Recording:
        """With as few of its numbers specialized as the code allows."""
        for numbers in (NumberMode.UNHASHABLE, NumberMode.HASHABLE):
            with suppress(TypeError):
                return self._run(numbers)
        return self._run(NumberMode.PLAIN)

    def _search(self, monitors: list[AttributeMonitor]) -> Searches:
        texts = [value for monitor in monitors for value in python_state(monitor.module).values() if type(value) is str]
        own, shared, copied = (DependencySearch(self.seen, texts) for _ in range(3))
        if not self.earlier:
            # Before the warm-up it is not known which code runs.
            return Searches(own, shared, copied)
        for monitor in monitors:
            kept, read = vars(monitor.module)[SET_ASIDE], self.read.get(id(monitor.module), set())
            names = [name for name in kept if name in read or (name in own.names and "__dict__" in read)]
            # Nobody else can reach the tables of hooks, so only the hooks in them need guards.
            own.from_values((hook, "a hook") for table in HOOKS for hook in kept[table].values())
            names = [name for name in names if not (name.startswith("_") and "_hook" in name)]
            own.from_values((kept[name], name) for name in names)
            own.from_weights(monitor.module)
            copies = {name: vars(monitor.replica)[name] for name in names}
            copied.from_values((value, name) for name, value in copies.items() if value is not kept[name])
            shared.from_values([(vars(monitor.module)[SOURCE].cls, "")])
        shared.from_values((cls, "") for cls in self.classes)
        shared.from_code()
        return Searches(own, shared, copied)

    def _knowledge(self) -> tuple[int, int, int, Sharing]:
        """If a run adds to this, the search before it was incomplete."""
        return self.seen.size, sum(map(len, self.read.values())), len(self.classes), self.sharing

    def _run(self, numbers: NumberMode) -> Recording:
        known, state = self._knowledge(), vars(self.module).get(PRECONDITIONS, TracedStates()).current()
        sharing = self.sharing if self.earlier else Sharing.EVERYWHERE
        with ExitStack() as undo, torch.set_grad_enabled(torch.is_grad_enabled()), torch.random.fork_rng(devices=[]):
            recorder = Recorder(self.start, sys._getframe(), undo, numbers, sharing, self.python_calls)
            replica, monitors = replica_of(recorder, self.module)
            recorder.guard(recorder.add("get", PRECONDITIONS, replica), state.name, CHANGED)
            searches = own, shared, _ = self._search(monitors)
            undo.callback(self._after_run, monitors)
            result = self._call(recorder, replica)
            self._repeat_assignments(recorder, own, shared)
            self._forget_changed_caches(searches)
            recorder.keep_inputs_apart(own.found | shared.found)
            if self.earlier and any(
                "vars" in info.globals or "__dict__" in info.attributes for info in self.seen.infos()
            ):
                recorder.guard_order_of_fields()
            self.classes |= recorder.classes
            steps = recorder.finish(result, {id(each) for earlier in self.earlier for each in earlier.left})
            self.sharing = max(self.sharing, recorder.identities.needed)
            for monitor in monitors:
                self.read.setdefault(id(monitor.module), set()).update(monitor.read)
            problem = next(self._problems(recorder, searches, monitors), None)
        if problem is None and known != self._knowledge():
            problem = self._error(f"it runs other code each time. {ADVICE}")
        self.earlier.append(recorder)
        state = state.with_more(own.assumed, shared.assumed, own.captured)
        return Recording(recorder, steps, concrete(result), state, problem)

    def _call(self, recorder: Recorder, replica: torch.nn.Module) -> object:
        bound = self.bind()
        for position, (name, parameter) in enumerate(bound.signature.parameters.items(), 1):
            absent: object = {} if parameter.kind is parameter.VAR_KEYWORD else ()
            value = bound.arguments.pop(name, self.defaults.get(name, absent))
            admitted = recorder.admit(value, recorder.add("parameter", position, is_pure=True), f"the argument {name}")
            if value is not ... and not (admitted is value is parameter.default):
                bound.arguments[name] = admitted
        patches = itertools.chain(replicas.patches(), observer.patches())
        with intercepted(recorder, patches), observer.observed(recorder, self.seen):
            callee = replica if self.method == "forward" else getattr(replica, self.method)
            return callee(*bound.args, **bound.kwargs)

    def _repeat_assignments(self, recorder: Recorder, own: DependencySearch, shared: DependencySearch) -> None:
        """A hook or an outside module may store a tensor in each call, which is no state unless the next reads it."""
        for search in (own, shared):
            for field in (each for each in search.assumed if each.look is Look.FIELD and is_instance(each.holder)):
                before, now = field.value, field.read()
                are_tensors = isinstance(before, torch.Tensor) and isinstance(now, torch.Tensor)
                if are_tensors and now is not before and recorder.has_met(now) and not recorder.has_met(before):
                    recorder.repeat_assignment(field.holder, field.key, now)
                    search.assumed.discard(field)
                    search.captured.append(field.holder)

    def _forget_changed_caches(self, searches: Searches) -> None:
        """A cache that the run itself has overwritten or cleared holds nothing that the next call would find."""
        for search in searches:
            for assumption in search.assumed:
                if isinstance(assumption.value, CachedResults) and not assumption.holds():
                    search.assumed.discard(assumption)

    def _after_run(self, monitors: list[AttributeMonitor]) -> None:
        """Keep what a run has set up for later ones. A flag that says that it is set up must be kept along with it."""
        changed = [pair for monitor in monitors for pair in monitor.changed_inside().values()]
        for table, before in changed:
            self.on_failure.callback(refill, table, before)
        for monitor in monitors:
            state = python_state(monitor.module)
            for name, value in monitor.assigned.items():
                if (changed or is_singleton(value)) and not is_same(state.get(name), value):
                    if name in state:
                        self.on_failure.callback(setattr, monitor.module, name, state[name])
                    else:
                        self.on_failure.callback(delattr, monitor.module, name)
                    setattr(monitor.module, name, value)

    def _problems(
        self, recorder: Recorder, searches: Searches, monitors: list[AttributeMonitor]
    ) -> Iterator[CompileError]:
        yield from recorder.problems
        for search in searches:
            yield from self._changes(search.random_states, _DRAWS)
            yield from self._changes(search.assumed, _CHANGES)
            for name in search.iterators:
                yield self._error(f"it may advance the iterator {name}. {ADVICE}", self.seen.place_of(name))
        for monitor in monitors:
            yield from self._changed_attributes(monitor)
        yield from self._attributes_of_arguments(recorder, searches.own)
        for name in sorted(recorder.unguarded.keys() & searches.own.names):
            if (place := self.seen.place_of(name)) is not None:
                yield self._error(f"it may read {recorder.unguarded[name]}, which compiled code cannot see", place)
        yield from self._unexplained_values(recorder)

    def _changed_attributes(self, monitor: AttributeMonitor) -> Iterator[CompileError]:
        state, owner = python_state(monitor.module), type(monitor.replica).__name__
        assigned = monitor.assigned.items()
        singletons = [name for name, value in assigned if is_singleton(value) and not is_same(state.get(name), value)]
        for name in (*monitor.replaced(), *singletons):
            reason = f"compiled code cannot repeat its change to the attribute {name} of {owner}"
            yield self._error(reason, self.seen.place_of(name))
        for name in monitor.changed_inside():
            yield self._error(_CHANGES.format(f"{name} of {owner}"), self.seen.place_of(name))

    def _attributes_of_arguments(self, recorder: Recorder, search: DependencySearch) -> Iterator[CompileError]:
        """Compiled code gets only the elements of a tensor, so `getattr(x, "scale", 1)` would always give 1."""
        for value in recorder.identities.originals:
            if isinstance(value, torch.Tensor) and id(value) not in recorder.owners:
                for name in search.fields_read(value):
                    if (place := self.seen.place_of(name)) is not None:
                        yield self._error(f"it may read the attribute {name} of a tensor that it is given", place)

    def _unexplained_values(self, recorder: Recorder) -> Iterator[CompileError]:
        """A tensor from outside is the same object in every run. One that is new in this run was made unseen."""
        assigned_to = set(map(id, recorder.assigned_to))
        for step in recorder.steps:
            if step.kind != "captured" or step.target.is_copy or id(step.target.value) in assigned_to:
                continue
            if not is_object(step.target.value) and not any(each.has_met(step.target.value) for each in self.earlier):
                reason = "this value was made where a trace cannot see, as by another thread or a C extension"
                yield self._error(reason, step.place)

    def _changes(self, assumed: Assumptions, message: str) -> Iterator[CompileError]:
        if (broken := assumed.broken()) is not None:
            name = min(broken.read() - broken.value) if broken.look is Look.NAMES else broken.key
            yield self._error(message.format(title_of(broken)), self.seen.place_of(name))
