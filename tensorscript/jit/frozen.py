"""What the code of a frozen module may take for granted."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field
from typing import Any, TypeVar
from weakref import WeakSet

from tensorscript.frontend.class_types import HOOKS, slot_values, source_of
from tensorscript.frontend.snapshot import TWIN_OF, twins_in
from tensorscript.frontend.stored import StoredClass
from tensorscript.jit.locks import compiling
from tensorscript.jit.mapped_weights import MappedWeights
from tensorscript.jit.objects import is_module
from tensorscript.jit.seals import SealedWeights, Weights

T = TypeVar("T")
FROZEN = "_tensorscript_frozen"
"""Where each module of a frozen tree keeps its `Frozen`."""


@dataclass(eq=False)
class Frozen:
    """What the modules of one frozen tree share."""

    weights: Weights = field(default_factory=SealedWeights)
    volatile: set[tuple[int, str]] = field(default_factory=set)
    """The attributes that compiled code assigns, by the id of their module."""
    users: WeakSet[Any] = field(default_factory=WeakSet)
    """The engines whose code takes the rest for granted."""
    kept: list[tuple[Any, str]] = field(default_factory=list)
    """The holder and the name of each of the `preserved_attrs`."""
    mapped: MappedWeights = field(default_factory=MappedWeights)

    def review(self) -> bool:
        """Drop the code that rests on weights which have changed; tell whether their guard had ceased to hold."""
        with compiling:
            watched = self.weights.watched
            if self.weights.review():
                self.forget_code()
            return watched != self.weights.watched

    def preserved(self, root: Any) -> list[str]:
        """The `preserved_attrs`, as paths from one of the modules."""
        paths = {id(module): f"{path}." * bool(path) for path, module in root.named_modules()}
        return [paths[id(holder)] + name for holder, name in self.kept if id(holder) in paths]

    def forget_code(self) -> None:
        # A compile that is under way has read the old state, so its code must go too.
        with compiling:
            for engine in self.users:
                engine.forget_code()

    def watch_hooks(self, obj: Any) -> None:
        """A hook's handle removes it without telling anyone."""
        self.volatile.update((id(obj), name) for name in ("__call__", *HOOKS))

    def trusts(self, obj: Any, attribute: str) -> bool:
        return is_module(obj) and vars(obj).get(FROZEN) is self and (id(obj), attribute) not in self.volatile


def pass_on_frozen(module: Any, twin: Any, memo: dict[Any, Any]) -> None:
    """For `__deepcopy__`: let the copy of a module take for granted the copies of what the module does."""
    old: Frozen | None = vars(module).get(FROZEN)
    if old is None or FROZEN in memo:
        return
    new = vars(twin)[FROZEN] = memo.setdefault(id(old), Frozen())
    new.volatile.update((id(twin), name) for holder, name in tuple(old.volatile) if holder == id(module))
    new.kept += [(twin, name) for holder, name in old.kept if holder is module]
    copies = {name: value for name, _, value in slot_values(twin)}
    pairs = [(value, copies[name]) for name, _, value in slot_values(module)]
    if isinstance(source := source_of(module), StoredClass):
        pairs += [(value, value) for value in source.stored.own_values()]
    new.weights.add(copied for value, copied in pairs if value in old.weights)


def unfrozen_copy(root: T, memo: dict[Any, Any]) -> T:
    """`deepcopy`, for a new form of the same model: one that is about to be changed, or frozen in another way."""
    memo[FROZEN] = None
    made = copy.deepcopy(root, memo)
    for twin in twins_in(root).values():
        vars(memo[id(twin)])[TWIN_OF] = vars(twin)[TWIN_OF]
    return made
