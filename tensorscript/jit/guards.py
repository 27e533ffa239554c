"""The table of rows that tells whether a variant fits a call, and fetches its inputs. See `backend.runtime.guards`."""

from __future__ import annotations

import enum
import functools
import itertools
import struct
import sys
import types
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter, methodcaller
from typing import Any

import numpy as np

from tensorscript.backend.runtime.guards import Step
from tensorscript.dialects import aten, module
from tensorscript.dialects.errors import CompileError
from tensorscript.dialects.interface import (
    AutogradUse,
)
from tensorscript.dialects.operators.core.complex import COMPLEX_NUMBER, COMPLEX_TENSOR
from tensorscript.dialects.terms import UNDEFINED, Builtin, Container, Input, Opaque, Record, Ref, Term, subterms
from tensorscript.frontend import containers, library
from tensorscript.frontend.assumptions import Assumption, Contents, Look, is_compared_by_value, is_replaced, table_of
from tensorscript.frontend.class_types import HOOKS, SOURCE
from tensorscript.frontend.contents import Entries, Items
from tensorscript.frontend.fields import own_fields, slot_descriptors, slot_fields, tuple_items
from tensorscript.frontend.signature import LONGEST_FIXED_CONTAINER
from tensorscript.frontend.snapshot import ClassNamespace, Namespace, Snapshot, record_parts
from tensorscript.jit import torch_state
from tensorscript.jit.bridge import address_of
from tensorscript.jit.objects import is_module, leaves
from tensorscript.jit.patterns import pattern_of
from tensorscript.jit.seals import Weights
from tensorscript.jit.words import address_of_field

Reads = dict[str, list[str]]
"""By instance, the attributes that the code was specialised on."""
_ACCESSORS = ("__getattr__", "__getattribute__")
_RECORD_FIELDS: dict[object, tuple[str, ...]] = {
    Builtin("slice"): ("start", "stop", "step"),
    Builtin("range"): ("start", "stop", "step"),
    Builtin("method"): ("__self__",),
    COMPLEX_NUMBER: ("real", "imag"),
    COMPLEX_TENSOR: ("real", "imag"),
}


def _fields_getter(cls: type) -> Callable[[object], object]:
    """`own_fields` for the instances of one class, if possible without a frame of Python."""
    descriptor = next((vars(owner)["__dict__"] for owner in cls.__mro__ if "__dict__" in vars(owner)), None)
    return descriptor.__get__ if isinstance(descriptor, types.GetSetDescriptorType) else own_fields


