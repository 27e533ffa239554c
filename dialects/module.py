"""The `module` dialect: classes, interfaces, instances and functions.

Types live in classes and values in instances. Equal instances share one class, and so one copy of its methods:

    module.class @Scale, "model:Scale", [] {
      module.slot "factor", "attribute", !prim.int
      module.method "forward", "method" (%self: !module.object<@Scale>, %x: !prim.any) -> !prim.any
          parameters ["self", "x"] {
        %factor = module.get_attr "factor" (%self) : !prim.int
        %0 = prim.mul(%x, %factor) : !prim.any
        prim.return(%0)
      }
    }
    module.instance @double, @Scale, [["factor", 2]]
    module.instance @triple, @Scale, [["factor", 3]]
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from enum import StrEnum, auto
from typing import ClassVar, Self, TypeVar, cast
from weakref import WeakValueDictionary

from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Attribute, Data, Dialect, Operation, SSAValue, TypeAttribute
from xdsl.irdl import (
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.traits import HasParent, IsolatedFromAbove, NoTerminator

from tensorscript.dialects import aten, prim
from tensorscript.dialects.ir.attributes import (
    AnyTerm,
    Bindings,
    BindingsAttr,
    NamesAttr,
    SymbolAttr,
    Typed,
    Word,
    bindings_in,
)
from tensorscript.dialects.ir.base import CallLikeOp, CompactOp, expect, parse_property, spell_property
from tensorscript.dialects.terms import (
    Builtin,
    Container,
    ContainerKind,
    Input,
    Record,
    Ref,
    Term,
    TermAttr,
    spell,
    subterms,
)

OpT = TypeVar("OpT", bound=Operation)
NN_MODULE = "torch.nn.modules.module:Module"
OWNER = ".owner"
"""After the name of a reflected operator, the class attribute that names the class which defines it."""
VIRTUAL_BASES = "_virtual_bases"
"""The class attribute that names what a class is an instance of without deriving from it."""
CACHED = ".cached"
"""Ends the name of the method that computes an attribute when it is first read."""
REGISTER = "register "
"""Assigning a `Registration` to this and a name makes the attribute of that name one."""
CALLBACK = "callback"
"""The kind of the `Token` that names a function which is left to Python."""


class Registration(StrEnum):
    PARAMETER = auto()
    BUFFER = auto()
    TRANSIENT = auto()
    """A buffer that `state_dict` leaves out."""


class SlotKind(StrEnum):
    ATTRIBUTE = auto()
    CONSTANT = auto()
    PARAMETER = auto()
    BUFFER = auto()
    SUBMODULE = auto()


class MethodKind(StrEnum):
    METHOD = auto()
    STATICMETHOD = auto()
    CLASSMETHOD = auto()
    PROPERTY = auto()
    SETTER = auto()

    @property
    def takes_instance(self) -> bool:
        """Whether the first parameter is an object of the class."""
        return self not in (MethodKind.STATICMETHOD, MethodKind.CLASSMETHOD)


TENSOR_SLOTS = {SlotKind.PARAMETER: "_parameters", SlotKind.BUFFER: "_buffers"}
REGISTRIES = {**TENSOR_SLOTS, SlotKind.SUBMODULE: "_modules"}
"""The dict in which `nn.Module` keeps each kind of slot."""


@irdl_attr_definition
class SlotKindAttr(Word[SlotKind]):
    """Where a module keeps a slot, and whether it may change."""

    name = "module.slot_kind"


@irdl_attr_definition
class MethodKindAttr(Word[MethodKind]):
    """How a method is bound."""

    name = "module.method_kind"


class SymbolType(Data[str], TypeAttribute):
    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> str:
        with parser.in_angle_brackets():
            return parser.parse_symbol_name().data

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{spell(Ref(self.data))}>")


@irdl_attr_definition
class ObjectType(SymbolType):
    """An instance of a `module.class`."""

    name = "module.object"


@irdl_attr_definition
class InterfaceType(SymbolType):
    """An instance of any class that conforms to a `module.interface`."""

    name = "module.interface"


class SymbolOp(CompactOp):
    """An operation that a `Ref` can name."""

    sym = prop_def(SymbolAttr)

    @property
    def symbol(self) -> str:
        return self.sym.data.symbol

    def verify_(self) -> None:
        expect(find(self, self.symbol, SymbolOp) is self, f"@{self.symbol} is defined twice")


def symbol_table(program: Operation) -> dict[str, SymbolOp]:
    return {op.symbol: op for op in reversed(program.regions[0].block.ops) if isinstance(op, SymbolOp)}


_last_table: WeakValueDictionary[str, SymbolOp] = WeakValueDictionary()


def find(user: Operation, symbol: str, kind: type[OpT]) -> OpT | None:
    """The definition of a symbol in the program that holds `user`."""
    program: Operation | None = user
    while program is not None and not isinstance(program, ModuleOp):
        program = program.parent_op()
    if program is None:
        return None
    found = _last_table.get(symbol)
    # Verifying asks once for each use, so the table is kept for as long as it is right.
    if found is None or found.parent_op() is not program or found.symbol != symbol:
        _last_table.clear()
        _last_table.update(symbol_table(program))
        found = _last_table.get(symbol)
    return found if isinstance(found, kind) else None


def _expect_defined(op: Operation, term: Term) -> None:
    for part in subterms(term):
        if isinstance(part, Ref):
            expect(find(op, part.symbol, SymbolOp), f"@{part.symbol} is not defined")


class FunctionLikeOp(CompactOp):
    """Code with Python's parameters: `name(%a: type, ...) -> type parameters [...] defaults [...] {...}`.

    `parameters` names the arguments as a `def` would: `"*args"`, `"**kwargs"`, and the markers `"/"` and `"*"`.
    """

    parameters = prop_def(NamesAttr)
    defaults = prop_def(BindingsAttr)
    returns = prop_def(TypeAttribute)
    body = region_def("single_block")
    HEAD: ClassVar[tuple[str, ...]]

    @property
    def title(self) -> str:
        """The name of the function or method."""
        return self.symbol if isinstance(self, SymbolOp) else cast(MemberOp, self).member.data

    @property
    def parameter_names(self) -> list[str]:
        return [name for name in self.parameters.data if name not in ("/", "*")]

    def verify_signature(self) -> None:
        names, defaults = self.parameters.data, self.defaults.data
        expect(len(self.parameter_names) == len(self.body.block.args), "needs one name for each argument")
        expect(all(name in names for name, _ in defaults), "a default must name a parameter")
        _expect_defined(self, defaults)

    def print(self, printer: Printer) -> None:
        def print_argument(argument: SSAValue) -> None:
            printer.print_operand(argument)
            printer.print_string(f": {argument.type}")

        printer.print_string(" " + ", ".join(spell_property(self, name) for name in self.HEAD) + " ")
        with printer.in_parens():
            printer.print_list(self.body.block.args, print_argument)
        printer.print_string(f" -> {self.returns} parameters {self.parameters.text} ")
        if self.defaults.data:
            printer.print_string(f"defaults {self.defaults.text} ")
        printer.print_region(self.body, print_entry_block_args=False)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        head: dict[str, Attribute] = {}
        for name in cls.HEAD:
            if head:
                parser.parse_punctuation(",")
            head[name] = parse_property(parser, cls.property_classes()[name], name)
        arguments = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parser.parse_argument)
        parser.parse_punctuation("->")
        head["returns"] = parser.parse_type()
        parser.parse_keyword("parameters")
        head["parameters"], head["defaults"] = parse_property(parser, NamesAttr, "parameters"), BindingsAttr.of(())
        if parser.parse_optional_keyword("defaults"):
            head["defaults"] = parse_property(parser, BindingsAttr, "defaults")
        return cls.create(properties=head, regions=[parser.parse_region(arguments)])


@irdl_op_definition
class FuncOp(FunctionLikeOp, SymbolOp):
    """A function."""

    name = "module.func"
    HEAD: ClassVar[tuple[str, ...]] = ("sym",)
    traits = traits_def(IsolatedFromAbove(), HasParent(ModuleOp))

    def verify_(self) -> None:
        super().verify_()
        self.verify_signature()


class MemberOp(CompactOp):
    """What a class or an interface holds."""

    member = prop_def(StringAttr)


class TypeOp(SymbolOp):
    """A class or an interface."""

    python_name = prop_def(StringAttr)
    """`module:qualname`."""
    bases = prop_def(NamesAttr)
    """The Python names of the classes that it derives from, nearest first."""
    body = region_def("single_block")
    traits = traits_def(NoTerminator(), HasParent(ModuleOp))

    def members(self, kind: type[OpT]) -> Iterator[OpT]:
        return (op for op in self.body.block.ops if isinstance(op, kind))

    def slot(self, name: str) -> SlotOp | None:
        return next((op for op in self.members(SlotOp) if op.member.data == name), None)

    def method(self, name: str, *kinds: str) -> MethodOp | None:
        found = (op for op in self.members(MethodOp) if op.member.data == name)
        return next((op for op in found if not kinds or op.kind.data in kinds), None)

    def has_member(self, name: str) -> bool:
        return any(op.member.data in (name, "__getattr__") for op in self.members(MemberOp))

    @property
    def is_module(self) -> bool:
        return NN_MODULE in (self.python_name.data, *self.bases.data)

    def verify_(self) -> None:
        super().verify_()
        seen = set()
        for op in self.body.block.ops:
            expect(isinstance(op, MemberOp), f"{op.name} cannot be a member")
            assert isinstance(op, MemberOp)
            is_setter = isinstance(op, MethodOp) and op.kind.data is MethodKind.SETTER
            key = (spell(op.member.data), isinstance(op, SlotOp), is_setter)
            expect(key not in seen, f"the member {key[0]} is defined twice")
            seen.add(key)


@irdl_op_definition
class ClassOp(TypeOp):
    """A class type: a Python class with the types of its slots, and the methods that the program can reach."""

    name = "module.class"


@irdl_op_definition
class InterfaceOp(TypeOp):
    """The methods that a class must have to stand in a slot or variable of this type."""

    name = "module.interface"

    def mismatch(self, candidate: ClassOp) -> str | None:
        """Why `candidate` does not conform, if it does not."""
        for wanted in self.members(MethodOp):
            name = wanted.member.data
            found = candidate.method(name, MethodKind.METHOD)
            if found is None:
                return f"it has no method {name}{wanted.signature}"
            if not found.can_replace(wanted):
                return f"its method {name}{found.signature} does not fit {name}{wanted.signature}"
        return None


@irdl_op_definition
class SlotOp(MemberOp):
    """A value that each instance holds: an `attribute`, `constant`, `parameter`, `buffer` or `submodule`."""

    name = "module.slot"
    kind = prop_def(SlotKindAttr)
    type = prop_def(TypeAttribute)
    traits = traits_def(HasParent(ClassOp))

    def verify_(self) -> None:
        if isinstance(declared := self.type, SymbolType):
            kind = ClassOp if isinstance(declared, ObjectType) else InterfaceOp
            expect(find(self, declared.data, kind), f"@{declared.data} is no {kind.name}")


@irdl_op_definition
class ClassAttrOp(MemberOp):
    """A value that belongs to the class, and that a slot of the same name hides."""

    name = "module.class_attr"
    value = prop_def(TermAttr)
    traits = traits_def(HasParent(ClassOp))

    def verify_(self) -> None:
        _expect_defined(self, self.value.data)


def python_spelling(type_: Attribute) -> str:
    """A declared type as an annotation would give it."""
    if isinstance(type_, prim.UnionType):
        return " | ".join(map(python_spelling, type_.arguments))
    if isinstance(type_, SymbolType):
        return type_.data
    name = type_.name.split(".")[1]
    if isinstance(type_, prim.GenericType):
        return f"{name}[{', '.join(map(python_spelling, type_.arguments))}]"
    return name.title() if name in ("tensor", "any", "none") else name


@irdl_op_definition
class MethodOp(FunctionLikeOp, MemberOp):
    """A `method`, `staticmethod`, `classmethod`, `property` or `setter`.

    A method that `super()` reaches is named `super(Owner).name`.
    """

    name = "module.method"
    HEAD: ClassVar[tuple[str, ...]] = ("member", "kind")
    kind = prop_def(MethodKindAttr)
    traits = traits_def(IsolatedFromAbove(), HasParent(ClassOp, InterfaceOp))

    @property
    def signature(self) -> str:
        typed = zip(self.parameter_names[1:], self.body.block.args[1:])
        parameters = ", ".join(n if a.type == prim.ANY else f"{n}: {python_spelling(a.type)}" for n, a in typed)
        return f"({parameters}) -> {python_spelling(self.returns)}"

    def refusal(self, positional: int, keywords: Sequence[str]) -> str | None:
        """Why a call with so many positional arguments, the receiver included, and these keywords fails."""
        names = [name for name in self.parameters.data if name != "/"]
        star = next((i for i, name in enumerate(names) if name.startswith("*")), len(names))
        takes_any_number = any(name.startswith("*") and name != "*" and not name.startswith("**") for name in names)
        if positional > star and not takes_any_number:
            return f"takes at most {star} positional argument(s), not {positional}"
        rest = [name for name in names[min(positional, star) :] if not name.startswith("*")]
        if not any(name.startswith("**") for name in names) and (extra := set(keywords) - set(rest)):
            return f"has no parameter '{min(extra)}'"
        if missing := [name for name in rest if name not in (*keywords, *dict(self.defaults.data))]:
            return f"needs a value for '{missing[0]}'"
        return None

    def can_replace(self, wanted: MethodOp) -> bool:
        """Whether every call that `wanted` declares is one that this method accepts."""
        pairs = zip(self.body.block.args[1:], wanted.body.block.args[1:])
        return (
            self.refusal(len(wanted.body.block.args), ()) is None
            and all(_may_hold(ours.type, theirs.type) for ours, theirs in pairs)
            and _may_hold(wanted.returns, self.returns)
        )

    def verify_(self) -> None:
        self.verify_signature()
        owner = self.parent_op()
        arguments = self.body.block.args
        if isinstance(owner, ClassOp) and self.kind.data.takes_instance and arguments:
            is_own = arguments[0].type == ObjectType(owner.symbol) or self.parameter_names[0].startswith("*")
            expect(is_own, f"the receiver must be an object of @{owner.symbol}")


def _may_hold(declared: Attribute, actual: Attribute) -> bool:
    # Annotations name Python classes, and one of those can have several class types.
    return prim.may_hold(declared, actual) or (isinstance(declared, SymbolType) and isinstance(actual, SymbolType))


def _refusal(user: Operation, declared: Attribute, actual: Attribute) -> str | None:
    """Why a value of type `actual` cannot stand where `declared` is expected."""
    if isinstance(declared, InterfaceType) and isinstance(actual, ObjectType):
        interface, cls = find(user, declared.data, InterfaceOp), find(user, actual.data, ClassOp)
        reason = interface.mismatch(cls) if interface and cls else "one of them is not defined"
        return reason and f"@{actual.data} does not conform to @{declared.data}: {reason}"
    return None if prim.may_hold(declared, actual) else f"expected {declared}, not {actual}"


def type_of_term(user: Operation, term: Term) -> Attribute:
    match term:
        case Input(type=declared):
            return prim.TENSOR if isinstance(declared, aten.TensorType) else declared
        case Ref(symbol):
            instance = find(user, symbol, InstanceOp)
            return prim.FUNCTION if instance is None else ObjectType(instance.cls.data.symbol)
        case tuple():
            return prim.TupleType.of(*[type_of_term(user, part) for part in term])
        case Container(kind=ContainerKind.LIST):
            return prim.ListType.of(prim.ANY)
        case Builtin() | Record() | Container():
            return prim.ANY
    return prim.SCALAR_TYPES.get(type(term), prim.ANY)


@irdl_op_definition
class InstanceOp(SymbolOp):
    """An object that exists before the call, with a `[name, value]` pair for each slot of its class."""

    name = "module.instance"
    cls = prop_def(SymbolAttr)
    state = prop_def(BindingsAttr)
    traits = traits_def(HasParent(ModuleOp))

    def verify_(self) -> None:
        super().verify_()
        cls = find(self, self.cls.data.symbol, ClassOp)
        expect(cls, f"{self.cls.text} is no class")
        state = self.state.data
        _expect_defined(self, state)
        assert cls is not None
        slots = {slot.member.data: slot.type for slot in cls.members(SlotOp)}
        for name, value in state:
            expect(name in slots, f"@{cls.symbol} has no slot '{name}'")
            reason = _refusal(self, slots.pop(name), type_of_term(self, value))
            expect(reason is None, f"slot '{name}': {reason}")
        expect(not slots, f"gives no value for the slot '{next(iter(slots), '')}'")


@irdl_attr_definition
class ArgumentsAttr(Typed[tuple[AnyTerm, ...]]):
    """The positional arguments of a call."""

    name = "module.arguments"


@irdl_op_definition
class EntryOp(CompactOp):
    """The call to compile: a callee, its arguments, and `[name, value]` pairs of keyword arguments.

    `observed` holds `[site, values]` pairs: what earlier runs found where the code needs to know a value.
    `modes` holds `[name, value]` pairs for torch's settings: `["grad", false]` and `["default_dtype", float64]`.
    """

    name = "module.entry"
    callee = prop_def(TermAttr)
    arguments = prop_def(ArgumentsAttr)
    keywords = opt_prop_def(BindingsAttr)
    observed = opt_prop_def(BindingsAttr)
    modes = opt_prop_def(BindingsAttr)
    traits = traits_def(HasParent(ModuleOp))

    @property
    def keyword_arguments(self) -> Bindings:
        return bindings_in(self.keywords)

    def verify_(self) -> None:
        _expect_defined(self, (self.callee.data, self.arguments.data, self.keyword_arguments))


def _type_of_receiver(op: Operation) -> TypeOp | None:
    receiver = op.operands[0].type
    if not isinstance(receiver, SymbolType):
        return None
    found = find(op, receiver.data, TypeOp)
    expect(found, f"@{receiver.data} is not defined")
    return found


def _accessed_slot(op: GetAttrOp | SetAttrOp) -> SlotOp | None:
    if (cls := _type_of_receiver(op)) is None:
        return None
    expect(cls.has_member(op.member.data), f"@{cls.symbol} has no member {spell(op.member.data)}")
    return cls.slot(op.member.data)


@irdl_op_definition
class GetAttrOp(CompactOp):
    """`object.member`, for a value of any type."""

    name = "module.get_attr"
    member = prop_def(StringAttr)
    object = operand_def()
    result = result_def()

    def verify_(self) -> None:
        if slot := _accessed_slot(self):
            fits = self.result.type in (slot.type, prim.ANY)
            expect(fits, f"the slot {spell(self.member.data)} has type {slot.type}, not {self.result.type}")


@irdl_op_definition
class SetAttrOp(CompactOp):
    """`object.member = value`."""

    name = "module.set_attr"
    member = prop_def(StringAttr)
    object = operand_def()
    value = operand_def()

    def verify_(self) -> None:
        if slot := _accessed_slot(self):
            expect(slot.kind.data is not SlotKind.CONSTANT, f"{spell(self.member.data)} is a constant")
            reason = _refusal(self, slot.type, self.value.type)
            expect(reason is None, f"slot {spell(self.member.data)}: {reason}")


class MethodCallOp(CallLikeOp):
    target = prop_def(StringAttr)
    labels = opt_prop_def(NamesAttr)
    receiver = operand_def()
    arguments = var_operand_def()
    result = result_def()

    def verify_(self) -> None:
        super().verify_()
        cls, name = _type_of_receiver(self), self.target.data
        if cls is None:
            return
        if name == "__call__" and cls.is_module and not cls.method(name):
            name = "forward"
        expect(cls.has_member(name), f"@{cls.symbol} has no method {spell(name)}")
        labels = [label for label, _ in self.labelled_operands]
        method = cls.method(name, MethodKind.METHOD)
        if method and not cls.slot(name) and not any(label.startswith("*") for label in labels):
            reason = method.refusal(labels.count(""), [label for label in labels if label])
            expect(reason is None, f"{spell(name)} of @{cls.symbol} {reason}")


@irdl_op_definition
class CallMethodOp(MethodCallOp):
    """`receiver.target(arguments)`. On a module, `__call__` runs `forward` and any hooks."""

    name = "module.call_method"


@irdl_op_definition
class CallInterfaceOp(MethodCallOp):
    """Calls a method of an interface, on whichever class the receiver has."""

    name = "module.call_interface"

    def verify_(self) -> None:
        expect(isinstance(self.receiver.type, InterfaceType), "the receiver must have an interface type")
        super().verify_()


def accessed_member(op: Operation) -> str:
    """The attribute that an operation reads or assigns, or the method that it calls. Empty for any other."""
    if isinstance(op, MethodCallOp):
        return op.target.data
    return op.member.data if isinstance(op, GetAttrOp | SetAttrOp) else ""


@irdl_op_definition
class ConformOp(CompactOp):
    """An object as a value of an interface type, to which its class must conform."""

    name = "module.conform"
    object = operand_def()
    result = result_def(InterfaceType)

    def verify_(self) -> None:
        if isinstance(self.object.type, ObjectType):
            reason = _refusal(self, self.result.type, self.object.type)
            expect(reason is None, str(reason))


Module = Dialect(
    "module",
    [
        *(ClassOp, InterfaceOp, SlotOp, ClassAttrOp, MethodOp, FuncOp, InstanceOp, EntryOp),
        *(GetAttrOp, SetAttrOp, CallMethodOp, CallInterfaceOp, ConformOp),
    ],
    [ObjectType, InterfaceType, SlotKindAttr, MethodKindAttr, ArgumentsAttr],
)
