"""A program: the classes and functions that can be reached from some objects, translated on demand."""

from __future__ import annotations

import ast
import itertools
import re
import types
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, cast

from xdsl.dialects.builtin import UNKNOWN_LOC, LocationAttr, ModuleOp
from xdsl.ir import Attribute, Block, Operation, Region

from tensorscript.dialects import deferred, module, prim
from tensorscript.dialects.ir.attributes import Bindings
from tensorscript.dialects.ir.builder import Builder, create, erase, set_properties
from tensorscript.dialects.module import MethodKind
from tensorscript.dialects.terms import Builtin, Container, Input, Record, Ref, Term, Token, subterms
from tensorscript.frontend import coded_weights, library
from tensorscript.frontend.assumptions import Assumption, Assumptions
from tensorscript.frontend.class_types import HOOKS, ClassSource, ClassType, Slot
from tensorscript.frontend.patches import TorchPatches
from tensorscript.frontend.snapshot import ClassNamespace, Describe, Namespace, Snapshot, twins_in
from tensorscript.frontend.standins import modules

ROOT = "self"
"""The name of the module, object or function that is compiled."""
EAGER_FUNCTIONS = 100
"""So many of the user's functions are translated as soon as they can be reached. Few models have more."""


@dataclass(frozen=True)
class Translation:
    """The code and the signature of a function or method."""

    body: Region
    parameters: tuple[str, ...]
    """As `module.FunctionLikeOp` has them."""
    defaults: Bindings = ()
    returns: Attribute = prim.ANY

    def as_function(self, ref: Ref) -> module.FuncOp:
        return create(module.FuncOp, (), (), [self.body], sym=ref, **self._signature())

    def as_method(self, name: str, kind: MethodKind) -> module.MethodOp:
        return create(module.MethodOp, (), (), [self.body], member=name, kind=kind, **self._signature())

    def fill(self, stub: module.FunctionLikeOp) -> None:
        stub.detach_region(stub.body)
        stub.add_region(self.body)
        set_properties(stub, **self._signature())
        del stub.attributes[deferred.STUB]

    @staticmethod
    def refusing(reason: str, location: LocationAttr = UNKNOWN_LOC) -> Translation:
        builder = Builder(Block(arg_types=[prim.ANY] * 2), location=location)
        builder.op(prim.ReturnOp, [builder.value(prim.UnsupportedOp, (), prim.ANY, reason=reason)])
        return Translation(Region(builder.block), ("*args", "**kwargs"))

    def _signature(self) -> dict[str, object]:
        return {"parameters": self.parameters, "defaults": self.defaults, "returns": self.returns}


class MemberSource(ClassSource, Protocol):
    """What each way to the `module` stage provides for its classes."""

    def start(self, builder: ClassBuilder) -> None:
        """Name the class, and add the members that it always has."""

    def add_member(self, builder: ClassBuilder, name: str) -> None:
        """Add the member of this name, if there is one."""


