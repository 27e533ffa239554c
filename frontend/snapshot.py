"""Python values as terms: the state of the objects that a program can reach, and its arguments."""

from __future__ import annotations

import enum
import functools
import types
from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorscript.dialects import aten
from tensorscript.dialects.errors import CompileError
from tensorscript.dialects.operators.core.complex import COMPLEX_NUMBER, COMPLEX_TENSOR
from tensorscript.dialects.terms import UNDEFINED, Builtin, Container, Input, Opaque, Record, Ref, Term
from tensorscript.frontend import library, sets
from tensorscript.frontend.assumptions import Assumptions, Look, item_of
from tensorscript.frontend.class_types import Typer, is_instance, slot_values
from tensorscript.frontend.containers import DICT_TYPES, LIST_TYPES
from tensorscript.frontend.fields import describe, modules_in, own_fields, tuple_items
from tensorscript.frontend.trace.premises import PREMISES, Premises

if TYPE_CHECKING:
    from tensorscript.frontend.program import Program

DEEPEST_NESTING = 64
TWIN_OF = "_tensorscript_twin_of"
"""Where a compiled module keeps a weak reference to the eager one that it was made from."""
Describe = Callable[[str, Any], Term]
"""From the name of a tensor, scalar or container to an `Input`, or to None where its value is to be fixed."""
_LAZY_IMPORT = getattr(types, "LazyImportType", None)
_CONTAINER_CLASSES: dict[type, Builtin] = {
    OrderedDict: Builtin("collections.OrderedDict"),
    frozenset: Builtin("frozenset"),
}
_CONTAINERS: dict[type, str] = {
    **dict.fromkeys(LIST_TYPES, "list"),
    **dict.fromkeys(DICT_TYPES, "dict"),
    **dict.fromkeys((set, frozenset), "set"),
}


@dataclass(eq=False)
class Namespace:
    """The globals of a Python module, or the closure of a function, as an object."""

    title: str
    variables: dict[str, Any]
    is_closure: bool
    used: dict[str, None]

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

    def write(self, name: str, value: Any) -> None:
        if self.is_closure:
            self.variables[name].cell_contents = value
        else:
            self.variables[name] = value


@dataclass(eq=False)
class ClassNamespace(Namespace):
    """The attributes of a class, its inherited ones too."""

    cls: type

    def read(self, name: str) -> Any:
        return getattr(self.cls, name, UNDEFINED)


def twins_in(root: Any) -> dict[int, Any]:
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


