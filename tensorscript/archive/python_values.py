"""Values that compiled code cannot use or cannot tell apart, but that Python can read from a loaded module.

A snapshot takes `b"ab"` for an opaque object, and an `OrderedDict` for a dict. In a file they are records:
`record<builtin<"builtins.bytes">, ["YWI="]>`. Only the classes that are listed here are ever made.
"""

from __future__ import annotations

import base64
import collections
import datetime
import fractions
import pathlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import NoReturn

import numpy as np

from tensorscript.dialects import module
from tensorscript.dialects.ir.builder import set_properties
from tensorscript.dialects.terms import Builtin, Container, ContainerKind, Opaque, Record, Term
from tensorscript.frontend.fields import tuple_items
from tensorscript.frontend.program import Program
from tensorscript.frontend.snapshot import Snapshot
from tensorscript.frontend.stored import StoredConstant

LARGEST_BYTES = 16 << 20
"""More would take the text of the module near its limit."""
Visit = Callable[[Term, object], Term]


def _fraction(text: str) -> fractions.Fraction:
    # `Fraction("1e999999999")` would compute that power.
    return fractions.Fraction(*map(int, text.split("/", 1)))


_FROM_TEXT: dict[str, Callable[[str], object]] = {
    "builtins.bytes": base64.b64decode,
    "builtins.bytearray": lambda text: bytearray(base64.b64decode(text)),
    "pathlib.PosixPath": pathlib.Path,
    "pathlib.PurePosixPath": pathlib.PurePosixPath,
    "pathlib.PureWindowsPath": pathlib.PureWindowsPath,
    "decimal.Decimal": Decimal,
    "fractions.Fraction": _fraction,
    "datetime.date": datetime.date.fromisoformat,
    "datetime.datetime": datetime.datetime.fromisoformat,
    "numpy.dtype": np.dtype,
    "numpy.generic": lambda text: np.dtype(text).type,
}
CONTAINER_CLASSES: dict[str, type] = {
    "collections.OrderedDict": collections.OrderedDict,
    "builtins.frozenset": frozenset,
}


def _class_name(value: object) -> str:
    return f"{type(value).__module__.partition('.')[0]}.{type(value).__name__}"


def _as_text(value: object) -> tuple[str, str] | None:
    """The key in `_FROM_TEXT`, and the text from which that gives the value back."""
    cls, name = type(value), _class_name(value)
    if issubclass(cls, np.dtype) and isinstance(value, np.dtype) and value.kind in "biufc":
        return "numpy.dtype", value.str
    if cls is type and value in np.sctypeDict.values() and isinstance(value, type):
        return "numpy.generic", np.dtype(value).char
    if name not in _FROM_TEXT:
        return None
    if isinstance(value, bytes | bytearray):
        return (name, base64.b64encode(value).decode()) if len(value) <= LARGEST_BYTES else None
    # The text has a time zone's offset, but not its rules.
    if isinstance(value, datetime.datetime) and not isinstance(value.tzinfo, datetime.timezone | None):
        return None
    return name, str(value)


def from_record(name: str, items: tuple[Term, ...]) -> object:
    """None unless `name` is a class that is kept as text."""
    match items:
        case (str(text),) if name in _FROM_TEXT:
            return _FROM_TEXT[name](text)
    return None


def visit_values(snapshot: Snapshot, term: Term, value: object, visit: Visit) -> Term:
    """Replace each part of an attribute's term by `visit(part, the object that it stands for)`, inner ones first."""
    if isinstance(term, tuple) and isinstance(value, tuple):
        term = _visit_items(snapshot, term, tuple_items(value), visit)
    elif isinstance(term, Record) and isinstance(value, tuple):
        term = Record(term.cls, _visit_items(snapshot, term.items, tuple_items(value), visit))
    elif isinstance(term, Container):
        held = snapshot.contents[term.name]
        items = held.items() if term.kind is ContainerKind.DICT else held
        term = Container(term.kind, term.name, _visit_items(snapshot, term.items, items, visit))
    return visit(term, value)


def _visit_items(snapshot: Snapshot, terms: Iterable[Term], values: Iterable[object], visit: Visit) -> tuple[Term, ...]:
    return tuple(visit_values(snapshot, term, value, visit) for term, value in zip(terms, values))


def _exact_term(term: Term, value: object) -> Term:
    if isinstance(term, Container):
        return Record(Builtin(_class_name(value)), (term,)) if type(value) in CONTAINER_CLASSES.values() else term
    found = _as_text(value)
    return term if found is None else Record(Builtin(found[0]), found[1:])


def keep_python_values(program: Program) -> None:
    """Rewrite the instances of a program that is about to be saved."""
    snapshot = program.snapshot
    for op in program.module.ops:
        if isinstance(op, module.InstanceOp):
            held = snapshot.contents[op.symbol]
            state = [(name, visit_values(snapshot, term, held[name], _exact_term)) for name, term in op.state.data]
            set_properties(op, state=tuple(state))


@dataclass(frozen=True, eq=False)
class NotSaved(StoredConstant):
    """Stands for a value that a file could not hold. Any use raises, so it is never taken for that value."""

    term: Opaque

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError(self._message)

    @property
    def _message(self) -> str:
        return f"this value was not saved with the module, so assign it again ({self.term.description})"

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name if name.startswith("__") or name == "term" else self._message)

    def __eq__(self, other: object) -> bool:
        return self is other if isinstance(other, StoredConstant) else self._refuse()

    def __hash__(self) -> int:
        return id(self)

    __call__ = __bool__ = __str__ = __format__ = __len__ = __iter__ = __getitem__ = _refuse
