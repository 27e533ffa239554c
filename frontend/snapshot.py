"""Python values as terms: the state of the objects that a program can reach, and its arguments."""

from __future__ import annotations

import enum
import functools
import types
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from tensorscript.dialects import aten
from tensorscript.dialects.errors import CompileError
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
    Undefined,
)
from tensorscript.frontend import library, sets, settings, sparse
from tensorscript.frontend.assumptions import Assumption, Assumptions, Look, item_of
from tensorscript.frontend.class_types import (
    ClassSource,
    ClassType,
    CodeValue,
    Typer,
    is_instance,
    slot_values,
    source_of,
)
from tensorscript.frontend.containers import DICT_TYPES, LIST_TYPES
from tensorscript.frontend.fields import describe, modules_in, own_fields, tuple_items

DEEPEST_NESTING = 64
"""Each level of a value takes several frames of Python's stack."""
TWIN_OF = "_tensorscript_twin_of"
"""Where a compiled module keeps a weak reference to the eager one that it was made from."""
Describe = Callable[[str, object], Term]
"""From the name of a tensor, scalar or container to an `Input`, or to None where its value is to be fixed."""
_LAZY_IMPORT = getattr(types, "LazyImportType", None)
_CONTAINER_CLASSES: dict[type, Builtin] = {
    OrderedDict: Builtin("collections.OrderedDict"),
    frozenset: Builtin("frozenset"),
}
_CONTAINERS: dict[type, ContainerKind] = {
    **dict.fromkeys(LIST_TYPES, ContainerKind.LIST),
    **dict.fromkeys(DICT_TYPES, ContainerKind.DICT),
    **dict.fromkeys((set, frozenset), ContainerKind.SET),
}


@dataclass(eq=False)
class Namespace:
    """The globals of a Python module, or the closure of a function, as an object."""

    title: str
    variables: dict[str, Any] = field(default_factory=dict)
    """The values by name. Those of a closure are its cells."""
    is_closure: bool = False
    used: dict[str, None] = field(default_factory=dict)
    """The names that code reads or assigns, as an ordered set."""

    @property
    def identity(self) -> tuple[object, ...]:
        """Equal for two that hold the very same variables."""
        if self.is_closure:
            return tuple(self.variables), *map(id, self.variables.values())
        return (id(self.variables),)

    def read(self, name: str) -> Any:
        try:
            found = self.variables[name].cell_contents if self.is_closure else item_of(self.variables, name)
            # Python carries out a `lazy import` when code first reads its name.
            return eval(name, self.variables) if type(found) is _LAZY_IMPORT else found
        except (KeyError, ValueError, ImportError):
            return UNDEFINED

    def assume(self, assumed: Assumptions, name: str) -> None:
        """That the variable stays what it is."""
        if self.is_closure:
            assumed.assume(self.variables[name], Look.ATTRIBUTE, "cell_contents")
        else:
            assumed.item(self.variables, name)

    def write(self, name: str, value: object) -> None:
        if self.is_closure:
            self.variables[name].cell_contents = value
        else:
            self.variables[name] = value


@dataclass(eq=False)
class ClassNamespace(Namespace):
    """The attributes of a class, its inherited ones too."""

    cls: type = field(kw_only=True)

    @property
    def identity(self) -> tuple[object, ...]:
        return (id(self.cls),)

    def read(self, name: str) -> object:
        return getattr(self.cls, name, UNDEFINED)


def settings_namespace() -> Namespace:
    """torch's settings, as variables."""
    return ClassNamespace(settings.TITLE, cls=settings.Answers)


class Preconditions(CodeValue, ABC):
    """The states of Python under which a module was traced. Compiled code sees the name of the one that holds.

    Unless `exactly` is set, changes that are very unlikely to matter are overlooked.
    """

    @abstractmethod
    def holding(self, exactly: bool = True) -> object | None:
        """The state that holds, if one does."""

    @abstractmethod
    def verdict(self, exactly: bool) -> str:
        """The name of the state that holds, or else what has changed."""

    @abstractmethod
    def keeping(self, verdict: str) -> Iterator[Assumption]:
        """What must stay as it is for the verdict to stand."""


class _TracedSlot(NamedTuple):
    instance: str
    slot: str
    preconditions: Preconditions


class Symbols(Protocol):
    """What a snapshot asks of its program: the names that code has taken, and the terms for code that values hold."""

    module: ModuleOp
    code_symbols: set[str]
    pinned: dict[int, str]

    def source_of_class(self, cls: type) -> ClassSource: ...

    def overlooks_constants(self, source: ClassSource) -> bool: ...

    def code_term(self, obj: object) -> Term: ...

    def class_ref(self, cls: type) -> Ref: ...

    def class_of_instance(self, kind: ClassType | Namespace) -> Ref: ...

    def need_everywhere(self, name: str) -> None: ...


