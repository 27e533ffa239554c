"""Classes and functions that live in IR rather than in Python: those of a cloned, transformed or loaded module.

An object uses one by keeping a `StoredClass` under `SOURCE`. Its slots may hold other things than they did when the
IR was made, so the code is typed anew each time that it is imported into a program.
"""

from __future__ import annotations

import builtins
import collections
import dataclasses
import sys
import types
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Operation
from xdsl.rewriter import Rewriter

from tensorscript.dialects import module, prim
from tensorscript.dialects.ir.builder import Builder, replace
from tensorscript.dialects.ir.copying import OpT, changed_copy, changed_type
from tensorscript.dialects.terms import Ref, Term, Token
from tensorscript.frontend.class_types import HOOKS, SOURCE, ClassType, CodeValue, Slot
from tensorscript.frontend.program import ClassBuilder, Program, add_call
from tensorscript.frontend.snapshot import Namespace
from tensorscript.frontend.standins.modules import CALL

_CONTAINER_CLASSES: dict[str, type] = {
    f"{cls.__module__}:{cls.__name__}": cls
    for cls in (
        tuple,
        list,
        dict,
        collections.deque,
        collections.OrderedDict,
        collections.defaultdict,
        collections.Counter,
    )
}


def imported_class(python_names: Sequence[str], base: type) -> type | None:
    """The first of these that the process has already. Only dicts are read, so nothing is imported and no code runs."""
    for home, _, path in (name.partition(":") for name in python_names):
        found: Any = sys.modules.get(home)
        for part in path.split("."):
            found = vars(found).get(part) if issubclass(type(found), types.ModuleType | type) else None
        if issubclass(type(found), type) and issubclass(found, base):
            return found  # type: ignore[no-any-return]
    return None


@dataclass(eq=False)
class StoredProgram:
    """IR that nothing changes any more, and what its names stand for in this process."""

    code: ModuleOp
    objects: dict[str, Any] = field(default_factory=dict)
    """By symbol, the instances that code refers to: namespaces, enum members and defaults."""
    python_classes: dict[str, type] = field(default_factory=dict)
    callbacks: dict[str, Any] = field(default_factory=dict)
    made_classes: dict[str, type] = field(default_factory=dict)
    """By symbol, the Python classes that stand in for those that are not at hand."""
    has_source: bool = False
    """Whether a member that the IR lacks may be translated from the Python class."""

    @cached_property
    def symbols(self) -> dict[str, module.SymbolOp]:
        return module.symbol_table(self.code)

    def own_values(self) -> list[object]:
        """What the globals and constants of a loaded program hold. Only its code can reach them."""
        spaces = [] if self.has_source else [each for each in self.objects.values() if isinstance(each, Namespace)]
        return [value for namespace in spaces for value in namespace.variables.values()]

    @staticmethod
    def of(program: Program, code: ModuleOp) -> StoredProgram:
        """`code` is a copy of the program's IR, which passes may have changed."""
        objects = {symbol: program.snapshot.objects[symbol] for symbol in program.pinned.values()}
        return StoredProgram(code, objects, dict(program.python_classes), dict(program.callbacks), has_source=True)


@dataclass(frozen=True)
class StoredCode(CodeValue):
    """A function or class of a stored program, as a value that an attribute can hold."""

    stored: StoredProgram
    symbol: str


@dataclass(frozen=True)
class StoredConstant(CodeValue):
    """An operator, a dtype or the like, in a process that may lack the library that it comes from."""

    term: Term


@dataclass(frozen=True)
class StoredClass(StoredCode):
    """The `MemberSource` that copies the members of a class from a stored program."""

    @property
    def op(self) -> module.TypeOp:
        found = self.stored.symbols[self.symbol]
        assert isinstance(found, module.TypeOp)
        return found

    @cached_property
    def slots(self) -> dict[str, module.SlotOp]:
        return {slot.member.data: slot for slot in self.op.members(module.SlotOp) if slot.member.data not in HOOKS}

    @property
    def name(self) -> str:
        return self.op.python_name.data.rstrip("#").rpartition(":")[2].rpartition(".")[2]

    @property
    def is_module(self) -> bool:
        return self.op.is_module

    @property
    def is_interface(self) -> bool:
        return isinstance(self.op, module.InterfaceOp)

    @property
    def python_class(self) -> type:
        """A class for the instances that Python gets to see, which has their fields but not their methods."""
        if self.symbol not in self.stored.made_classes:
            members: dict[str, object] = {SOURCE: self}
            if "enum:Enum" in self.op.bases.data:
                members["__deepcopy__"] = lambda member, memo: member
            self.stored.made_classes[self.symbol] = type(self.name, self._builtin_bases(), members)
        return self.stored.made_classes[self.symbol]

    @property
    def result_class(self) -> type:
        """The original, if it is a dataclass that the process has imported: that is data, whose making runs no code."""
        found = imported_class([self.op.python_name.data], object)
        is_data = found is not None and dataclasses.is_dataclass(found) and not hasattr(found, "__del__")
        return found if found is not None and is_data and not self.is_module else self.python_class

    def _builtin_bases(self) -> tuple[type, ...]:
        """The named tuple, the exception or the container that the class derives from, if any."""
        for attribute in self.op.members(module.ClassAttrOp):
            if attribute.member.data == "_fields" and isinstance(fields := attribute.value.data, tuple):
                return (collections.namedtuple("Fields", list(map(str, fields)), rename=True),)
        for name in self.op.bases.data:
            cls = vars(builtins).get(name.removeprefix("builtins:"))
            if isinstance(cls, type) and issubclass(cls, BaseException):
                return (cls,)
        for name in (self.op.python_name.data, *self.op.bases.data):
            if name in _CONTAINER_CLASSES:
                return (_CONTAINER_CLASSES[name],)
        return ()

    def declared(self, slot: str) -> Attribute | ClassType | None:
        type_ = self.slots[slot].type if slot in self.slots else None
        if isinstance(type_, module.InterfaceType):
            return ClassType(StoredClass(self.stored, type_.data))
        return prim.ANY if type_ == prim.ANY else None

    def is_constant(self, slot: str) -> bool:
        return slot in self.slots and self.slots[slot].kind.data is module.SlotKind.CONSTANT

    def start(self, builder: ClassBuilder) -> None:
        program, known = builder.program, self.stored.python_classes
        names = (self.op.python_name.data, *self.op.bases.data)
        builder.set_lineage([program.python_name(known[name]) if name in known else name for name in names])
        importer = Importer(program, self.stored)
        for member in self.op.body.block.ops:
            if isinstance(member, module.MethodOp | module.ClassAttrOp) and member.member.data != CALL:
                importer.add_member(builder, member)
        if self.is_module and builder.has_hooks:
            builder.need("__call__")

    def add_member(self, builder: ClassBuilder, name: str) -> None:
        original = self.stored.python_classes.get(self.op.python_name.data)
        if self.is_module and add_call(builder, name):
            return
        if self.stored.has_source and original is not None:
            builder.program.source_of_class(original).add_member(builder, name)


