"""The states of Python under which a module was traced: its globals, code, and the insides of its attributes.

A traced module keeps them in the slot `PRECONDITIONS`. Compiled code sees there the name of the state that holds, and
each run starts with a guard on that. So a saved module has a plain string in the slot, and needs none of the objects.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from tensorscript.frontend.assumptions import Assumption, Assumptions, Look
from tensorscript.frontend.snapshot import Preconditions

PRECONDITIONS = "_traced_premises"
"""Saved files have the slot under this name."""
MOST_STATES = 8
"""As many as a method keeps runs: an older state would have none left."""


def _joined(*groups: Iterable[Assumption]) -> tuple[Assumption, ...]:
    joined = Assumptions()
    for group in groups:
        for assumption in group:
            joined.add(assumption)
    return tuple(joined)


def title_of(assumption: Assumption) -> str:
    if assumption.look is Look.NAMES:
        cls = assumption.holder if isinstance(assumption.holder, type) else type(assumption.holder)
        return f"the attributes of {cls.__name__}"
    if assumption.look is Look.ATTRIBUTE and assumption.key == "cell_contents":
        return "a variable of a closure"
    return str(assumption.key)


@dataclass(frozen=True, eq=False)
class State:
    """What Python's objects were like when some calls were traced."""

    number: int
    own: tuple[Assumption, ...] = ()
    """About what the module's attributes hold, which a copy of the module has copies of."""
    shared: tuple[Assumption, ...] = ()
    captured: tuple[object, ...] = ()
    """The objects inside the attributes that steps refer to."""

    def __iter__(self) -> Iterator[Assumption]:
        return iter((*self.own, *self.shared))

    @property
    def name(self) -> str:
        return f"state {self.number}"

    def broken(self, exactly: bool) -> Assumption | None:
        return next((each for each in self if not each.holds(exactly)), None)

    def moved(self, move: Callable[[object], object]) -> State:
        return replace(self, own=tuple(each.moved(move) for each in self.own), captured=tuple(map(move, self.captured)))

    def with_more(self, own: Iterable[Assumption], shared: Iterable[Assumption], captured: Iterable[object]) -> State:
        by_id = {id(each): each for each in (*self.captured, *captured)}
        return State(self.number, _joined(self.own, own), _joined(self.shared, shared), tuple(by_id.values()))


@dataclass(frozen=True, eq=False)
class TracedStates(Preconditions):
    states: tuple[State, ...] = ()
    """The latest comes last."""

    def holding(self, exactly: bool = True) -> State | None:
        return next((state for state in reversed(self.states) if state.broken(exactly) is None), None)

    def current(self) -> State:
        """The state that a call which is traced now belongs to."""
        return self.holding() or State(1 + max((state.number for state in self.states), default=0))

    def with_state(self, state: State) -> TracedStates:
        others = [each for each in self.states if each.number != state.number]
        return TracedStates((*others, state)[-MOST_STATES:])

    def verdict(self, exactly: bool) -> str:
        """The name of the state that holds, or else what has changed."""
        if (state := self.holding(exactly)) is not None:
            return state.name
        broken = self.states[-1].broken(exactly)
        return f"a change to {title_of(broken) if broken else 'a global'}"

    def keeping(self, verdict: str) -> Iterator[Assumption]:
        """What must stay as it is for the verdict to stand."""
        for state in [state for state in self.states if state.name == verdict] or self.states:
            yield from (each if each.holds() else each.renewed() for each in state)

    def moved(self, move: Callable[[object], object]) -> TracedStates:
        """Those of a copy of the module."""
        return TracedStates(tuple(state.moved(move) for state in self.states))