def record_parts(value: Any) -> tuple[Builtin, tuple[Any, ...]] | None:
    """The builtin class and the items of an immutable value that is no tuple."""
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
    def __init__(self, program: Program, describe: Describe) -> None:
        self.program, self.describe = program, describe
        self.typer = Typer()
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
        self._depth = 0

    def term(self, value: Any, name: str) -> Term:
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

    def _remember(self, value: Any, name: str, term: Term) -> Term:
        self.objects[name] = value
        self.seen[id(value)] = term
        return term

    def _unique(self, name: str) -> str:
        while name in self.objects or name in self.program.code_symbols:
            name += "_"
        return name

    def _term(self, value: Any, name: str) -> Term:
        if value is None or value is ... or value is UNDEFINED:
            return value
        if isinstance(value, Premises):
            return value.verdict(exactly=False)
        if library.is_tensor(value) and not _is_complex(value):
            name = self._unique(name)
            return self._remember(value, name, self.describe(name, value))
        if type(value) in (bool, int, float, str):
            if (described := self.describe(name := self._unique(name), value)) is not None:
                self.objects[name] = value
            return value if described is None else described
        if isinstance(value, int | float | str) and not isinstance(value, enum.Enum):
            base = next(kind.__name__ for kind in (int, float, str) if isinstance(value, kind))
            return Opaque(f"{name} is a {type(value).__name__}, a subclass of {base}: convert it with {base}()")
        if isinstance(value, tuple):
            items = tuple([self.term(item, f"{name}[{i}]") for i, item in enumerate(tuple_items(value))])
            return items if type(value) is tuple else Record(self._tuple_class(type(value)), items)
        if type(value) in _CONTAINERS:
            return self._container(value, self._unique(name))
        if (parts := record_parts(value)) is not None:
            if parts[0].name == "method":
                self.program.need_everywhere(value.__name__)
            items = self.term(parts[1], name)
            # Arrays can be complex only where they stand for torch's tensors.
            if isinstance(value, np.ndarray) and not all(map(_follows_torch, items)):
                return Opaque(f"{name} has the dtype {value.dtype}, which is not supported")
            return Record(parts[0], items)
        if isinstance(value, Namespace) or is_instance(value):
            return self.instance(value, name)
        term = self.program.code_term(value)
        is_foreign = isinstance(term, Opaque) and not callable(value)
        return Opaque(f"{name}: {term.description}") if is_foreign else term

    def _tuple_class(self, cls: type) -> Ref | Builtin:
        name = library.qualified_name(cls)
        return (
            Builtin(name)
            if name == "torch.Size" or name.startswith("torch.return_types.")
            else self.program.class_ref(cls)
        )

    def _container(self, value: Any, name: str) -> Term:
        if isinstance(described := self.describe(name, held := value.copy()), Input):
            return self._remember(value, name, described)
        self._remember(value, name, Opaque(f"{name} contains itself, which cannot be compiled"))
        kind, layout = _CONTAINERS[type(value)], None
        if kind == "set":
            # A copy of a set may have another order.
            held, layout = tuple(value), sets.layout_of(value)
        self.contents[name] = held
        if kind == "dict":
            items = [(self.constant(key), self.term(item, f"{name}[{describe(key)}]")) for key, item in held.items()]
        else:
            items = [
                self.term(item, f"{name}[{i}]") if kind == "list" else self.constant(item)
                for i, item in enumerate(held)
            ]
        term = Container(
            kind, name, tuple(items), _CONTAINER_CLASSES.get(type(value)), layout and (layout.positions, layout.finger)
        )
        return self._remember(value, name, term)

    def constant(self, value: Any) -> Term:
        """A value whose scalars are fixed, as those of a key must be."""
        describe = self.describe
        self.describe = lambda name, part: describe(name, part) if library.is_tensor(part) else None
        try:
            return self.term(value, "constant")
        finally:
            self.describe = describe

    def instance(self, value: Any, name: str) -> Ref:
        if isinstance(value, Namespace):
            name = value.title
        elif isinstance(value, enum.Enum):
            name = f"{type(value).__name__}.{value.name}"
        name = self.program.pinned.get(id(value)) or self._unique(name)
        ref: Ref = self._remember(value, name, Ref(name))
        self.states[name], self.contents[name] = {}, {}
        if isinstance(value, Namespace):
            self.classes[name] = self.program.namespace_class(value).ref
        else:
            class_type = self.typer.type_of(value)
            assert class_type is not None
            self.classes[name] = self.program.class_builder(class_type).ref
            for slot, _, content in slot_values(value):
                self.add_slot(name, slot, content)
        return ref

    def add_slot(self, instance: str, slot: str, content: Any) -> None:
        self.contents[instance][slot] = content
        self.states[instance][slot] = self.term(content, f"{instance}.{slot}")

    def settle_premises(self, can_trace_again: Callable[[Any], bool]) -> bool:
        """Before a call, assume what its traces rest on; tell whether there are any.

        A trace that can be made again gets no benefit of the doubt, as one does that is saved or transformed.
        """
        traced = {
            name: slots[PREMISES] for name, slots in self.contents.items() if name in self.states and PREMISES in slots
        }
        for name, premises in traced.items():
            if isinstance(premises, Premises):
                verdict = self.states[name][PREMISES] = premises.verdict(can_trace_again(self.objects[name]))
                for assumption in premises.keeping(verdict):
                    self.assumed.add(assumption)
        return bool(traced)

    def require_premises(self) -> None:
        """Before traces lose the Python that could make them again, see that they fit the settings of today."""
        for slots in self.contents.values():
            premises = slots.get(PREMISES) if isinstance(slots, dict) else None
            if isinstance(premises, Premises) and premises.holding(exactly=False) is None:
                change = premises.verdict(exactly=False)
                raise CompileError(f"the trace does not cover {change}: call it once, so that it is traced again")

    def pending_variables(self) -> Iterator[tuple[str, Namespace, str]]:
        """The variables that translation has come to use since they were last read."""
        for name, namespace in list(self.objects.items()):
            if isinstance(namespace, Namespace):
                yield from ((name, namespace, used) for used in list(namespace.used) if used not in self.states[name])