def twins_in(root: object) -> dict[int, Any]:
    """The modules of a compiled tree, by the ids of those that they were made from."""
    modules = modules_in(root) if isinstance(root, library.torch_type("nn.Module")) else ()
    originals = ((vars(twin)[TWIN_OF](), twin) for twin in modules if TWIN_OF in vars(twin))
    return {id(original): twin for original, twin in originals if original is not None}


def _is_complex(value: Any) -> bool:
    if isinstance(value, (np.ndarray, library.torch_type("Tensor"))):
        return str(value.dtype).removeprefix("torch.") in ("complex64", "complex128")
    return type(value) is complex


def _follows_torch(term: Term) -> bool:
    return isinstance(term, Input) and isinstance(term.type, aten.TensorType) and term.type.data.flavor == "torch"


def _is_found_by_name(method: types.MethodType) -> bool:
    """Not so for `super().forward`, or a function that `MethodType` has bound."""
    holder, name, function = method.__self__, method.__name__, method.__func__
    is_source = isinstance(function, types.FunctionType) and library.is_compiled_source(function.__module__)
    if not is_source or function.__module__ == "torch.nn.modules.module":
        return True
    return getattr(type(holder), name, None) is function and name not in own_fields(holder)


def record_parts(value: Any) -> tuple[Builtin, tuple[object, ...]] | None:
    """The builtin class and the items of an immutable value that is no tuple."""
    if (parts := sparse.parts_of(value)) is not None:
        return SPARSE_MATRIX, parts
    if isinstance(value, slice | range):
        return Builtin(type(value).__name__), (value.start, value.stop, value.step)
    if _is_complex(value) and isinstance(value, library.torch_type("Tensor")) and value.is_conj():
        return COMPLEX_TENSOR, (value.conj().real, value.conj().imag, None)
    if _is_complex(value):
        return COMPLEX_NUMBER if isinstance(value, complex) else COMPLEX_TENSOR, (value.real, value.imag)
    if isinstance(value, functools.partial):
        return Builtin("functools.partial"), (value.func, value.args, tuple(value.keywords.items()))
    if isinstance(value, types.MethodType) and is_instance(value.__self__):
        if not _is_found_by_name(value):
            return Builtin("functools.partial"), (value.__func__, (value.__self__,), ())
        return Builtin("method"), (value.__self__, value.__name__)
    return None