class Importer:
    """Copies what is needed of one stored program into one program."""

    def __init__(self, program: Program, stored: StoredProgram) -> None:
        self.program, self.stored = program, stored
        self._refs = program.imported.setdefault(stored, {})

    def ref(self, symbol: str) -> Ref:
        """What a symbol of the stored program is called here."""
        if symbol in self._refs:
            return self._refs[symbol]
        program, op = self.program, self.stored.symbols[symbol]
        if isinstance(op, module.FuncOp):
            self._refs[symbol] = Ref(program.new_symbol(symbol, "."))
            program.later(lambda: program.module.body.block.add_op(self._copy(op)))
        elif isinstance(op, module.TypeOp):
            source = StoredClass(self.stored, symbol)
            slots = tuple(Slot(name) for name in source.slots)
            self._refs[symbol] = program.class_builder(ClassType(source, slots), not source.is_interface).ref
        elif isinstance(obj := self.stored.objects[symbol], Namespace):
            assert isinstance(op, module.InstanceOp)
            self._refs[symbol] = self._namespace(obj, op)
        else:
            self._refs[symbol] = program.pin(obj, symbol)
        return self._refs[symbol]

    def _namespace(self, original: Namespace, op: module.InstanceOp) -> Ref:
        namespace = self.program.adopt_namespace(dataclasses.replace(original, used={}))
        for name, _ in op.state.data:
            self.program.variable(namespace, name)
        return self.program.pin(namespace, namespace.title)

    def add_member(self, builder: ClassBuilder, member: module.MethodOp | module.ClassAttrOp) -> None:
        builder.reserve(member.member.data)
        self.program.later(lambda: builder.add(self._copy(member, builder.self_type)))

    def _change(self, term: Term) -> Term:
        match term:
            case Ref(symbol):
                return self.ref(symbol)
            case Token(module.CALLBACK, name) if name in self.stored.callbacks:
                return self.program.callback_term(self.stored.callbacks[name])
            case module.InterfaceType():
                return module.InterfaceType(self.ref(term.data).symbol)
            case module.ObjectType():
                return prim.ANY
        return term

    def _copy(self, original: OpT, receiver: Attribute | None = None) -> OpT:
        op = changed_copy(original, self._change)
        if isinstance(op, module.MethodOp) and op.kind.data.takes_instance and receiver:
            if op.body.block.args and not op.parameter_names[0].startswith("*"):
                Rewriter.replace_value_with_new_type(op.body.block.args[0], receiver)
        for old, new in list(zip(original.walk(), op.walk())):
            if isinstance(new, module.GetAttrOp | module.SetAttrOp | module.MethodCallOp):
                self._retype(new, old)
        return op

    def _retype(self, op: module.GetAttrOp | module.SetAttrOp | module.MethodCallOp, original: Operation) -> None:
        """Make a use of a member agree with the class that its receiver has now."""
        program, name, receiver = self.program, module.accessed_member(op), op.operands[0]
        cls = program.by_symbol[receiver.type.data] if isinstance(receiver.type, module.SymbolType) else None
        if not isinstance(receiver.type, module.ObjectType):
            program.need_everywhere(name)
        has_member = cls is not None and (cls.need(name) or (name == "__call__" and cls.need("forward")))
        slot = cls.slots.get(name) if cls is not None else None
        is_misfit = isinstance(op, module.SetAttrOp) and slot is not None and slot.type != prim.ANY
        if cls is not None and (is_misfit or not has_member):
            op.operands[0] = Builder.at(op).value(prim.CastOp, [receiver], prim.ANY)
        if isinstance(op, module.GetAttrOp):
            before, now = original.results[0].type, slot.type if slot is not None else prim.ANY
            # What is computed from the result was typed for what it was. Object types have been taken out of that.
            is_kept = now == changed_type(before, self._change) or isinstance(before, module.ObjectType)
            Rewriter.replace_value_with_new_type(op.result, now if is_kept else prim.ANY)
        elif isinstance(op, module.CallInterfaceOp) and not isinstance(op.receiver.type, module.InterfaceType):
            replace(op, [Builder.at(op).value(module.CallMethodOp, op.operands, op.result.type, **op.properties)])
