"""A pickle of a compiled module is its saved file, and Python's own pickle of the attributes that a file only outlines.

The second refers to the tensors and modules of the first. It also leaves to the file whatever compiled code could
tell from a copy: an object that the code names, or a function that reads globals, whose values are in the file.
"""

from __future__ import annotations

import enum
import importlib
import io
import pickle
import types
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from tensorscript.archive.instances import Instances
from tensorscript.archive.python_values import visit_values
from tensorscript.dialects import module, prim
from tensorscript.dialects.ir.attributes import term_of_attribute
from tensorscript.dialects.terms import Builtin, Container, Input, Opaque, Record, Ref, Term, map_term, subterms
from tensorscript.frontend import library
from tensorscript.frontend.class_types import HOOKS, SET_ASIDE, CodeValue
from tensorscript.frontend.program import Program
from tensorscript.frontend.snapshot import Namespace
from tensorscript.jit.objects import is_module

_IN_THE_FILE = {
    *module.REGISTRIES.values(),
    *HOOKS,
    *HOOKS.values(),
    *("_forward_hooks_always_called", "_non_persistent_buffers_set"),
}
Attribute = tuple[str, str]
"""The symbol of a module, and a name."""
TensorAttribute = tuple[Term, str]
"""The term of a tensor, and a name that Python has set on it: `weight.tag = "frozen"`."""


@dataclass(frozen=True)
class PickledAttributes:
    data: bytes
    enum_modules: tuple[str, ...]
    set_aside: frozenset[Attribute]

    def import_enums(self) -> None:
        """Before the file is read, so that its members of enums are the real ones."""
        for name in self.enum_modules:
            with suppress(ImportError):
                importlib.import_module(name)

    def restore(self, instances: Instances) -> None:
        try:
            values: dict[Attribute | TensorAttribute, object] = _Unpickler(self.data, instances).load()
        except (ImportError, AttributeError):
            # A process without the model's source can still call it, and has the attributes of the file.
            return
        for (holder, name), value in values.items():
            own = vars(instances.stored.objects[holder] if isinstance(holder, str) else instances.value(holder))
            if (holder, name) in self.set_aside:
                own = own.setdefault(SET_ASIDE, {})
            own[name] = value


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, instances: Instances) -> None:
        super().__init__(io.BytesIO(data))
        self.instances = instances

    def persistent_load(self, pid: bytes) -> object:
        return self.instances.value(pickle.loads(pid))


class _Pickler(pickle.Pickler):
    def __init__(self, stream: io.BytesIO, references: dict[int, Term]) -> None:
        super().__init__(stream)
        self.references = references

    def persistent_id(self, obj: object) -> bytes | None:
        if id(obj) in self.references:
            return pickle.dumps(map_term(self.references[id(obj)], _without_type))
        if issubclass(type(obj), CodeValue):
            raise pickle.PicklingError("it exists in IR only")
        return None

    def reducer_override(self, obj: object) -> tuple[Callable[[str], object], tuple[str]]:
        if isinstance(obj, types.ModuleType):
            return importlib.import_module, (obj.__name__,)
        return NotImplemented  # type: ignore[no-any-return]


def _without_type(term: Term) -> Term:
    return Input(term.name, prim.ANY) if isinstance(term, Input) else term


def _dumps(value: object, references: dict[int, Term]) -> bytes:
    _Pickler(stream := io.BytesIO(), references).dump(value)
    return stream.getvalue()


def _name_of(term: Term) -> str | None:
    if isinstance(term, Ref):
        return term.symbol
    return term.name if isinstance(term, Container) else None


def _names_in(term: Term) -> set[str]:
    return {name for part in subterms(term) if (name := _name_of(part))}


def _is_composed(term: Term) -> bool:
    """A bound method, a `partial` or a complex tensor: `visit_values` does not look into these."""
    return isinstance(term, Record) and isinstance(term.cls, Builtin)