class Guards:
    def __init__(
        self, snapshot: Snapshot, slots: dict[str, int], reads: Reads, is_trusted: Callable[[Any, str], bool]
    ) -> None:
        """`is_trusted` tells the attributes that cannot change without the variant being dropped."""
        self.snapshot, self.slots, self.reads, self.is_trusted = snapshot, slots, dict(reads), is_trusted
        self.rows: list[tuple[int, int, int, int]] = []
        self.operands: list[Any] = []
        """What each row's first operand stands for."""
        self.row_of: dict[str, int] = {}
        self.size_names: dict[str, int] = {}
        self.kept: dict[str, int] = {}
        self.mutable: list[int] = []
        self._float_tensors: list[tuple[int, Input]] = []
        self._getters: dict[type, Callable[[object], object]] = {}
        self._spans: list[int] = []
        self._behind_spans: list[Assumption] = []
        """These keep alive the objects that the spans lie in and point to."""
        self._shared: dict[tuple[int, int, object], int] = {}

    def add(self, step: Step, source: int = 0, operand: Any = 0, second: int = 0) -> int:
        is_number = step in (
            Step.ANSWERS,
            Step.ARGUMENT,
            Step.SEQUENCE_ITEM,
            Step.HAS_LENGTH,
            Step.SAME_AS,
            Step.DIFFERS_FROM,
        )
        is_pattern = step in (Step.INPUT, Step.TORCH_INPUT)
        word = (
            operand if is_number else address_of(operand) if is_pattern else 0 if operand is UNDEFINED else id(operand)
        )
        self.rows.append((step, source, word, second))
        self.operands.append(operand)
        return len(self.rows) - 1

    def fetch(self, step: Step, source: int, operand: Any) -> int:
        key = (step, source, operand if isinstance(operand, str) else id(operand))
        if key not in self._shared:
            self._shared[key] = self.add(step, source, operand)
        return self._shared[key]

    def apply(self, source: int, function: Callable[[Any], Any]) -> int:
        """Fetch what a function makes of an object. The call keeps that alive."""
        found = self.fetch(Step.APPLY, source, function)
        self.kept.setdefault(f"the result of row {found}", len(self.kept))
        return found

    def keep(self, name: str) -> int:
        """The position of an object in the list that the helper gets."""
        if name not in self.kept:
            row = self.row_of[name] if name in self.row_of else self.add(Step.CONSTANT, 0, self.snapshot.objects[name])
            self.add(Step.KEEP, row)
            self.kept[name] = len(self.kept)
        return self.kept[name]

    def follow(self, row: int, arguments: Sequence[Any]) -> Any:
        """What a row fetches, found in Python."""
        (step, source, _, _), operand = self.rows[row], self.operands[row]
        if step in (Step.CONSTANT, Step.ARGUMENT):
            return operand if step == Step.CONSTANT else arguments[operand]
        holder = self.follow(source, arguments)
        if step == Step.APPLY:
            return operand(holder)
        return getattr(holder, operand) if step == Step.ATTRIBUTE else holder[operand]

    def value(self, row: int, term: Term, value: Any) -> None:
        name = term.symbol if isinstance(term, Ref) else term.name if isinstance(term, Input | Container) else None
        if id(value) in self.snapshot.twins:
            self.add(Step.IS, row, value)
            return
        if name in self.row_of:
            self.add(Step.SAME_AS, row, self.row_of[name])
            return
        if name in self.snapshot.objects:
            self.row_of[name] = row
        if isinstance(term, Input):
            self.input(row, term, value)
        elif isinstance(term, Container):
            self.container(row, term, value)
        elif isinstance(term, Ref) and name in self.snapshot.states:
            is_lasting = is_module(value) or isinstance(value, enum.Enum | Namespace)
            self.add(Step.IS if is_lasting else Step.HAS_TYPE, row, value if is_lasting else type(value))
            self.mutable += [row] * (not is_lasting)
            self.instance(term.symbol, None if is_lasting else row)
        elif isinstance(value, tuple):
            self.add(Step.HAS_TYPE, row, type(value))
            is_plain = type(value).__len__ is tuple.__len__ and type(value).__getitem__ is tuple.__getitem__
            items = row if is_plain else self.apply(row, tuple_items)
            self.sequence(items, term.items if isinstance(term, Record) else term, tuple_items(value))
        elif isinstance(term, Record) and term.cls in _RECORD_FIELDS:
            self.record(row, term, value)
        elif isinstance(term, Opaque) and not callable(value) and not library.is_tensor(value):
            self.add(Step.HAS_TYPE, row, type(value))
        else:
            self.add(
                Step.EQUALS if isinstance(value, int | float | str) or library.builtin_term(value) else Step.IS,
                row,
                value,
            )

    def record(self, row: int, term: Record, value: Any) -> None:
        parts = record_parts(value)
        self.add(Step.HAS_TYPE, row, type(value))
        if term.cls == COMPLEX_TENSOR:
            self.add(Step.IS, self.add(Step.ATTRIBUTE, row, "dtype"), value.dtype)
            if isinstance(value, library.torch_type("Tensor")):
                self.add(Step.IS, self.apply(row, methodcaller("is_conj")), value.is_conj())
                row = self.apply(row, methodcaller("conj")) if value.is_conj() else row
        for field, part, content in zip(_RECORD_FIELDS[term.cls], term.items, parts[1] if parts else (value.__self__,)):
            is_made = term.cls in (COMPLEX_NUMBER, COMPLEX_TENSOR)
            found = self.apply(row, attrgetter(field)) if is_made else self.add(Step.ATTRIBUTE, row, field)
            self.value(found, part, content)
        if term.cls == Builtin("method"):
            self.add(Step.IS, self.add(Step.ATTRIBUTE, row, "__func__"), value.__func__)

    def input(self, row: int, term: Input, value: Any) -> None:
        if term.frozen:
            self.add(Step.IS, row, value)
            return
        words = pattern_of(term, self.size_names)
        tensors = [part.data for part in _types_in(term.type) if isinstance(part, aten.TensorType)]
        has_array = any(isinstance(leaf, np.ndarray) for leaf in leaves(value))
        as_torch = has_array and all(info.flavor != "numpy" for info in tensors)
        if as_torch and library.is_tensor(value):
            self.add(Step.HAS_TYPE, row, type(value))
        step = Step.TORCH_INPUT if as_torch else Step.INPUT
        self.add(step, row, struct.pack(f"{len(words)}q", *words), self.slots.get(term.name, -1))
        if isinstance(value, library.torch_type("Tensor")) and value.is_floating_point():
            self._float_tensors.append((row, term))

    def sequence(self, row: int, terms: Sequence[Term], value: Any) -> None:
        self.add(Step.HAS_LENGTH, row, len(value))
        for position, (term, item) in enumerate(zip(terms, value)):
            self.value(self.add(Step.SEQUENCE_ITEM, row, position), term, item)

    def container(self, row: int, term: Container, value: Any) -> None:
        self.mutable.append(row)
        self.add(Step.HAS_TYPE, row, type(value))
        held = self.snapshot.contents[term.name]
        if term.kind == "list":
            return self.sequence(row, term.items, held)
        self.add(Step.HAS_KEYS, row, tuple(held))
        if term.layout is not None:
            positions, finger = term.layout
            self.add(Step.HAS_LAYOUT, row, struct.pack(f"{1 + len(positions)}q", finger, *positions))
        for (_, part), (key, item) in zip(term.items, held.items()) if term.kind == "dict" else ():
            self.value(self.add(Step.DICT_ITEM, row, key), part, item)
        return None

    def fields(self, row: int, obj: object) -> int:
        """Fetch the `__dict__` of an object of the same class as `obj`."""
        is_plain = isinstance(type(obj).__getattribute__, types.WrapperDescriptorType)
        if is_plain:
            return self.fetch(Step.ATTRIBUTE, row, "__dict__")
        return self.apply(row, self._getters.setdefault(type(obj), _fields_getter(type(obj))))

    def instance(self, name: str, row: int | None) -> None:
        """Guard what was read of an object: the one that a row fetches, or the very one of the snapshot."""
        obj, state = self.snapshot.objects[name], self.snapshot.states[name]
        if name in self.reads and is_module(obj) and SOURCE in vars(obj) and not self.is_trusted(obj, SOURCE):
            # A transformation in place gives the same module other code.
            source = self.add(Step.DICT_ITEM, self.fetch(Step.CONSTANT, 0, vars(obj)), SOURCE)
            self.add(Step.IS, source, vars(obj)[SOURCE])
        for attribute in self.reads.pop(name, ()):
            term, content = state.get(attribute, UNDEFINED), self.snapshot.contents[name].get(attribute, UNDEFINED)
            is_fixed = not any(
                isinstance(part, Container) or (isinstance(part, Input) and not part.frozen) for part in subterms(term)
            )
            if attribute == "__class__" or isinstance(obj, enum.Enum) or (is_fixed and self.is_trusted(obj, attribute)):
                continue
            if isinstance(obj, Namespace):
                self.value(self.variable(obj, attribute), term, content)
            elif is_module(obj):
                self.module_attribute(obj, attribute, term, content)
            else:
                self.object_attribute(
                    self.fetch(Step.CONSTANT, 0, obj) if row is None else row, obj, attribute, term, content
                )

    def variable(self, namespace: Namespace, name: str) -> int:
        if isinstance(namespace, ClassNamespace):
            return self.add(Step.ATTRIBUTE, self.fetch(Step.CONSTANT, 0, namespace.cls), name)
        if namespace.is_closure:
            return self.add(Step.ATTRIBUTE, self.fetch(Step.CONSTANT, 0, namespace.variables[name]), "cell_contents")
        return self.add(Step.DICT_ITEM, self.fetch(Step.CONSTANT, 0, namespace.variables), name)

    def object_attribute(self, row: int, obj: Any, attribute: str, term: Term, content: Any) -> None:
        has_fields = type(obj).__dictoffset__ != 0
        if attribute == "__dict__":
            if has_fields:
                self.add(Step.HAS_KEYS, self.fields(row, obj), tuple(own_fields(obj)))
            return
        if containers.has_contents(obj) and attribute in containers.builtin_fields(obj):
            found = self.apply(row, containers.builtin_fields)
            self.value(self.add(Step.DICT_ITEM, found, attribute), term, content)
            return
        if attribute in slot_descriptors(type(obj)):
            if any(isinstance(getattr(type(obj), name, None), types.FunctionType) for name in _ACCESSORS):
                found = self.add(Step.DICT_ITEM, self.apply(row, slot_fields), attribute)
            else:
                found = self.add(Step.ATTRIBUTE, row, attribute)
            self.value(found, term, content)
        elif has_fields:
            self.value(self.add(Step.DICT_ITEM, self.fields(row, obj), attribute), term, content)

    def module_attribute(self, obj: Any, attribute: str, term: Term, content: Any) -> None:
        own = self.fetch(Step.CONSTANT, 0, vars(obj))
        if attribute in ("__call__", *HOOKS, *module.REGISTRIES.values()):
            for table in [attribute] if attribute != "__call__" else [name for name in HOOKS if name in vars(obj)]:
                keys = tuple(vars(obj)[table])
                self.add(Step.HAS_KEYS if keys else Step.HAS_LENGTH, self.fetch(Step.DICT_ITEM, own, table), keys or 0)
            return
        homes = [registry for registry in module.REGISTRIES.values() if attribute in vars(obj)[registry]]
        if term is UNDEFINED and not hasattr(type(obj), attribute):
            homes = list(module.REGISTRIES.values())
        for home in homes:
            found = self.add(Step.DICT_ITEM, self.fetch(Step.DICT_ITEM, own, home), attribute)
            self.value(found, term, content)
        if term is UNDEFINED or not homes:
            found = self.add(Step.DICT_ITEM, own, attribute)
            is_simple = type(content) is tuple and all(type(part) is int for part in term)
            if is_simple:
                self.add(Step.EQUALS, found, content)
            else:
                self.value(found, term, content)

    def assumption(self, assumed: Assumption) -> None:
        """Rows that hold for as long as things are just as now, which may be with the tracer's patches in place."""
        holder, key = assumed.holder, assumed.key
        if assumed.look is Look.CONTENTS:
            self.contents(holder, assumed.value)
            return
        if assumed.look is Look.NAMES:
            # Another thread may have added a name during the compile.
            names = tuple(table_of(holder) if assumed.holds() else assumed.value)
            if isinstance(holder, type):
                self.word(assumed, address_of_field(table_of(holder), "__len__"), len(names))
            else:
                self.add(Step.HAS_KEYS, self.fields(self.fetch(Step.CONSTANT, 0, holder), holder), names)
            return
        is_object = assumed.value is not UNDEFINED and assumed.value is not None
        if assumed.look is Look.ATTRIBUTE and is_object and not is_compared_by_value(assumed.value):
            self.word(assumed, address_of_field(holder, key), id(assumed.value))
            return
        if assumed.look is Look.ITEM and not is_compared_by_value(assumed.value) and not is_replaced(holder, key):
            self.item_is(holder, key, assumed.value)
            return
        row = self.fetch(Step.CONSTANT, 0, holder)
        if assumed.look is Look.ATTRIBUTE:
            found, value = self.add(Step.ATTRIBUTE, row, key), assumed.value
        else:
            table = holder if assumed.look is Look.ITEM else own_fields(holder)
            found = self.add(Step.DICT_ITEM, row if table is holder else self.fields(row, holder), key)
            value = table.get(key, UNDEFINED) if is_replaced(table, key) else assumed.value
        self.is_still(found, value)

    def item_is(self, table: dict[str, object], key: str, value: object) -> None:
        self.add(Step.ITEM_IS, id(table), key, 0 if value is UNDEFINED else id(value))
        self.operands[-1] = (table, key, value)

    def word(self, assumed: Assumption, address: int, expected: int) -> None:
        """One row compares all of these."""
        self._spans += [address, 1, expected]
        self._behind_spans.append(assumed)

    def is_still(self, row: int, value: object) -> None:
        self.add(Step.EQUALS if is_compared_by_value(value) else Step.IS, row, value)

    def contents(self, holder: Any, before: Contents) -> None:
        """A small list or dict gets a row for each item. Anything else is compared in Python."""
        is_small = type(holder) in (list, *containers.DICT_TYPES) and len(holder) <= LONGEST_FIXED_CONTAINER
        if is_small and isinstance(before, Items):
            row = self.add(Step.CONSTANT, 0, holder)
            self.add(Step.HAS_LENGTH, row, len(before.items))
            for position, item in enumerate(before.items):
                self.is_still(self.add(Step.SEQUENCE_ITEM, row, position), item)
        elif is_small and isinstance(before, Entries) and all(type(key) in (str, int) for key in before.keys):
            row = self.add(Step.CONSTANT, 0, holder)
            self.add(Step.HAS_KEYS if before.keys else Step.HAS_LENGTH, row, tuple(before.keys) or 0)
            for key, item in zip(before.keys, before.values):
                self.is_still(self.add(Step.DICT_ITEM, row, key), item)
        else:
            self.add(Step.GIVES, self.fetch(Step.CONSTANT, 0, True), functools.partial(before.fits, holder))

    def code(self, assumed: Iterable[Assumption], calls_modules: bool) -> None:
        """Guard the code that was translated, torch's settings, and that no hook applies to every module."""
        for each in assumed:
            self.assumption(each)
        if self._spans:
            spans = self.add(Step.CONSTANT, 0, struct.pack(f"{len(self._spans) + 1}q", *self._spans, 0))
            self.add(Step.UNCHANGED, spans, self._behind_spans)
        if (torch := sys.modules.get("torch")) is not None:
            for query in torch_state.queries():
                self.add(Step.ANSWERS, query.argument, query.address, query.answer())
            if torch._C._len_torch_dispatch_stack():
                self.add(Step.GIVES, self.add(Step.CONSTANT, 0, None), library.proxy_mode)
        home = sys.modules.get("torch.nn.modules.module")
        for hooks in [getattr(home, f"_global{name}") for name in HOOKS] if home and calls_modules else ():
            if hooks:
                raise CompileError("global module hooks cannot run in compiled code: register them on each module")
            self.add(Step.HAS_LENGTH, self.add(Step.CONSTANT, 0, hooks), 0)

    def autograd(self, use: AutogradUse) -> None:
        """Guard what the code has taken for granted about gradients. This comes last."""
        if (torch := sys.modules.get("torch")) is None:
            return
        if use is not AutogradUse.NONE:
            self.add(Step.GIVES, self.add(Step.CONSTANT, 0, torch.is_grad_enabled()), torch.is_grad_enabled)
            for row, term in self._float_tensors:
                self.add(Step.IS, self.add(Step.ATTRIBUTE, row, "requires_grad"), term.requires_grad)
            self.add(Step.ADMIT_HISTORIES)
        if use is not AutogradUse.TRACKING:
            self.add(Step.NOTHING_TO_RECORD)
        self.item_is(vars(torch.autograd.forward_ad), "_current_level", -1)

    def unchanged(self, weights: Weights) -> None:
        self.add(Step.UNCHANGED, self.add(Step.DICT_ITEM, self.add(Step.CONSTANT, 0, vars(weights)), "watched"))

    def finish(self, distinct: Sequence[tuple[str, str]], changes_objects: bool) -> None:
        """Guard the objects that code names directly, and that those which it took to differ do."""
        while self.reads:
            name = next(iter(self.reads))
            self.row_of.setdefault(name, self.add(Step.CONSTANT, 0, self.snapshot.objects[name]))
            self.instance(name, None)
        pairs = [(self.row_of[a], self.row_of[b]) for a, b in distinct if a in self.row_of and b in self.row_of]
        for first, second in [*pairs, *itertools.combinations(self.mutable * changes_objects, 2)]:
            self.add(Step.DIFFERS_FROM, first, second)


def _types_in(type_: Any) -> list[Any]:
    return [type_, *(inner for part in getattr(type_, "arguments", ()) for inner in _types_in(part))]