class ClassBuilder:
    """A `module.class` or `module.interface` while members are added to it."""

    def __init__(self, program: Program, class_type: ClassType, is_constructible: bool) -> None:
        kind: type[module.TypeOp] = module.InterfaceOp if class_type.source.is_interface else module.ClassOp
        self.program, self.class_type, self.is_constructible = program, class_type, is_constructible
        # Every source can add members. `class_types` cannot say so, since it lies below this file.
        self.source = cast(MemberSource, class_type.source)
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
        declared = self.program.ir_type(slot.type)
        self.slots[slot.name] = create(module.SlotOp, member=slot.name, kind=slot.kind, type=declared)
        self.op.body.block.add_op(self.slots[slot.name])

    def reserve(self, name: str) -> None:
        """The class has this member, though its code may come later."""
        self._members.add(name)
        if isinstance(self.op, module.InterfaceOp):
            self.program.later(lambda: self.program.need_everywhere(name))

    def add(self, member: module.MethodOp | module.ClassAttrOp) -> None:
        self._members.add(member.member.data)
        self.op.body.block.add_op(member)

    def add_attribute(self, name: str, value: object) -> None:
        if name not in self._members:
            term = self.program.fixed_term(value, f"{self.ref.symbol}.{name}")
            self.add(create(module.ClassAttrOp, member=name, value=term))

    def add_variable(self, name: str, cls: type) -> None:
        """A class attribute that is read from its Python class in each call."""
        holder = self.program.variable(self.program.class_namespace(cls), name)
        self.add(create(module.ClassAttrOp, member=name, value=Record(Builtin("variable"), (holder, name))))

    def add_method(
        self, name: str, kind: MethodKind, function: object, definition: ast.FunctionDef | None = None
    ) -> None:
        """Have a function translated as a method. `definition` is compiled in place of its own source."""
        self.reserve(name)
        receiver = self.self_type if kind.takes_instance else None
        is_declaration = isinstance(self.op, module.InterfaceOp)

        translate = partial(self.program.translate_method, function, receiver, definition, is_declaration)

        def add(translation: Translation) -> module.MethodOp:
            self.add(method := translation.as_method(name, kind))
            return method

        self.program.translate_later(function, translate, add)

    def need(self, name: str) -> bool:
        """Make sure that the class has this member if its source does; tell whether it has."""
        if name not in self._needed:
            self._needed.add(name)
            if name not in self._members:
                self._add_member(name)
        return name in self._members or name in self.slots

    def _add_member(self, name: str) -> None:
        if name not in self.slots and all(name + ending in self.slots for ending in coded_weights.ENDINGS):
            self.add(coded_weights.decoding_property(name, self.self_type))
        else:
            self.source.add_member(self, name)


def add_call(builder: ClassBuilder, name: str) -> bool:
    """Add a member through which a module's hooks run, if that is what `name` is. They depend on the instance."""
    if name == modules.CALL:
        function = modules.call_with_hooks if builder.has_hooks else modules.call_forward
        builder.add_method(name, MethodKind.METHOD, function)
    elif name == "__call__" and builder.has_hooks:
        builder.add_method(name, MethodKind.METHOD, modules.call_module)
    else:
        return False
    return True


