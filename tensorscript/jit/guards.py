"""Guards on the data of a call: that its arguments and the state are as in the snapshot that was compiled."""

from __future__ import annotations

import enum
import itertools
import types
from collections.abc import Collection, Iterable, Mapping, Sequence, Sized
from operator import attrgetter, methodcaller
from typing import Any

from tensorscript.backend.runtime.guards import Step
from tensorscript.backend.runtime.python_records import NO_SLOT
from tensorscript.dialects import module
from tensorscript.dialects.interface import AutogradUse, Member, Sentinel
from tensorscript.dialects.operators.core.complex import COMPLEX_NUMBER, COMPLEX_TENSOR
from tensorscript.dialects.operators.core.sparse import SPARSE_MATRIX
from tensorscript.dialects.terms import (
    UNDEFINED,
    Builtin,
    Container,
    ContainerKind,
    Input,
    Opaque,
    Record,
    Ref,
    Term,
    subterms,
)
from tensorscript.dialects.torch_version import loaded_torch
from tensorscript.frontend import containers, library, sparse
from tensorscript.frontend.class_types import HOOKS, SOURCE, source_of
from tensorscript.frontend.fields import own_fields, slot_descriptors, slot_fields, tuple_items
from tensorscript.frontend.signature import LONGEST_FIXED_CONTAINER
from tensorscript.frontend.snapshot import ClassNamespace, Namespace, Preconditions, Snapshot, record_parts
from tensorscript.frontend.trace.traces import TracedClass
from tensorscript.jit.frozen import Frozen
from tensorscript.jit.guard_table import GuardTable, pack_words
from tensorscript.jit.objects import is_module, is_torch_tensor
from tensorscript.jit.patterns import input_step, pattern_of
from tensorscript.jit.sentinels import Sentinels

_ACCESSORS = ("__getattr__", "__getattribute__")
_RECORD_FIELDS: dict[Term, tuple[str, ...]] = {
    Builtin("slice"): ("start", "stop", "step"),
    Builtin("range"): ("start", "stop", "step"),
    Builtin("method"): ("__self__",),
    COMPLEX_NUMBER: ("real", "imag"),
    COMPLEX_TENSOR: ("real", "imag"),
}


def _name_of(term: Term) -> str | None:
    """Under which the snapshot knows the object."""
    if isinstance(term, Ref):
        return term.symbol
    return term.name if isinstance(term, Input | Container) else None


def _is_fixed(term: Term) -> bool:
    """Whether a value can change only by being replaced."""
    return not any(
        isinstance(part, Container) or (isinstance(part, Input) and not part.frozen) for part in subterms(term)
    )


