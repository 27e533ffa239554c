"""What the code of a frozen module may take for granted."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar
from weakref import WeakSet

from tensorscript.dialects.interface import Choice
from tensorscript.frontend.class_types import HOOKS, slot_values, source_of
from tensorscript.frontend.fields import own_fields
from tensorscript.frontend.snapshot import TWIN_OF, twins_in
from tensorscript.frontend.stored import StoredClass
from tensorscript.jit.locks import RunningCalls, compiling
from tensorscript.jit.mapped_weights import MappedWeights
from tensorscript.jit.objects import modules_in
from tensorscript.jit.registries import RegistryWatch
from tensorscript.jit.seals import SealedWeights, Weights
from tensorscript.jit.words import END_OF_SPANS

T = TypeVar("T")
Memo: TypeAlias = dict[int, Any]
"""That of `copy.deepcopy`: by the id of an original, its copy."""
FROZEN = "_tensorscript_frozen"
"""Where each module of a frozen tree keeps its `Frozen`."""
_UNFREEZE = 0
"""In a memo, this key asks for copies that are not frozen. No object has it for its id."""


class CodeOwner(Protocol):
    def forget_code(self) -> None: ...


class Preserved(NamedTuple):
    """One of the `preserved_attrs`."""

    holder: object
    name: str


class Frozen:
    """What the modules of one frozen tree share."""

    def __init__(self, weights: Weights | None = None, mapped: MappedWeights | None = None) -> None:
        self.weights, self.mapped = weights or SealedWeights(), mapped or MappedWeights()
        self.volatile: set[tuple[int, str]] = set()
        """The attributes that are known to change, by the id of their module."""
        self.preserved_attrs: list[Preserved] = []
        self.choices: tuple[Choice, ...] = ()
        """What tuning has found."""
        self.engines: WeakSet[CodeOwner] = WeakSet()
        """Those whose code takes the rest for granted."""
        self.live_calls = RunningCalls()
        """The calls that hold no lock, and read weights which are not sealed."""
        self.watched = END_OF_SPANS
        """What `Step.UNCHANGED` compares in each call."""
        self._registries = RegistryWatch()
        self._behind_watched: list[dict[str, object]] = []
        """Keeps alive the dicts that `watched` points into."""

    def review(self, root: object = None) -> bool:
        """Drop the code that rests on what has changed, and watch the modules below `root` from now on.

        Tell whether `watched` was out of date, which may be why the guards of a call have failed.
        """
        with compiling:
            self._registries.watch(module for module in modules_in(root) if frozen_of(module) is self)
            has_new_attributes, has_new_weights = self._registries.review(), self.weights.review()
            if has_new_attributes or has_new_weights:
                self.forget_code()
            before, self.watched = self.watched, self._registries.spans + self.weights.spans + END_OF_SPANS
            self._behind_watched = self._registries.tables
            return self.watched != before

    def trusts(self, obj: object) -> bool:
        """Whether code that reads the attributes of an object is sure to be dropped when one of them changes."""
        return obj in self._registries and frozen_of(obj) is self

    def forget_code(self) -> None:
        # A compile that is under way has read the old state, so its code must go too.
        with compiling:
            for engine in self.engines:
                engine.forget_code()

    def announce_change(self) -> None:
        """The user changes a module on purpose, which says nothing about how often it will change."""
        with compiling:
            self.weights.expect_changes()
            self._registries.restart()
            self.forget_code()

    def mark_volatile(self, attributes: Iterable[tuple[int, str]]) -> None:
        """These change without notice, so their modules get ordinary guards."""
        with compiling:
            if added := set(attributes) - self.volatile:
                self.volatile |= added
                self._registries.give_up(module_id for module_id, _ in added)
                self.forget_code()

    def watch_hooks(self, module: object) -> None:
        """A hook's handle removes it without telling anyone."""
        self.mark_volatile((id(module), name) for name in ("__call__", *HOOKS))

    @contextmanager
    def calls_paused(self) -> Iterator[None]:
        """Within this, no other thread's call reads a weight that can be written. Hold the locks on the state first.

        New calls find no code, and wait for the lock on compiling. A running call is waited for, unless it reads
        only sealed weights, whose memory no write reaches.
        """
        with compiling:
            self.announce_change()
            self.live_calls.wait_for_other_threads()
            yield

    def preserved(self, root: Any) -> list[str]:
        """The `preserved_attrs`, as paths from one of the modules."""
        prefixes = {id(module): f"{path}." if path else "" for path, module in root.named_modules()}
        return [prefixes[id(holder)] + name for holder, name in self.preserved_attrs if id(holder) in prefixes]


def frozen_of(obj: object) -> Frozen | None:
    found = own_fields(obj).get(FROZEN)
    return found if isinstance(found, Frozen) else None


def pass_on_frozen(module: object, twin: object, memo: Memo) -> None:
    """For `__deepcopy__`: let the copy of a module take for granted the copies of what the module does."""
    old = frozen_of(module)
    if old is None or _UNFREEZE in memo:
        return
    new: Frozen = memo.setdefault(id(old), Frozen())
    vars(twin)[FROZEN], new.choices = new, old.choices
    if volatile := [(id(twin), name) for holder, name in tuple(old.volatile) if holder == id(module)]:
        new.mark_volatile(volatile)
    new.preserved_attrs += [Preserved(twin, name) for holder, name in old.preserved_attrs if holder is module]
    copies = {name: value for name, _, value in slot_values(twin)}
    pairs = [(value, copies[name]) for name, _, value in slot_values(module)]
    if isinstance(source := source_of(module), StoredClass):
        pairs += [(value, value) for value in source.stored.own_values()]
    new.weights.add(copied for value, copied in pairs if value in old.weights)


def unfrozen_copy(root: T, memo: Memo) -> T:
    """`deepcopy`, for a new form of the same model: one that is about to be changed, or frozen in another way."""
    memo[_UNFREEZE] = None
    made = copy.deepcopy(root, memo)
    for twin in twins_in(root).values():
        memo[id(twin)].__dict__[TWIN_OF] = vars(twin)[TWIN_OF]
    return made
