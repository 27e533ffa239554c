"""A program: the classes and functions that can be reached from some objects, translated on demand."""

from __future__ import annotations

import ast
import re
import types
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Block, Operation, Region

from tensorscript.dialects import module, prim
from tensorscript.dialects.ir.builder import create, erase, set_properties
from tensorscript.dialects.operators.core.complex import COMPLEX_NUMBER
from tensorscript.dialects.terms import Builtin, Container, Input, Record, Ref, Term, Token, subterms
from tensorscript.frontend import library, markers
from tensorscript.frontend.assumptions import Assumption, Assumptions
from tensorscript.frontend.class_types import (
    HOOKS,
    SOURCE,
    ClassType,
    Slot,
    assigned_attributes,
    is_compiled_class,
    source_of,
)
from tensorscript.frontend.patches import TorchPatches, is_disguised
from tensorscript.frontend.python.classes import PythonClass
from tensorscript.frontend.python.hints import annotations_of
from tensorscript.frontend.python.trees import Given, template
from tensorscript.frontend.python.wrappers import unwrap
from tensorscript.frontend.snapshot import ClassNamespace, Describe, Namespace, Snapshot, twins_in
from tensorscript.frontend.stored import Importer, StoredClass, StoredCode, StoredConstant, StoredProgram

ROOT = "self"


@dataclass(frozen=True)
class _Callback:
    """A function as a value that is only handed back to Python."""

    function: Any


def _calling_back(function: Any) -> Any:
    """The definition to compile for a function that is marked `ignore`; None for any other."""
    if markers.modifier_of(function) != "ignore" or not isinstance(function, types.FunctionType):
        return None
    here = ast.Pass(lineno=function.__code__.co_firstlineno, col_offset=0)
    given = {"ask": Given(Builtin("call_python")), "callee": Given(_Callback(function))}
    return template("def function(*args, **kwargs): return ask(callee, args, kwargs)", here, **given)[0]


class ClassBuilder:
    """A `module.class` or `module.interface` while members are added to it."""

    def __init__(self, program: Program, class_type: ClassType, is_constructible: bool) -> None:
        kind: type[module.TypeOp] = module.InterfaceOp if class_type.source.is_interface else module.ClassOp
        self.program, self.class_type, self.is_constructible = program, class_type, is_constructible
        self.ref = Ref(program.new_symbol(class_type.source.name))
        self.op = create(kind, (), (), [Region(Block())], sym=self.ref, python_name="", bases=())
        self.slots: dict[str, module.SlotOp] = {}
        self.has_hooks = any(slot.name in HOOKS for slot in class_type.slots)
        self._needed: set[str] = set()
        self._members: set[str] = set()

    @property
    def self_type(self) -> Attribute:
        return (module.ObjectType if isinstance(self.op, module.ClassOp) else module.InterfaceType)(self.ref.symbol)

    def set_lineage(self, names: Sequence[str]) -> None:
        set_properties(self.op, python_name=names[0], bases=tuple(names[1:]))

    def add_slot(self, slot: Slot) -> None:
        properties = {"member": slot.name, "kind": slot.kind, "type": self.program.ir_type(slot.type)}
        self.slots[slot.name] = create(module.SlotOp, **properties)
        self.op.body.block.add_op(self.slots[slot.name])

    def reserve(self, name: str) -> None:
        """The class has this member, though its code may come later."""
        self._members.add(name)
        if isinstance(self.op, module.InterfaceOp):
            self.program.later(lambda: self.program.need_everywhere(name))

    def add(self, member: module.MethodOp | module.ClassAttrOp) -> None:
        self._members.add(member.member.data)
        self.op.body.block.add_op(member)

    def add_attribute(self, name: str, value: Any) -> None:
        if name not in self._members:
            term = self.program.fixed_term(value, f"{self.ref.symbol}.{name}")
            self.add(create(module.ClassAttrOp, member=name, value=term))

    def add_variable(self, name: str, cls: type) -> None:
        """A class attribute that is read from its Python class in each call."""
        holder = self.program.variable(self.program.class_namespace(cls), name)
        self.add(create(module.ClassAttrOp, member=name, value=Record(Builtin("variable"), (holder, name))))

    def add_method(self, name: str, kind: str, function: Any, definition: ast.FunctionDef | None = None) -> None:
        from tensorscript.frontend.python.functions import translate

        self.reserve(name)
        function = unwrap(function)
        definition = definition or _calling_back(function)
        receiver = self.self_type if kind in ("method", "property", "setter") else None
        is_declaration = isinstance(self.op, module.InterfaceOp)

        def run() -> None:
            body, properties = translate(self.program, function, receiver, definition, is_declaration)
            self.add(create(module.MethodOp, (), (), [body], member=name, kind=kind, **properties))

        self.program.later(run)

    def need(self, name: str) -> bool:
        """Make sure that the class has this member if its source does; tell whether it has."""
        if name not in self._needed:
            self._needed.add(name)
            if name not in self._members:
                self.class_type.source.add_member(self, name)
        return name in self._members or name in self.slots