class Snapshot:
    """The terms for some values and all that they reach. Each object gets a name from its path: `self.layers[0]`."""

    def __init__(self, program: Symbols, describe: Describe) -> None:
        self.program, self.describe = program, describe
        self.typer = Typer(program.source_of_class, program.overlooks_constants)
        self.objects: dict[str, Any] = {}
        """By the name that an instance, container or input has in the IR."""
        self.classes: dict[str, Ref] = {}
        self.states: dict[str, dict[str, Term]] = {}
        self.seen: dict[int, Term] = {}
        self.contents: dict[str, Any] = {}
        """What each container held, and each instance by slot. Another thread may since have changed that."""
        self.twins: dict[int, Any] = {}
        """By the id of an eager module, the one of the compiled tree that stands for it wherever it is reached."""
        self.assumed = Assumptions()
        self._traced: list[_TracedSlot] = []
        self._depth = 0

    def symbol_of(self, instance: object) -> str:
        """The name of an instance that the snapshot holds."""
        found = self.seen[id(instance)]
        assert isinstance(found, Ref), "only an instance has a symbol"
        return found.symbol

    def inputs(self) -> dict[str, Input]:
        """By name, the tensors and the containers that each call supplies."""
        return {term.name: term for term in self.seen.values() if isinstance(term, Input)}

    def term(self, value: object, name: str) -> Term:
        value = self.twins.get(id(value), value)
        if id(value) in self.seen:
            return self.seen[id(value)]
        if self._depth > DEEPEST_NESTING:
            return Opaque(f"{name} is nested too deeply to be compiled")
        self._depth += 1
        try:
            return self._term(value, name)
        finally:
            self._depth -= 1

    def _remember(self, value: object, name: str, term: Term) -> Term:
        self.objects[name] = value
        self.seen[id(value)] = term
        return term

    def _unique(self, name: str) -> str:
        while name in self.objects or name in self.program.code_symbols:
            name += "_"
        return name

    def _term(self, value: object, name: str) -> Term:
        if value is None or isinstance(value, types.EllipsisType | Undefined):
            return value
        if isinstance(value, Preconditions):
            return value.verdict(exactly=False)
        if library.is_tensor(value) and record_parts(value) is None:
            name = self._unique(name)
            return self._remember(value, name, self.describe(name, value))
        if isinstance(value, int | float | str) and not isinstance(value, enum.Enum):
            return self._scalar(value, name)
        if isinstance(value, tuple):
            if type(value) is tuple:
                # Its length is always fixed, but whether that has changed bears on how its items are described.
                self.describe(name, value)
            items = self._items(tuple_items(value), name)
            return items if type(value) is tuple else Record(self._tuple_class(type(value)), items)
        if type(value) in _CONTAINERS:
            return self._container(value, self._unique(name))
        if (parts := record_parts(value)) is not None:
            return self._record(value, *parts, name)
        if isinstance(value, Namespace) or is_instance(value):
            return self.instance(value, name)
        term = self.program.code_term(value)
        if isinstance(term, Opaque) and not callable(value):
            return Opaque(f"{name}: {term.description}")
        return term

    def _scalar(self, value: int | float | str, name: str) -> Term:
        if type(value) not in (bool, int, float, str):
            base = next(kind.__name__ for kind in (int, float, str) if isinstance(value, kind))
            return Opaque(f"{name} is a {type(value).__name__}, a subclass of {base}: convert it with {base}()")
        name = self._unique(name)
        if (described := self.describe(name, value)) is None:
            return value
        self.objects[name] = value
        return described

    def _items(self, items: Iterable[object], name: str) -> tuple[Term, ...]:
        return tuple([self.term(item, f"{name}[{position}]") for position, item in enumerate(items)])

    def _record(self, value: object, cls: Builtin, parts: tuple[object, ...], name: str) -> Term:
        if isinstance(value, types.MethodType) and cls == Builtin("method"):
            self.program.need_everywhere(value.__name__)
        items = self._items(parts, name)
        # Arrays can be complex only where they stand for torch's tensors.
        if isinstance(value, np.ndarray) and not all(map(_follows_torch, items)):
            return Opaque(f"{name} has the dtype {value.dtype}, which is not supported")
        return Record(cls, items)

    def _tuple_class(self, cls: type) -> Ref | Builtin:
        name = library.qualified_name(cls)
        if name == "torch.Size" or name.startswith("torch.return_types."):
            return Builtin(name)
        return self.program.class_ref(cls)

    def _container(self, value: Any, name: str) -> Term:
        if isinstance(described := self.describe(name, held := value.copy()), Input):
            return self._remember(value, name, described)
        self._remember(value, name, Opaque(f"{name} contains itself, which cannot be compiled"))
        kind, layout = _CONTAINERS[type(value)], None
        items: tuple[Term, ...]
        if kind is ContainerKind.SET:
            # A copy of a set may have another order.
            held = tuple(value)
            if (table := sets.layout_of(value)) is not None:
                layout = (table.positions, table.finger)
            items = tuple(map(self.constant, held))
        elif kind is ContainerKind.DICT:
            items = tuple(
                [(self.constant(key), self.term(item, f"{name}[{describe(key)}]")) for key, item in held.items()]
            )
        else:
            items = self._items(held, name)
        self.contents[name] = held
        return self._remember(value, name, Container(kind, name, items, _CONTAINER_CLASSES.get(type(value)), layout))

    def constant(self, value: object) -> Term:
        """A value whose scalars are fixed, as those of a key must be."""
        describe = self.describe
        self.describe = lambda name, part: describe(name, part) if library.is_tensor(part) else None
        try:
            return self.term(value, "constant")
        finally:
            self.describe = describe

    def instance(self, value: object, name: str) -> Ref:
        if isinstance(value, Namespace):
            name = value.title
        elif isinstance(value, enum.Enum):
            name = f"{type(value).__name__}.{value.name}"
        name = self.program.pinned.get(id(value)) or self._unique(name)
        self._remember(value, name, Ref(name))
        self.states[name], self.contents[name] = {}, {}
        if isinstance(value, Namespace):
            self.classes[name] = self.program.class_of_instance(value)
        else:
            self.classes[name] = self.program.class_of_instance(self.typer.type_of(value))
            for slot, _, content in slot_values(value):
                self.add_slot(name, slot, content)
        return Ref(name)

    def add_slot(self, instance: str, slot: str, content: object) -> None:
        if isinstance(content, Preconditions):
            self._traced.append(_TracedSlot(instance, slot, content))
        self.contents[instance][slot] = content
        self.states[instance][slot] = self.term(content, f"{instance}.{slot}")

    def settle_premises(self) -> bool:
        """Before a call, assume what its traces depend on; tell whether there are any.

        A trace that can be made again is checked exactly. One that is stored cannot, so it is checked leniently.
        """
        for instance, slot, preconditions in self._traced:
            can_trace_again = not isinstance(source_of(self.objects[instance]), CodeValue)
            verdict = self.states[instance][slot] = preconditions.verdict(exactly=can_trace_again)
            for assumption in preconditions.keeping(verdict):
                self.assumed.add(assumption)
        return bool(self._traced)

    def require_premises(self) -> None:
        """Before traces are stored, and so cannot be made again, check that they cover the present state of Python."""
        for _, _, preconditions in self._traced:
            if preconditions.holding(exactly=False) is None:
                change = preconditions.verdict(exactly=False)
                raise CompileError(f"the trace does not cover {change}: call it once, so that it is traced again")

    def pending_variables(self) -> Iterator[tuple[str, Namespace, str]]:
        """The variables that translation has come to use since they were last read."""
        for name, namespace in list(self.objects.items()):
            if isinstance(namespace, Namespace):
                yield from ((name, namespace, used) for used in list(namespace.used) if used not in self.states[name])
