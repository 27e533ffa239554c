"""Why a call needs new code: how its conditions differ from those that earlier code was compiled for."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

from tensorscript.dialects import aten, rt
from tensorscript.dialects.interface import Interface
from tensorscript.dialects.terms import UNDEFINED, Container, ContainerKind, Input, Record, Ref, Term
from tensorscript.frontend import library
from tensorscript.frontend.snapshot import Snapshot
from tensorscript.jit.showing import shown

_ONE_KIND = "Pass the same kind of value in each call."


class Cause(NamedTuple):
    subject: str
    """What has changed, such as the name of an argument."""
    text: str
    remedy: str = ""
    """What to do if this happens again and again. Empty if the user has asked for it, or is told elsewhere."""


FIRST_CALL = Cause("", "the first call")
DIFFERENTIATED = Cause("", "a result was differentiated, so calls now keep what `backward` needs")
FROZEN_CHANGED = Cause("", "a weight or an attribute of the frozen module has changed")
WEIGHTS_CHANGE = Cause("", "weights change so often that they are now packed in each call")
STATE_FOUND = Cause("", "the code changes what was taken to be frozen")
UNKNOWN = Cause(
    "code", "a function, a module, a hook or a setting of torch has changed", "Use the same ones in each call."
)


def met_value(site: str, found: object, interface: Interface | None) -> Cause:
    """For a deoptimization of code with this interface."""
    place = dict(interface.places if interface else ()).get(site)
    where = f" at {place}" if place else ""
    if site == rt.ASSIGNED_BY_PYTHON:
        return Cause(site, "a function that is left to Python has assigned an attribute")
    if site.startswith("likely"):
        return Cause(site, f"a rare case{where} has come up, such as a size of 0 or 1")
    if site.startswith("type"):
        return Cause(site, f"a value{where} has a type that it has not had before", _ONE_KIND)
    remedy = "That operation needs a constant: give it fewer different values, as by padding to a few sizes."
    return Cause(site, f"a value{where} must be a constant, and is now {found!r}", remedy)


class _Outline(NamedTuple):
    """Of a value whose parts are compared one by one."""

    text: str
    remedy: str


Conditions: TypeAlias = dict[str, "Term | _Outline"]
"""What a variant was compiled for, by the name of each argument, attribute and part of one."""


def _parts(name: str, term: Term, snapshot: Snapshot) -> Iterator[tuple[str, Term | _Outline]]:
    parts: Iterable[tuple[object, Term]] = ()
    match term:
        case tuple(items) | Record(_, items):
            parts = enumerate(items)
            yield name, _Outline(f"a tuple of {len(items)}", "Pass a list: one program takes lists of any length.")
        case Container(ContainerKind.LIST, _, items):
            parts = enumerate(items)
            remedy = "A list of objects is compiled for each length: pass a list of tensors, numbers or tuples of them."
            yield name, _Outline(f"a list of {len(items)}", remedy)
        case Container(ContainerKind.DICT, _, items):
            parts = [(shown(pair[0]), pair[1]) for pair in items if isinstance(pair, tuple)]
            keys = ", ".join(str(key) for key, _ in parts)
            yield name, _Outline(f"a dict of the keys [{keys}]", "Give it the same keys in each call.")
        case Ref(symbol) if symbol in snapshot.objects:
            yield name, _Outline(f"an instance of {type(snapshot.objects[symbol]).__name__}", _ONE_KIND)
        case _:
            yield name, term
    for key, part in parts:
        yield from _parts(f"{name}[{key}]", part, snapshot)


def conditions_of(arguments: Mapping[str, Term], snapshot: Snapshot, interface: Interface) -> Conditions:
    modes = dict(library.modes())
    terms: dict[str, Term] = {"the number of arguments": len(arguments), **arguments}
    terms |= {"torch.is_grad_enabled()": modes.get("grad", True)}
    for holder, name in interface.reads:
        terms[f"{holder}.{name}"] = snapshot.states.get(holder, {}).get(name, UNDEFINED)
    return dict(pair for name, term in terms.items() for pair in _parts(name, term, snapshot))


def _input_change(name: str, old: Input, new: Input) -> Cause:
    """For two that are shown alike."""
    if old.requires_grad != new.requires_grad:
        return Cause(name, f"{name} {'now requires' if new.requires_grad else 'no longer requires'} grad")
    if old.frozen != new.frozen:
        return Cause(name, f"{name} is {'a constant again' if new.frozen else 'no longer a constant'}")
    if old.type != new.type:
        return Cause(name, f"{name} lies otherwise in memory", "Call contiguous() on it first.")
    if old.name != new.name:
        return Cause(name, f"{name} differs in which other input it is", "Pass no object twice.")
    return Cause(name, f"a size of {name} no longer equals another, or may be 0 or 1", "Declare it in dynamic_sizes.")


def _tensor_kind(term: Term | _Outline) -> object:
    is_tensor = isinstance(term, Input) and isinstance(term.type, aten.TensorType)
    return (term.type.data.dtype, term.type.data.rank) if is_tensor else None  # type: ignore[union-attr]


def _change(name: str, old: Term | _Outline, new: Term | _Outline) -> Cause:
    before, now = (each.text if isinstance(each, _Outline) else shown(each) for each in (old, new))
    if before == now and isinstance(old, Input) and isinstance(new, Input):
        return _input_change(name, old, new)
    remedy = new.remedy if isinstance(new, _Outline) else _ONE_KIND
    if _tensor_kind(new) is not None and _tensor_kind(new) == _tensor_kind(old):
        remedy = "Declare the sizes that change in dynamic_sizes."
    return Cause(name, f"{name} was {before}, and is now {now}", remedy)


def _is_same(old: Term | _Outline, new: Term | _Outline) -> bool:
    """Python holds 1, 1.0 and True equal, and NaN unequal to itself."""
    return type(old) is type(new) and (repr(old) == repr(new) if isinstance(old, float) else old == new)


def differences(new: Conditions, earlier: Iterable[Conditions]) -> list[Cause]:
    """From the nearest of the earlier conditions."""
    found = [
        [(name, old[name], now) for name, now in new.items() if name in old and not _is_same(old[name], now)]
        for old in earlier
    ]
    return [_change(*each) for each in min(reversed(found), key=len, default=[])]