class Program(ABC):
    """A `builtin.module` that grows on demand. A subclass says how functions and classes are translated.

    A snapshot of `Net` adds its class, and queues `forward`. Translating that finds `self.block(x)`, which asks the
    class of `block` for `__call__`, and so on until the queue is empty. Code stays from one snapshot to the next;
    only the instances and the entry are replaced.
    """

    def __init__(self, is_transient: bool = False) -> None:
        """A transient program is only compiled, never saved. So it may hold stubs, and merge some class types."""
        self.module, self.is_transient = ModuleOp([]), is_transient
        self._eager: set[int] = set()
        """The ids of the user's functions that have been translated without being asked for."""
        self._stubs: list[tuple[module.FunctionLikeOp, Callable[[], Translation]]] = []
        self.filled: list[int] = []
        self._entry: tuple[Term, Term, Term, Term] | None = None
        self.code_symbols: set[str] = set()
        self.super_members: dict[str, tuple[type, str]] = {}
        """By the name of a member such as `super(Owner).forward`, that owner and the plain name."""
        self.pinned: dict[int, str] = {}
        """The symbols of the objects that code refers to, which every snapshot must therefore hold."""
        self.by_symbol: dict[str, ClassBuilder] = {}
        self.python_classes: dict[str, type] = {}
        self.functions: dict[object, Ref] = {}
        self.syntaxes: dict[object, object] = {}
        """By function, what its translator has found in its source."""
        self.torch_parameters: dict[Region | None, list[str]] = {}
        """By the body of a function, the parameters that are annotated with `torch.Tensor`."""
        self.callbacks: dict[str, Any] = {}
        """The functions that are left to Python, by the name of their token."""
        self.assume = Assumptions()
        """Where the methods, functions and classes that were translated were found, and their code."""
        self.patches = TorchPatches(self.assume)
        self.imported: dict[object, dict[str, Ref]] = {}
        """By stored program, what its symbols are called here."""
        self._pinned_objects: list[object] = []
        self._classes: dict[tuple[ClassType, bool], ClassBuilder] = {}
        self._namespaces: dict[object, Namespace] = {}
        self._namespace_classes: dict[Namespace, ClassBuilder] = {}
        self._everywhere: dict[str, None] = {}
        self._work: deque[Callable[[], object]] = deque()
        self._state_ops: list[Operation] = []
        self._is_whole = True
        self._fixed = Namespace("constants")
        self.snapshot = Snapshot(self, lambda name, value: None)

    @abstractmethod
    def source_of_class(self, cls: type) -> MemberSource:
        """The source for the instances of a Python class, unless they name another."""

    @abstractmethod
    def overlooks_constants(self, source: ClassSource) -> bool:
        """Whether instances of a class share their code here, though their constants differ."""

    @abstractmethod
    def code_term(self, obj: object) -> Term:
        """The term for a function, a class or a constant of a library."""

    @abstractmethod
    def class_ref(self, cls: type, is_constructible: bool = True) -> Ref:
        """A class as a value: to make instances of, or to test for."""

    @abstractmethod
    def translate_method(
        self, function: object, receiver: Attribute | None, definition: ast.FunctionDef | None, is_declaration: bool
    ) -> Translation:
        """`receiver` is the type of `self`, if the method has one. A declaration gets no code."""

    def later(self, work: Callable[[], object]) -> None:
        """Queue some translation. Code may be recursive, so a symbol is given out before its definition exists."""
        self._work.append(work)

    def translate_later(
        self,
        function: object,
        translate: Callable[[], Translation],
        add: Callable[[Translation], module.FunctionLikeOp],
    ) -> None:
        """`add` puts a translation into the module. Beyond the budget, it gets a stub."""

        def run() -> None:
            if self._is_within_budget(function):
                add(translate())
                return
            stub = add(
                Translation.refusing("this function was left out, since the call that was compiled never runs it")
            )
            deferred.mark_stub(stub, len(self._stubs))
            deferred.set_stubs(self.module, self)
            self._stubs.append((stub, translate))

        self.later(run)

    def _is_within_budget(self, function: object) -> bool:
        home = function.__module__ if isinstance(function, types.FunctionType) else None
        if not self.is_transient or home is None or home.startswith(("torch.", "tensorscript.")):
            return True
        if len(self._eager) < EAGER_FUNCTIONS:
            self._eager.add(id(function))
        return id(function) in self._eager

    def fill(self, number: int) -> None:
        """Translate a stub."""
        if number >= len(self._stubs) or deferred.stub_number(self._stubs[number][0]) is None:
            return
        stub, translate = self._stubs[number]
        sizes = {name: len(state) for name, state in self.snapshot.states.items()}
        self._is_whole = False
        translate().fill(stub)
        self.filled.append(number)
        self._work_off()
        if sizes != {name: len(state) for name, state in self.snapshot.states.items()}:
            self._write_instances()
            if self._entry is not None:
                self.set_entry(*self._entry)
        self.patches.require_own_operators()
        self._is_whole = True

    def new_symbol(self, wanted: str, separator: str = "_") -> str:
        base = re.sub(r"[^A-Za-z0-9_.]", "", wanted) or "anonymous"
        candidates = itertools.chain([base], (f"{base}{separator}{number}" for number in itertools.count(1)))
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

    @property
    def assumed(self) -> list[Assumption]:
        """All that the code and the present snapshot depend on."""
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
            builder.source.start(builder)
            if isinstance(builder.op, module.ClassOp):
                for name in list(self._everywhere):
                    builder.need(name)
        return self._classes[key]

    def class_of_instance(self, kind: ClassType | Namespace) -> Ref:
        return (self.namespace_class(kind) if isinstance(kind, Namespace) else self.class_builder(kind)).ref

    def class_of(self, instance: object) -> module.TypeOp:
        """The class of an object of the present snapshot."""
        return self.by_symbol[self.snapshot.classes[self.snapshot.symbol_of(instance)].symbol].op

    def ir_type(self, declared: Attribute | ClassType | type) -> Attribute:
        if isinstance(declared, type):
            declared = ClassType(self.source_of_class(declared))
        return self.class_builder(declared).self_type if isinstance(declared, ClassType) else declared

    def need_everywhere(self, name: str) -> None:
        """Code uses this member of an object whose class it does not know."""
        if name not in self._everywhere:
            self._everywhere[name] = None
            for builder in list(self._classes.values()):
                if isinstance(builder.op, module.ClassOp):
                    builder.need(name)

    # Functions and variables

    def callback_term(self, function: object) -> Token:
        name = library.qualified_name(function)
        while self.callbacks.setdefault(name, function) is not function:
            name += "#"
        return Token(module.CALLBACK, name)

    def add_function(self, ref: Ref, translation: Translation) -> module.FuncOp:
        self.module.body.block.add_op(function := translation.as_function(ref))
        return function

    def pin(self, obj: object, name: str) -> Ref:
        """A reference to an object that stays valid in later snapshots."""
        if id(obj) not in self.pinned:
            found = self.snapshot.seen.get(id(obj))
            self.pinned[id(obj)] = found.symbol if isinstance(found, Ref) else self.new_symbol(name)
            self.code_symbols.add(self.pinned[id(obj)])
            self._pinned_objects.append(obj)
            self.later(lambda: self.snapshot.term(obj, name))
        return Ref(self.pinned[id(obj)])

    def fixed_term(self, value: object, name: str) -> Term:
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
        return self.adopt_namespace(Namespace(title, variables, is_closure))

    def class_namespace(self, cls: type) -> Namespace:
        return self.adopt_namespace(ClassNamespace(f"{cls.__name__}.class", cls=cls))

    def adopt_namespace(self, namespace: Namespace) -> Namespace:
        """The one namespace of this program that has the same variables."""
        return self._namespaces.setdefault(namespace.identity, namespace)

    def namespace_class(self, namespace: Namespace) -> ClassBuilder:
        if namespace not in self._namespace_classes:
            builder = ClassBuilder(self, ClassType(self.source_of_class(Namespace)), is_constructible=False)
            builder.set_lineage([f"{namespace.title}:<globals>"])
            self.module.body.block.add_op(builder.op)
            self._namespace_classes[namespace] = builder
        return self._namespace_classes[namespace]

    def variable(self, namespace: Namespace, name: str) -> Ref:
        """The instance that holds a global or closure variable."""
        if name not in namespace.used:
            namespace.used[name] = None
            self.namespace_class(namespace).add_slot(Slot(name))
        return self.pin(namespace, namespace.title)

    def python_object(self, symbol: str) -> Any:
        """The class or function that a symbol was made from, if it was."""
        if symbol in self.by_symbol:
            return self.python_classes.get(self.by_symbol[symbol].op.python_name.data)
        return next((function for function, ref in self.functions.items() if ref.symbol == symbol), None)

    # The whole

    def take_snapshot(self, describe: Describe, /, **values: object) -> dict[str, Term]:
        """Make the program hold the present state of some values and of all that they reach; give their terms."""
        self.snapshot, self._entry = Snapshot(self, describe), None
        self.snapshot.twins = twins_in(values.get(ROOT))
        return self.extend_snapshot(**values)

    def extend_snapshot(self, /, **values: object) -> dict[str, Term]:
        snapshot, self._is_whole = self.snapshot, False
        found = {name: snapshot.term(value, name) for name, value in values.items()}
        for obj in list(self._pinned_objects):
            snapshot.term(obj, self.pinned[id(obj)])
        self._work_off()
        self._write_instances()
        self._is_whole = True
        return found

    def _work_off(self) -> None:
        """Translate all that is queued, and read the variables that it uses."""
        while True:
            while self._work:
                self._work.popleft()()
            pending = list(self.snapshot.pending_variables())
            if not pending:
                break
            for name, namespace, variable in pending:
                self.snapshot.add_slot(name, variable, namespace.read(variable))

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
        if self.snapshot.settle_premises():
            self._write_instances()
        modes = library.modes() or None
        entry = create(
            module.EntryOp, callee=callee, arguments=arguments, keywords=keywords, observed=observed, modes=modes
        )
        self._state_ops.append(entry)
        self._entry = (callee, arguments, keywords, observed)
        self.module.body.block.add_op(entry)
