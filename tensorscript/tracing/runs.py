"""Running a call until its record can be trusted.

The first run is a rehearsal with plain numbers. It fills caches, and shows which code the call reaches, and so what it
may read. A later run counts if it leaves all that as it found it, and does what the rehearsal did.
"""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import torch

from tensorscript.dialects.errors import READ_SOURCES, CompileError, Place
from tensorscript.frontend.assumptions import Assumptions, Look, is_same
from tensorscript.frontend.class_types import HOOKS, SOURCE, is_instance
from tensorscript.frontend.containers import refill
from tensorscript.frontend.trace.premises import PREMISES, Premises, State, title_of
from tensorscript.frontend.trace.traces import CHANGED, Run
from tensorscript.tools.differences import differences
from tensorscript.tracing import observing, shadows
from tensorscript.tracing.identities import Sharing
from tensorscript.tracing.interception import intercepted
from tensorscript.tracing.numbers import Numbers
from tensorscript.tracing.recorder import Recorder
from tensorscript.tracing.shadows import PYTHON_ONLY, python_state, shadow_of
from tensorscript.tracing.surroundings import Search
from tensorscript.tracing.unrepeated import Watch, is_lasting
from tensorscript.tracing.values import concrete

MOST_ATTEMPTS = 3
"""A run with traced numbers may reach code, or fill a cache, that the one before it did not."""
ADVICE = "Script that part of the model, or mark it `script_if_tracing`."
_DRAWS = "it draws from Python's or NumPy's random numbers by {}: use torch's"
_CHANGES = "each call changes {}, which compiled code cannot repeat. " + ADVICE


@dataclass
class Recording:
    recorder: Recorder
    steps: Run
    result: Any
    state: State
    objection: CompileError | None
    """Why it does not count."""