class Program:
    def __init__(self) -> None:
        self.module = ModuleOp([])
        self.code_symbols: set[str] = set()
        self.super_members: dict[str, tuple[type, str]] = {}
        self.pinned: dict[int, str] = {}
        """The symbols of the objects that code refers to, which every snapshot must therefore hold."""
        self.by_symbol: dict[str, ClassBuilder] = {}
        self.python_classes: dict[str, type] = {}
        self.functions: dict[Any, Ref] = {}
        self.torch_parameters: dict[Region | None, list[str]] = {}
        """By the body of a function, the parameters that are annotated with `torch.Tensor`."""
        self.callbacks: dict[str, Any] = {}
        """The functions that are left to Python, by the name of their token."""
        self.assume = Assumptions()
        """Where the methods, functions and classes that were translated were found, and their code."""
        self.patches = TorchPatches(self.assume)
        self._importers: dict[StoredProgram, Importer] = {}
        self._pinned_objects: list[Any] = []
        self._classes: dict[tuple[ClassType, bool], ClassBuilder] = {}
        self._namespaces: dict[object, Namespace] = {}
        self._namespace_classes: dict[Namespace, ClassBuilder] = {}
        self._everywhere: dict[str, None] = {}
        self._work: deque[Callable[[], None]] = deque()
        self._state_ops: list[Operation] = []
        self._is_whole = True
        self._fixed = Namespace("constants", {}, False, {})
        self.snapshot = Snapshot(self, lambda name, value: None)

    def later(self, work: Callable[[], None]) -> None:
        self._work.append(work)

    def new_symbol(self, wanted: str, separator: str = "_") -> str:
        base = re.sub(r"[^A-Za-z0-9_.]", "", wanted) or "anonymous"
        candidates = (
            f"{base}{separator}{n}" if n else base
            for n in range(len(self.code_symbols) + len(self.snapshot.objects) + 1)
        )
        symbol = next(
            name for name in candidates if name not in self.code_symbols and name not in self.snapshot.objects
        )
        self.code_symbols.add(symbol)
        return symbol

    def python_name(self, cls: type) -> str:
        """A name that tells a class from all others, even from one that was defined by the same statement."""
        name = f"{cls.__module__}:{cls.__qualname__}"
        while self.python_classes.setdefault(name, cls) is not cls:
            name += "#"
        return name

    def importer(self, stored: StoredProgram) -> Importer:
        if stored not in self._importers:
            self._importers[stored] = Importer(self, stored)
        return self._importers[stored]

    @property
    def assumed(self) -> list[Assumption]:
        """All that the code and the present snapshot rest on."""
        return [*self.assume, *self.snapshot.assumed]

    @property
    def is_outdated(self) -> bool:
        """Whether a method or function has been replaced since it was translated, or Ctrl-C left one half made."""
        return not self._is_whole or self.assume.broken() is not None

    # Classes

    def class_builder(self, class_type: ClassType, is_constructible: bool = False) -> ClassBuilder:
        key = (class_type, is_constructible)
        if key not in self._classes:
            builder = self._classes[key] = ClassBuilder(self, class_type, is_constructible)
            self.by_symbol[builder.ref.symbol] = builder
            for slot in class_type.slots:
                builder.add_slot(slot)
            self.module.body.block.add_op(builder.op)
            class_type.source.start(builder)
            for name in list(self._everywhere) if isinstance(builder.op, module.ClassOp) else ():
                builder.need(name)
        return self._classes[key]

    def class_ref(self, cls: type) -> Ref:
        """A class as a value: to make instances of, or to test for."""
        if isinstance(given := vars(cls).get(SOURCE), StoredClass):
            return self.importer(given.stored).ref(given.symbol)
        source = PythonClass(cls)
        if source.is_interface:
            return self.class_builder(ClassType(source)).ref
        names = () if source.is_module else sorted({*assigned_attributes(cls, after_init=False), *annotations_of(cls)})
        slots = tuple(
            Slot(name, "attribute", prim.ANY) for name in names if not isinstance(getattr(cls, name, None), property)
        )
        return self.class_builder(ClassType(source, slots), is_constructible=True).ref

    def ir_type(self, declared: Attribute | ClassType | type) -> Attribute:
        if isinstance(declared, type):
            declared = ClassType(PythonClass(declared))
        return self.class_builder(declared).self_type if isinstance(declared, ClassType) else declared

    def need_everywhere(self, name: str) -> None:
        """Code uses this member of an object whose class it does not know."""
        if name not in self._everywhere:
            self._everywhere[name] = None
            for builder in list(self._classes.values()):
                if isinstance(builder.op, module.ClassOp):
                    builder.need(name)

    # Functions and variables

    def code_term(self, obj: Any) -> Term:
        """The term for a function, a class or a constant of a library."""
        if isinstance(obj, StoredCode):
            return self.importer(obj.stored).ref(obj.symbol)
        if isinstance(obj, StoredConstant):
            return obj.term
        if isinstance(obj, _Callback):
            return self.callback_term(obj.function)
        if isinstance(obj, complex):
            return Record(COMPLEX_NUMBER, (obj.real, obj.imag))
        obj = unwrap(obj)
        if is_disguised(obj):
            return self._function_ref(obj)
        if (known := library.builtin_term(obj)) is not None:
            reaches_patch = isinstance(obj, types.FunctionType) and self.patches.is_reached_by(obj)
            return self._function_ref(obj) if reaches_patch else known
        owner = obj.__self__ if isinstance(obj, types.MethodType | types.BuiltinMethodType) else None
        if isinstance(owner, type) and (isinstance(obj, types.MethodType) or is_compiled_class(owner)):
            self.need_everywhere(obj.__name__)
            return Record(Builtin("method"), (self.code_term(obj.__self__), obj.__name__))
        if isinstance(obj, type) and is_compiled_class(obj):
            return self.class_ref(obj)
        is_function = isinstance(obj, types.FunctionType)
        if is_function and (library.is_compiled_source(obj.__module__) or library.has_constant_result(obj)):
            return self._function_ref(obj)
        return library.refusal(obj)

    def callback_term(self, function: Any) -> Token:
        name = library.qualified_name(function)
        while self.callbacks.setdefault(name, function) is not function:
            name += "#"
        return Token(module.CALLBACK, name)

    def _function_ref(self, function: types.FunctionType) -> Ref:
        from tensorscript.frontend.python.functions import translate

        if function not in self.functions:
            ref = self.functions[function] = Ref(self.new_symbol(function.__name__, "."))
            self.later(lambda: self.add_function(ref, *translate(self, function, None, _calling_back(function))))
        return self.functions[function]

    def add_function(self, ref: Ref, body: Region, properties: Mapping[str, object]) -> None:
        self.module.body.block.add_op(create(module.FuncOp, (), (), [body], sym=ref, **properties))

    def pin(self, obj: Any, name: str) -> Ref:
        """A reference to an object that stays valid in later snapshots."""
        if id(obj) not in self.pinned:
            found = self.snapshot.seen.get(id(obj))
            self.pinned[id(obj)] = found.symbol if isinstance(found, Ref) else self.new_symbol(name)
            self.code_symbols.add(self.pinned[id(obj)])
            self._pinned_objects.append(obj)
            self.later(lambda: self.snapshot.term(obj, name))
        return Ref(self.pinned[id(obj)])

    def fixed_term(self, value: Any, name: str) -> Term:
        """A term for a default or a class attribute, which stands in code and so outlives any snapshot."""
        term = self.snapshot.constant(value)
        parts = list(subterms(term))
        if any(isinstance(part, Input | Container) for part in parts):
            self._fixed.variables[name] = value
            return Record(Builtin("variable"), (self.variable(self._fixed, name), name))
        for part in parts:
            if isinstance(part, Ref) and part.symbol in self.snapshot.states:
                self.pin(self.snapshot.objects[part.symbol], part.symbol)
        return term

    def namespace(self, title: str, variables: dict[str, Any], is_closure: bool = False) -> Namespace:
        """The one namespace of a module's globals or of a function."""
        return self.adopt_namespace(Namespace(title, variables, is_closure, {}))

    def class_namespace(self, cls: type) -> Namespace:
        return self.adopt_namespace(ClassNamespace(f"{cls.__name__}.class", {}, False, {}, cls))

    def adopt_namespace(self, namespace: Namespace) -> Namespace:
        """The one namespace of this program that has the same variables."""
        owners = (
            namespace.variables.values() if namespace.is_closure else [getattr(namespace, "cls", namespace.variables)]
        )
        key = (tuple(namespace.variables) if namespace.is_closure else (), *map(id, owners))
        return self._namespaces.setdefault(key, namespace)

    def namespace_class(self, namespace: Namespace) -> ClassBuilder:
        if namespace not in self._namespace_classes:
            builder = ClassBuilder(self, ClassType(PythonClass(Namespace)), False)
            builder.set_lineage([f"{namespace.title}:<globals>"])
            self.module.body.block.add_op(builder.op)
            self._namespace_classes[namespace] = builder
        return self._namespace_classes[namespace]

    def variable(self, namespace: Namespace, name: str) -> Ref:
        """The instance that holds a global or closure variable."""
        if name not in namespace.used:
            namespace.used[name] = None
            self.namespace_class(namespace).add_slot(Slot(name, "attribute", prim.ANY))
        return self.pin(namespace, namespace.title)

    def python_object(self, symbol: str) -> Any:
        """The class or function that a symbol was made from, if it was."""
        if symbol in self.by_symbol:
            builder = self.by_symbol[symbol]
            found, source = self.python_classes.get(builder.op.python_name.data), builder.class_type.source
            return source.python_class if found is None and isinstance(source, StoredClass) else found
        return next((function for function, ref in self.functions.items() if ref.symbol == symbol), None)

    # The whole

    def take_snapshot(self, describe: Describe, /, **values: Any) -> dict[str, Term]:
        """Make the program hold the present state of some values and of all that they reach; give their terms."""
        self.snapshot = Snapshot(self, describe)
        self.snapshot.twins = twins_in(values.get(ROOT))
        return self.extend_snapshot(**values)

    def extend_snapshot(self, /, **values: Any) -> dict[str, Term]:
        snapshot, self._is_whole = self.snapshot, False
        found = {name: snapshot.term(value, name) for name, value in values.items()}
        for obj in list(self._pinned_objects):
            snapshot.term(obj, self.pinned[id(obj)])
        while True:
            while self._work:
                self._work.popleft()()
            pending = list(snapshot.pending_variables())
            if not pending:
                break
            for name, namespace, variable in pending:
                snapshot.add_slot(name, variable, namespace.read(variable))
        self._write_instances()
        self._is_whole = True
        return found

    def _write_instances(self) -> None:
        for op in self._state_ops:
            erase(op)
        classes = self.snapshot.classes
        self._state_ops = [
            create(module.InstanceOp, sym=Ref(name), cls=classes[name], state=tuple(state.items()))
            for name, state in self.snapshot.states.items()
        ]
        self.module.body.block.add_ops(self._state_ops)

    def set_entry(self, callee: Term, arguments: Term, keywords: Term, observed: Term = ()) -> None:
        """Name the call to compile. The next snapshot removes it."""
        self.patches.require_own_operators()
        if self.snapshot.settle_premises(lambda traced: not isinstance(source_of(traced), StoredClass)):
            self._write_instances()
        properties = {"callee": callee, "arguments": arguments, "keywords": keywords, "observed": observed}
        if modes := library.modes():
            properties |= {"modes": modes}
        self._state_ops.append(create(module.EntryOp, **properties))
        self.module.body.block.add_op(self._state_ops[-1])