class Guards:
    """Adds rows to a table, walking each term of a snapshot beside the value that it describes."""

    def __init__(
        self,
        snapshot: Snapshot,
        slots: Mapping[str, int],
        reads: Iterable[Member] = (),
        frozen: Frozen | None = None,
        sentinels: Iterable[Sentinel] = (),
    ) -> None:
        self.table = GuardTable()
        self.sentinels = Sentinels(self.table, sentinels)
        self.row_of: dict[str, int] = {}
        """By the name of an object in the snapshot."""
        self.only_read: Collection[str] = ()
        """The containers whose conversion may be kept from call to call."""
        self.size_names: dict[str, int] = {}
        self.input_names: list[str] = []
        """Of the values that are read anew in each call, in the order of their rows."""
        self._snapshot, self._slots, self._frozen = snapshot, slots, frozen
        self._unguarded: dict[str, list[str]] = {}
        """By instance, the attributes that the code was specialised on and that have no rows yet."""
        for holder, name in reads:
            self._unguarded.setdefault(holder, []).append(name)
        self._kept: dict[str, int] = {}
        self._mutable_rows: list[int] = []
        self._float_tensors: list[tuple[int, Input]] = []

    def arguments(self, terms: Sequence[Term], values: Sequence[object]) -> None:
        for position, (term, value) in enumerate(zip(terms, values)):
            self._value(self.table.add_number(Step.ARGUMENT, 0, position), term, value)

    def frozen_state(self) -> None:
        """One row for all that a frozen module takes for granted. A review gives it new words without a compile."""
        if self._frozen is not None:
            self.table.add(Step.UNCHANGED, self.table.item(self.table.constant(vars(self._frozen)), "watched"))

    def named_objects(self) -> None:
        """Guard the objects that no argument leads to: the module itself, and globals."""
        while self._unguarded:
            name = next(iter(self._unguarded))
            self.row_of.setdefault(name, self.table.constant(self._snapshot.objects[name]))
            self._instance(name, None)

    def distinct(self, inputs: Sequence[tuple[str, str]], changes_objects: bool) -> None:
        """Guard that the objects which the code took to differ do. If it changes none, sharing them is harmless."""
        # An object without a row is one that the code names itself.
        fixed = {name for pair in inputs for name in pair if name in self._snapshot.states} - self.row_of.keys()
        rows = self.row_of | {name: self.table.constant(self._snapshot.objects[name]) for name in sorted(fixed)}
        pairs = [(rows[a], rows[b]) for a, b in inputs if a in rows and b in rows]
        if changes_objects:
            pairs += itertools.combinations(self._mutable_rows, 2)
        for first, second in pairs:
            self.table.add_number(Step.DIFFERS_FROM, first, second)

    def autograd(self, use: AutogradUse) -> None:
        """Guard what the code has taken for granted about gradients. This comes after all inputs."""
        if (torch := loaded_torch()) is None:
            return
        table = self.table
        if use is not AutogradUse.NONE:
            table.add(Step.GIVES, table.constant(torch.is_grad_enabled()), torch.is_grad_enabled)
            for row, term in self._float_tensors:
                table.add(Step.IS, table.attribute(row, "requires_grad"), term.requires_grad)
            table.add(Step.ADMIT_HISTORIES)
        if use is not AutogradUse.TRACKING:
            table.add(Step.NOTHING_TO_RECORD)
        table.item_is(vars(torch.autograd.forward_ad), "_current_level", -1)

    def keep(self, name: str) -> int:
        """The position of an object in the list that `Services` gets."""
        if name not in self._kept:
            row = self.row_of[name] if name in self.row_of else self.table.constant(self._snapshot.objects[name])
            self._kept[name] = self.table.keep(row)
        return self._kept[name]

    def input(self, row: int, term: Input, value: object) -> None:
        if term.frozen:
            self.table.add(Step.IS, row, value)
            return
        step = input_step(term, value)
        if step is Step.TORCH_INPUT and library.is_tensor(value):
            self.table.add(Step.HAS_TYPE, row, type(value))
        pattern, slot = pattern_of(term, self.size_names), self._slots.get(term.name, NO_SLOT)
        if term.name in self.only_read and isinstance(value, Sized) and len(value) > LONGEST_FIXED_CONTAINER:
            self.table.add_shared_input(row, pattern, slot)
        else:
            self.table.add_input(step, row, pattern, slot)
        self.input_names.append(term.name)
        if isinstance(value, str):
            self.sentinels.guard_input(row, value)
        if is_torch_tensor(value) and value.is_floating_point():
            self._float_tensors.append((row, term))

    def _value(self, row: int, term: Term, value: object) -> None:
        table, name = self.table, _name_of(term)
        if id(value) in self._snapshot.twins:
            table.add(Step.IS, row, value)
            return
        if name in self.row_of:
            table.add_number(Step.SAME_AS, row, self.row_of[name])
            return
        if name in self._snapshot.objects:
            self.row_of[name] = row
        if isinstance(term, Input):
            self.input(row, term, value)
        elif isinstance(term, Container):
            self._container(row, term, type(value))
        elif isinstance(term, Ref) and term.symbol in self._snapshot.states:
            self._object(row, term.symbol, value)
        elif isinstance(value, tuple):
            self._tuple(row, term, value)
        elif isinstance(term, Record) and term.cls == SPARSE_MATRIX:
            self._value(table.apply(row, sparse.parts_of), term.items, sparse.parts_of(value))
        elif isinstance(term, Record) and term.cls in _RECORD_FIELDS:
            self._record(row, term, value)
        elif isinstance(term, Opaque) and not callable(value) and not library.is_tensor(value):
            table.add(Step.HAS_TYPE, row, type(value))
        elif isinstance(value, int | float | str) or library.builtin_term(value):
            table.add(Step.EQUALS, row, value)
            if isinstance(value, str):
                self.sentinels.guard_constant(row, value)
        else:
            table.add(Step.IS, row, value)

    def _object(self, row: int, name: str, value: object) -> None:
        if is_module(value) or isinstance(value, enum.Enum | Namespace):
            self.table.add(Step.IS, row, value)
            self._instance(name, None)
        else:
            self.table.add(Step.HAS_TYPE, row, type(value))
            self._mutable_rows.append(row)
            self._instance(name, row)

    def _tuple(self, row: int, term: Term, value: tuple[object, ...]) -> None:
        terms = term.items if isinstance(term, Record) else term
        assert isinstance(terms, tuple)
        self.table.add(Step.HAS_TYPE, row, type(value))
        is_plain = type(value).__len__ is tuple.__len__ and type(value).__getitem__ is tuple.__getitem__
        self._sequence(row if is_plain else self.table.apply(row, tuple_items), terms, tuple_items(value))

    def _record(self, row: int, term: Record, value: Any) -> None:
        table, parts = self.table, record_parts(value)
        table.add(Step.HAS_TYPE, row, type(value))
        if term.cls == COMPLEX_TENSOR:
            table.add(Step.IS, table.attribute(row, "dtype"), value.dtype)
            if is_torch_tensor(value):
                table.add(Step.IS, table.apply(row, methodcaller("is_conj")), value.is_conj())
                if value.is_conj():
                    row = table.apply(row, methodcaller("conj"))
        # The parts of a complex value are made on demand, so the call must keep them alive.
        are_made = term.cls in (COMPLEX_NUMBER, COMPLEX_TENSOR)
        contents = (value.__self__,) if parts is None else parts[1]
        for field, part, content in zip(_RECORD_FIELDS[term.cls], term.items, contents):
            self._value(table.apply(row, attrgetter(field)) if are_made else table.attribute(row, field), part, content)
        if term.cls == Builtin("method"):
            table.add(Step.IS, table.attribute(row, "__func__"), value.__func__)

    def _sequence(self, row: int, terms: Sequence[Term], items: Sequence[object]) -> None:
        self.table.add_number(Step.HAS_LENGTH, row, len(items))
        for position, (term, item) in enumerate(zip(terms, items)):
            self._value(self.table.add_number(Step.SEQUENCE_ITEM, row, position), term, item)

    def _container(self, row: int, term: Container, cls: type) -> None:
        table, held = self.table, self._snapshot.contents[term.name]
        self._mutable_rows.append(row)
        table.add(Step.HAS_TYPE, row, cls)
        if term.kind is ContainerKind.LIST:
            self._sequence(row, term.items, held)
            return
        table.add(Step.HAS_KEYS, row, tuple(held))
        self.sentinels.guard_keys(row, tuple(held))
        if term.layout is not None:
            positions, finger = term.layout
            table.add(Step.HAS_LAYOUT, row, pack_words([finger, *positions]))
        if term.kind is ContainerKind.DICT:
            for pair, (key, item) in zip(term.items, held.items()):
                assert isinstance(pair, tuple)
                self._value(table.item(row, key), pair[1], item)

    def _instance(self, name: str, row: int | None) -> None:
        """Guard what was read of an object: the one that a row fetches, or the very one of the snapshot."""
        if name not in self._unguarded:
            return
        table, obj, state = self.table, self._snapshot.objects[name], self._snapshot.states[name]
        is_trusted = self._frozen is not None and self._frozen.trusts(obj)
        if is_module(obj) and SOURCE in vars(obj) and not is_trusted:
            # A transformation in place gives the same module other code.
            source, found = vars(obj)[SOURCE], table.item(table.constant(vars(obj)), SOURCE)
            if isinstance(source, TracedClass):
                source, found = source.edition, table.attribute(found, "edition")
            table.add(Step.IS, found, source)
        for attribute in self._unguarded.pop(name):
            term, content = state.get(attribute, UNDEFINED), self._snapshot.contents[name].get(attribute, UNDEFINED)
            if isinstance(content, Preconditions) and isinstance(source_of(obj), TracedClass):
                # A new run replaces them. What this code depends on is among the snapshot's assumptions.
                continue
            if attribute == "__class__" or isinstance(obj, enum.Enum) or (is_trusted and _is_fixed(term)):
                self.sentinels.check(content)
                continue
            if isinstance(obj, Namespace):
                self._value(self._variable(obj, attribute), term, content)
            elif is_module(obj):
                self._module_attribute(obj, attribute, term, content)
            else:
                self._object_attribute(table.constant(obj) if row is None else row, obj, attribute, term, content)

    def _variable(self, namespace: Namespace, name: str) -> int:
        table = self.table
        if isinstance(namespace, ClassNamespace):
            return table.attribute(table.constant(namespace.cls), name)
        if namespace.is_closure:
            return table.attribute(table.constant(namespace.variables[name]), "cell_contents")
        return table.item(table.constant(namespace.variables), name)

    def _object_attribute(self, row: int, obj: object, attribute: str, term: Term, content: object) -> None:
        table, has_fields = self.table, type(obj).__dictoffset__ != 0
        if attribute == "__dict__":
            if has_fields:
                table.add(Step.HAS_KEYS, table.fields(row, obj), tuple(own_fields(obj)))
        elif containers.has_contents(obj) and attribute in containers.builtin_fields(obj):
            self._value(table.item(table.apply(row, containers.builtin_fields), attribute), term, content)
        elif attribute in slot_descriptors(type(obj)):
            if any(isinstance(getattr(type(obj), name, None), types.FunctionType) for name in _ACCESSORS):
                found = table.item(table.apply(row, slot_fields), attribute)
            else:
                found = table.attribute(row, attribute)
            self._value(found, term, content)
        elif has_fields:
            self._value(table.item(table.fields(row, obj), attribute), term, content)

    def _module_attribute(self, obj: object, attribute: str, term: Term, content: object) -> None:
        table, own = self.table, vars(obj)
        own_row, registries = table.constant(own), list(module.REGISTRIES.values())
        if attribute in ("__call__", *HOOKS, *registries):
            # Code that calls a module has read which hooks it has.
            for name in [name for name in HOOKS if name in own] if attribute == "__call__" else [attribute]:
                table.has_keys(table.fetch(Step.DICT_ITEM, own_row, name), own[name])
            return
        if term is UNDEFINED and not hasattr(type(obj), attribute):
            homes = registries
        else:
            homes = [registry for registry in registries if attribute in own[registry]]
        for home in homes:
            self._value(table.item(table.fetch(Step.DICT_ITEM, own_row, home), attribute), term, content)
        if homes and term is not UNDEFINED:
            return
        if type(content) is tuple and isinstance(term, tuple) and all(type(part) is int for part in term):
            # Sizes, strides and the like are common enough to get one row for all their items.
            table.add(Step.EQUALS, table.item(own_row, attribute), content)
        else:
            self._value(table.item(own_row, attribute), term, content)