class Call:
    def __init__(
        self,
        module: Any,
        method: str,
        bind: Callable[[], inspect.BoundArguments],
        defaults: dict[str, Any],
        start: Place,
    ) -> None:
        self.module, self.method, self.bind, self.defaults, self.start = module, method, bind, defaults, start
        self.seen = observing.Observations()
        self.sharing = Sharing.NOWHERE
        self.read: dict[int, set[str]] = {}
        """By the id of a module, the names of the attributes that were read."""
        self.earlier: list[Recorder] = []
        self.on_failure = ExitStack()

    def record(self, tolerance: float) -> Recording:
        with self.on_failure:
            first, last = self._run(Numbers.PLAIN), self._settled(self._run_freely)
            if last.recorder.log != first.recorder.log:
                last = self._reconciled(first, last, tolerance)
            self.on_failure.pop_all()
            return last

    def _reconciled(self, first: Recording, last: Recording, tolerance: float) -> Recording:
        """The rehearsal took other steps: to fill a cache, for its plain numbers, or by chance."""
        plain = self._settled(lambda: self._run(Numbers.PLAIN))
        has_same_effects = first.recorder.effects == plain.recorder.effects
        if not has_same_effects or next(differences(plain.result, first.result, "", tolerance), None):
            raise self._unsteady(first, plain)
        if plain.recorder.log == last.recorder.log:
            return last
        if (again := self._run(Numbers.PLAIN)).recorder.log != plain.recorder.log:
            raise self._unsteady(plain, again)
        tells_numbers = any(facts.may_test_for_numbers for facts in self.seen.facts(users_only=True))
        return plain if tells_numbers or next(differences(last.result, plain.result, "", tolerance), None) else last

    def _unsteady(self, one: Recording, other: Recording) -> CompileError:
        pairs = zip(one.recorder.log, other.recorder.log)
        place = next((ours.place for ours, theirs in pairs if ours != theirs), self.start)
        return self._error(f"it does something else each time, for a reason that a trace cannot see. {ADVICE}", place)

    def _error(self, reason: str, place: Place | None = None) -> CompileError:
        READ_SOURCES.add((place or self.start).file)
        return CompileError(f"cannot trace this: {reason}", [place or self.start])

    def _settled(self, run: Callable[[], Recording]) -> Recording:
        for attempt in itertools.count(1):
            if (recording := run()).objection is None:
                break
            if attempt == MOST_ATTEMPTS:
                raise recording.objection
        return recording

    def _run_freely(self) -> Recording:
        """With as few of its numbers fixed as the code allows."""
        for numbers in (Numbers.UNHASHABLE, Numbers.HASHABLE):
            with suppress(TypeError):
                return self._run(numbers)
        return self._run(Numbers.PLAIN)

    def _search(self, watches: list[Watch]) -> tuple[Search, Search, Search]:
        """From the modules' attributes, from the code, and from what the shadows have copies of."""
        texts = [value for watch in watches for value in python_state(watch.module).values() if type(value) is str]
        own, shared, copied = (Search(self.seen, texts) for _ in range(3))
        for watch in watches if self.earlier else ():
            kept, read = vars(watch.module)[PYTHON_ONLY], self.read.get(id(watch.module), set())
            names = [name for name in kept if name in read or (name in own.names and "__dict__" in read)]
            # Nobody else can reach the tables of hooks, so only the hooks in them need guards.
            own.from_values((hook, "a hook") for table in HOOKS for hook in kept[table].values())
            names = [name for name in names if not (name.startswith("_") and "_hook" in name)]
            own.from_values((kept[name], name) for name in names)
            copies = {name: vars(watch.shadow)[name] for name in names}
            copied.from_values((value, name) for name, value in copies.items() if value is not kept[name])
            shared.from_values([(vars(watch.module)[SOURCE].cls, "")])
        if self.earlier:
            shared.from_code()
        return own, shared, copied

    def _knowledge(self) -> tuple[int, int, Sharing]:
        return self.seen.size, sum(map(len, self.read.values())), self.sharing

    def _run(self, numbers: Numbers) -> Recording:
        known, state = self._knowledge(), vars(self.module).get(PREMISES, Premises()).current()
        with ExitStack() as undo, torch.set_grad_enabled(torch.is_grad_enabled()), torch.random.fork_rng(devices=[]):
            recorder = Recorder(self.start, undo, numbers, self.sharing if self.earlier else Sharing.EVERYWHERE)
            shadow, watches = shadow_of(recorder, self.module)
            recorder.guard(recorder.add("get", PREMISES, shadow), state.name, CHANGED)
            searches = own, shared, _ = self._search(watches)
            undo.callback(self._after_run, watches)
            result = self._call(recorder, shadow)
            self._repeat_assignments(recorder, own, shared)
            steps = recorder.finish(result)
            self.sharing = max(self.sharing, recorder.identities.needed)
            for watch in watches:
                self.read.setdefault(id(watch.module), set()).update(watch.read)
            objection = next(self._objections(recorder, searches, watches), None)
        if objection is None and known != self._knowledge():
            objection = self._error(f"it runs other code each time. {ADVICE}")
        self.earlier.append(recorder)
        state = state.with_more(own.assumed, shared.assumed, own.captured)
        return Recording(recorder, steps, concrete(result), state, objection)

    def _call(self, recorder: Recorder, shadow: Any) -> Any:
        bound = self.bind()
        for position, (name, parameter) in enumerate(bound.signature.parameters.items(), 1):
            absent: object = {} if parameter.kind is parameter.VAR_KEYWORD else ()
            value = bound.arguments.pop(name, self.defaults.get(name, absent))
            admitted = recorder.admit(value, recorder.add("parameter", position, is_pure=True), f"the argument {name}")
            if value is not ... and not (admitted is value is parameter.default):
                bound.arguments[name] = admitted
        replacements = itertools.chain(shadows.replacements(), observing.replacements())
        with intercepted(recorder, replacements), observing.observed(recorder, self.seen):
            callee = shadow if self.method == "forward" else getattr(shadow, self.method)
            return callee(*bound.args, **bound.kwargs)

    def _repeat_assignments(self, recorder: Recorder, own: Search, shared: Search) -> None:
        """A hook or an outside module may store a tensor in each call, which is no state unless the next reads it."""
        for search in (own, shared):
            for field in (each for each in search.assumed if each.look is Look.FIELD and is_instance(each.holder)):
                before, now = field.value, field.read()
                are_tensors = isinstance(before, torch.Tensor) and isinstance(now, torch.Tensor)
                if are_tensors and now is not before and recorder.has_met(now) and not recorder.has_met(before):
                    recorder.repeat_assignment(field.holder, field.key, now)
                    search.assumed.discard(field)
                    search.captured.append(field.holder)

    def _after_run(self, watches: list[Watch]) -> None:
        """Keep what a run has set up for later ones. A flag that says that it is set up must be kept along with it."""
        changed = [pair for watch in watches for pair in watch.changed_inside().values()]
        for table, before in changed:
            self.on_failure.callback(refill, table, before)
        for watch in watches:
            state = python_state(watch.module)
            for name, value in watch.assigned.items():
                if (changed or is_lasting(value)) and not is_same(state.get(name), value):
                    if name in state:
                        self.on_failure.callback(setattr, watch.module, name, state[name])
                    else:
                        self.on_failure.callback(delattr, watch.module, name)
                    setattr(watch.module, name, value)

    def _objections(
        self, recorder: Recorder, searches: tuple[Search, ...], watches: list[Watch]
    ) -> Iterator[CompileError]:
        yield from recorder.objections
        for search in searches:
            yield from self._changes(search.undisturbed, _DRAWS)
            yield from self._changes(search.assumed, _CHANGES)
            for name in search.iterators:
                yield self._error(f"it may advance the iterator {name}. {ADVICE}", self.seen.place_of(name))
        for watch in watches:
            state, owner = python_state(watch.module), type(watch.shadow).__name__
            lasting = {name: value for name, value in watch.assigned.items() if is_lasting(value)}
            for name in (*watch.replaced(), *(name for name in lasting if not is_same(state.get(name), lasting[name]))):
                reason = f"compiled code cannot repeat its change to the attribute {name} of {owner}"
                yield self._error(reason, self.seen.place_of(name))
            for name in watch.changed_inside():
                yield self._error(_CHANGES.format(f"{name} of {owner}"), self.seen.place_of(name))
        assigned_to = set(map(id, recorder.assigned_to))
        for step in recorder.steps:
            is_outside = (
                step.kind == "captured" and not step.target.is_copy and id(step.target.value) not in assigned_to
            )
            if is_outside and not any(earlier.has_met(step.target.value) for earlier in self.earlier):
                reason = "this value was made where a trace cannot see, as by another thread or a C extension"
                yield self._error(reason, step.place)

    def _changes(self, assumed: Assumptions, message: str) -> Iterator[CompileError]:
        if (broken := assumed.broken()) is not None:
            name = min(broken.read() - broken.value) if broken.look is Look.NAMES else broken.key
            yield self._error(message.format(title_of(broken)), self.seen.place_of(name))