class _Attributes:
    """Those of the modules of a program, and what they share with its file."""

    def __init__(self, program: Program) -> None:
        self.snapshot = snapshot = program.snapshot
        self.modules = {name: obj for name in snapshot.states if is_module(obj := snapshot.objects[name])}
        self.code = {op.symbol: tuple(_terms_in(op)) for op in program.module.ops if _is_code(op)}
        self.words = {part for part in subterms(tuple(self.code.values())) if isinstance(part, str)}
        """Every name that the code mentions, and so every attribute that it may read."""
        self.pairs: list[tuple[Term, object]] = []
        """Each part of the state of any instance, with the object that it stands for."""
        self.inexact: set[Attribute] = set()
        """The attributes that the file would not give back as they are."""
        self.on_tensors: dict[TensorAttribute, object] = {}
        for symbol, state in snapshot.states.items():
            for name, term in state.items():
                start = len(self.pairs)
                visit_values(snapshot, term, snapshot.contents[symbol][name], self._collect)
                if not all(self._is_exact(*pair) for pair in self.pairs[start:]):
                    self.inexact.add((symbol, name))
                # Eager's pickle holds no globals.
                if not isinstance(snapshot.objects[symbol], Namespace):
                    self._collect_tensor_attributes(self.pairs[start:])

    def _collect_tensor_attributes(self, pairs: Iterable[tuple[Term, object]]) -> None:
        for term, value in pairs:
            if isinstance(value, library.torch_type("Tensor")) and not isinstance(term, Opaque):
                for name, attribute in vars(value).items():
                    if not name.startswith("_tensorscript"):
                        self.on_tensors[map_term(term, _without_type), name] = attribute

    def _collect(self, term: Term, value: object) -> Term:
        self.pairs.append((term, value))
        return term

    def _is_exact(self, term: Term, value: object) -> bool:
        is_plain = type(value) in (type(None), bool, int, float, str, tuple, list, dict, set)
        return (is_plain and not isinstance(term, Opaque)) or isinstance(term, Input) or _name_of(term) in self.modules

    def to_pickle(self) -> dict[Attribute, object]:
        found: dict[Attribute, object] = {}
        for symbol, obj in self.modules.items():
            set_aside = {name: v for name, v in vars(obj).get(SET_ASIDE, {}).items() if not hasattr(type(obj), name)}
            for name, value in (set_aside | vars(obj)).items():
                if name in _IN_THE_FILE or name.startswith("_tensorscript"):
                    continue
                if name in self.snapshot.states[symbol]:
                    is_needed = (symbol, name) in self.inexact
                else:
                    # The rest are tables of hooks, as for `state_dict`.
                    is_needed = name in set_aside or bool(value)
                if is_needed:
                    found[symbol, name] = value
        return found

    def reach(self, names: Iterable[str], through_code: bool = False) -> set[str]:
        """These symbols, and what the objects among them hold. It does not enter modules."""
        found, pending = set[str](), [*names]
        while pending:
            if (name := pending.pop()) in found or name in self.modules:
                continue
            found.add(name)
            pending += _names_in(tuple(self.snapshot.states.get(name, {}).values()))
            if through_code:
                pending += _names_in((self.snapshot.classes.get(name), self.code.get(name)))
        return found

    def _reads_globals(self, name: str) -> bool:
        """Variables of classes count, but not those that Python makes, such as `__match_args__`."""
        spaces = (
            each
            for each in self.reach([name], through_code=True)
            if isinstance(self.snapshot.objects.get(each), Namespace)
        )
        return any(not variable.endswith("__") for space in spaces for variable in self.snapshot.states[space])

    def references(self, pickled: Iterable[Attribute]) -> dict[int, Term]:
        """By the id of an object that is to come from the file, its term there."""
        snapshot, pickled = self.snapshot, set(pickled)
        roots, composed = _names_in(tuple(self.code.values())), set[int]()
        for symbol in self.modules:
            for name, term in snapshot.states[symbol].items():
                if (symbol, name) not in pickled:
                    roots |= _names_in(term)
                elif name in self.words:
                    for part in subterms(term):
                        if _is_composed(part) or (isinstance(part, Ref) and self._reads_globals(part.symbol)):
                            roots |= _names_in(part)
                            composed.add(id(part))
        staying = self.reach(roots) | self.modules.keys()
        found = {
            id(value): term
            for term, value in self.pairs
            if _name_of(term) in staying
            or id(term) in composed
            or isinstance(value, enum.Enum | CodeValue)
            or (library.is_tensor(value) and not isinstance(term, Opaque))
        }
        twins = {key: snapshot.seen[id(twin)] for key, twin in snapshot.twins.items() if id(twin) in snapshot.seen}
        return found | twins | {id(obj): Ref(symbol) for symbol, obj in self.modules.items()}

    def is_lost(self, symbol: str, name: str) -> bool:
        """Whether the file has no more than a placeholder for a part of an attribute."""
        term = self.snapshot.states[symbol].get(name, Opaque("no slot"))
        held = [tuple(self.snapshot.states.get(each, {}).values()) for each in self.reach(_names_in(term))]
        return any(isinstance(part, Opaque) for part in subterms((term, *held)))


def _is_code(op: object) -> bool:
    return isinstance(op, module.FuncOp | module.TypeOp)


def _terms_in(op: module.SymbolOp) -> Iterator[Term]:
    for inner in op.walk():
        if inner is not op and not isinstance(inner, module.SlotOp):
            yield from map(term_of_attribute, inner.properties.values())
    if isinstance(op, module.FuncOp):
        yield op.defaults.data


def _chooses_its_state(obj: object) -> bool:
    """As torch's RNNs do, which leave out their weak references."""
    owners = (cls.__module__ for cls in type(obj).__mro__ if "__getstate__" in vars(cls))
    return any(not home.startswith(("builtins", "tensorscript.", "torch.nn.modules.module")) for home in owners)


def pickle_attributes(program: Program) -> PickledAttributes | None:
    """None if the file says all."""
    attributes = _Attributes(program)
    values = attributes.to_pickle()
    references = attributes.references(values)
    for (symbol, name), value in list(values.items()):
        try:
            _dumps(value, references)
        except Exception as error:
            # Other errors are about a function or class that has no global name. The file has its code.
            is_unpicklable = isinstance(error, TypeError) and attributes.is_lost(symbol, name)
            if is_unpicklable and not _chooses_its_state(attributes.modules[symbol]):
                raise TypeError(f"cannot pickle {symbol}.{name}: {error}") from error
            del values[symbol, name]
    if not values and not attributes.on_tensors:
        return None
    enums = {type(value).__module__ for _, value in attributes.pairs if isinstance(value, enum.Enum)}
    set_aside = frozenset((symbol, name) for symbol, name in values if name not in vars(attributes.modules[symbol]))
    data = _dumps(values | attributes.on_tensors, attributes.references(values))
    return PickledAttributes(data, tuple(sorted(enums)), set_aside)
