"""What an archive defines: its constants, functions and classes, as the Python objects that a snapshot takes."""

from __future__ import annotations

import ast
import math
import re
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from xdsl.ir import Attribute

from tensorscript.dialects import module, prim
from tensorscript.dialects.errors import LoadError
from tensorscript.dialects.module import MethodKind
from tensorscript.dialects.terms import Opaque, Token
from tensorscript.frontend import library
from tensorscript.frontend.class_types import HOOKS, SOURCE, ClassType, CodeValue
from tensorscript.frontend.program import ClassBuilder, add_call
from tensorscript.frontend.snapshot import Namespace
from tensorscript.frontend.stored import StoredConstant
from tensorscript.frontend.torchscript import hints
from tensorscript.frontend.torchscript.code import ROOT, Code, File, dotted

MODULE, ENUM, NAMED_TUPLE = "Module", "Enum", "NamedTuple"
"""The bases of classes, as an archive's code spells them. An interface has others, and a plain class has none."""
_PYTHON_BASES = {MODULE: module.NN_MODULE, ENUM: "enum:Enum", NAMED_TUPLE: "builtins:tuple"}
PACKED = re.compile(rf"{ROOT}\.torch\.classes\.(quantized\.(Linear|Conv[23]d)Packed|rnn\.Cell)ParamsBase")
"""The C++ classes that hold the weights of quantized layers. Here their objects are lists."""
_MANGLING = re.compile(r"\.___torch_mangle_\d+")


@dataclass(frozen=True)
class ArchiveFunction(CodeValue):
    file: File
    definition: ast.FunctionDef
    is_entry: bool = False
    """Whether Python can call it, so that its arguments must be converted to the declared types."""


def device(name: str) -> StoredConstant:
    return StoredConstant(Token("device", name))


def child(self: Any, key: Any) -> Any:
    """An item of a `ModuleList` or `ModuleDict` that is chosen at run time."""
    return self._modules[key] if isinstance(key, str) else list(self._modules.values())[key]


class ArchiveClass:
    """The `MemberSource` for a module, a plain class, a named tuple, an enum or an interface."""

    def __init__(self, archive: Archive, qualified_name: str, file: File, definition: ast.ClassDef) -> None:
        self.archive, self.qualified_name, self.file, self.name = archive, qualified_name, file, definition.name
        self.base = dotted(definition.bases[0]) if definition.bases else ""
        self.is_module, self.is_interface = self.base == MODULE, self.base.endswith("Interface")
        self.fields: dict[str, ast.expr] = {}
        """The types of its attributes."""
        self.values: dict[str, ast.expr] = {}
        """Constants, the members of an enum, and lists such as `__parameters__`."""
        self.methods: dict[str, ast.FunctionDef] = {}
        for node in definition.body:
            match node:
                case ast.FunctionDef(name):
                    self.methods[name] = node
                case ast.AnnAssign(ast.Name(name), declared, value):
                    self.fields[name] = declared
                    if value is not None:
                        self.values[name] = value
                case ast.Assign([ast.Subscript(ast.Name("__annotations__"), ast.Constant(str(name)))], declared):
                    self.fields[name] = declared
                case ast.Assign([ast.Name(name)], value):
                    self.values[name] = value

    def listed(self, name: str) -> Sequence[str]:
        return [*self.archive.evaluate(self.values[name])] if name in self.values else []

    def field_class(self, name: str) -> ArchiveClass | None:
        return self.archive.find_class(dotted(self.fields[name])) if name in self.fields else None

    @cached_property
    def python_name(self) -> str:
        return ":".join(self.qualified_name.rsplit(".", 1))

    @cached_property
    def _assigned(self) -> set[str]:
        nodes = (node for method in self.methods.values() for node in ast.walk(method))
        return {node.attr for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)}

    def declared(self, slot: str) -> Attribute | ClassType | None:
        if (cls := self.field_class(slot)) is not None and cls.is_interface:
            return ClassType(cls)
        return prim.ANY if slot in self._assigned else None

    def is_constant(self, slot: str) -> bool:
        return slot in self.fields and slot in self.values

    def start(self, builder: ClassBuilder) -> None:
        home = _MANGLING.sub("", self.qualified_name).rpartition(".")[0].removeprefix(ROOT).lstrip(".")
        original = f"{home or '__main__'}:{self.name}"
        lineage = [self.python_name, original]
        if self.base in _PYTHON_BASES:
            lineage.append(_PYTHON_BASES[self.base])
        builder.set_lineage(lineage)
        for name in self.methods:
            builder.need(name)
        if builder.has_hooks:
            builder.need("__call__")
        if self.is_module and "__len__" in self.methods and "__getitem__" not in self.methods:
            builder.add_method("__getitem__", MethodKind.METHOD, child)
        if self.base == NAMED_TUPLE:
            builder.add_attribute("_fields", tuple(self.fields))
        if self.base == ENUM:
            builder.add_attribute("_member_order", tuple(self.members))
            for name, member in self.members.items():
                builder.add_attribute(name, member)

    def add_member(self, builder: ClassBuilder, name: str) -> None:
        if self.is_module and add_call(builder, name):
            return
        if name in self.methods:
            method = ArchiveFunction(self.file, self.methods[name], is_entry=self.is_module)
            builder.add_method(name, MethodKind.METHOD, method)

    # Its objects, as the snapshot takes them

    @cached_property
    def python_class(self) -> type:
        return type(self.name, (tuple,) if self.base == NAMED_TUPLE else (), {SOURCE: self})

    @cached_property
    def members(self) -> dict[str, object]:
        """Those of an enum."""
        found = {name: self.python_class() for name in self.values}
        for name, member in found.items():
            vars(member).update(name=name, value=ast.literal_eval(self.values[name]))
        return found

    def fill(self, obj: object, attributes: Mapping[str, object]) -> None:
        """Give an object its attributes, its constants and its hooks."""
        own = vars(obj)
        constants = {name: self.archive.evaluate(self.values[name]) for name in self.fields if name in self.values}
        typed = {name: self.archive.typed(value, self.fields[name]) for name, value in attributes.items()}
        if not self.is_module:
            own.update(typed)
            return
        own.update({name: {} for name in module.REGISTRIES.values()}, _forward_hooks_always_called={}, training=False)
        for hooks, with_keywords in HOOKS.items():
            functions = [ArchiveFunction(self.file, self.methods[name]) for name in self.listed(f"_{hooks}__")]
            own.update({hooks: OrderedDict(enumerate(functions)), with_keywords: {}})
        registries = {name: kind for kind in ("_parameters", "_buffers") for name in self.listed(f"_{kind}__")}
        for name, value in (typed | constants).items():
            declared = self.field_class(name)
            if declared is not None and declared.base.startswith(MODULE):
                own["_modules"][name] = value
            elif name in registries:
                own[registries[name]][name] = value
            else:
                own[name] = value


class Archive:
    """Finds what a name or a constant expression in the code of one archive stands for."""

    def __init__(self, code: Code, version: int) -> None:
        self.code, self.version = code, version
        self.constants = Namespace("CONSTANTS")
        self._classes: dict[str, ArchiveClass] = {}

    def set_constants(self, values: Sequence[object]) -> None:
        self.constants.variables.update({f"c{position}": value for position, value in enumerate(values)})

    def constant(self, name: str) -> Any:
        if name not in self.constants.variables:
            raise LoadError(f"the file is damaged: its code uses the constant {name}, which it does not hold")
        return self.constants.variables[name]

    def integer_constant(self, name: str) -> int | None:
        """The number in a constant that is an int64 tensor without dimensions, unless code writes to it."""
        value = self.constant(name)
        is_integer = library.is_tensor(value) and value.ndim == 0 and str(value.dtype).endswith("int64")
        is_written = is_integer and any(self.code.mentions(f"_(CONSTANTS.{name}{end}") for end in ",)")
        return int(value) if is_integer and not is_written else None

    def find_class(self, name: str) -> ArchiveClass | None:
        if name not in self._classes:
            match self.code.find(name):
                case file, ast.ClassDef() as definition:
                    self._classes[name] = ArchiveClass(self, name, file, definition)
        return self._classes.get(name)

    def definition(self, name: str) -> Any:
        """The class, function or member of an enum that has this name."""
        if (cls := self.find_class(name)) is not None:
            return cls.python_class
        match self.code.find(name):
            case file, ast.FunctionDef() as function:
                return ArchiveFunction(file, function)
        owner, _, member = name.rpartition(".")
        if (cls := self.find_class(owner)) is not None and cls.base == ENUM and member in cls.members:
            return cls.members[member]
        if owner.startswith(f"{ROOT}.torch.classes."):
            what = name.removeprefix(f"{ROOT}.torch.classes.")
            raise LoadError(f"the TorchScript archive holds a {what}, which is tied to C++ and not supported")
        raise LoadError(f"the file is damaged: it uses {name}, which it does not define")

    def evaluate(self, node: ast.expr) -> Any:
        """The value of a constant or a default."""
        name = dotted(node.func if isinstance(node, ast.Call) else node)
        match node:
            case ast.Tuple(items) | ast.List(items):
                return (tuple if isinstance(node, ast.Tuple) else list)(map(self.evaluate, items))
            case ast.Dict(keys, values):
                return {ast.literal_eval(key): self.evaluate(value) for key, value in zip(keys, values) if key}
            case ast.UnaryOp(ast.USub(), ast.Name("inf")):
                return -math.inf
            case ast.Name("inf" | "nan"):
                return getattr(math, name)
            case ast.Attribute(ast.Name("CONSTANTS"), constant):
                return self.constant(constant)
            case ast.Attribute():
                return self.definition(name)
            case ast.Call(_, [_, value]) if name == "annotate":
                return self.evaluate(value)
            case ast.Call(_, [ast.Constant(str(where))]) if name == "torch.device":
                return device(where)
            case ast.Call(named, items):
                return self.typed(tuple(map(self.evaluate, items)), named)
        value = ast.literal_eval(node)
        is_plain = isinstance(value, bool | int | float | str | None)
        return value if is_plain else StoredConstant(Opaque(f"a {type(value).__name__} constant is not supported"))

    def typed(self, value: object, declared: ast.expr | None) -> object:
        """A value with named tuples where its type has them: an archive keeps them as plain ones."""
        name, arguments = hints.parts(declared)
        if declared is None or not any(isinstance(node, ast.Attribute) for node in ast.walk(declared)):
            return value
        if type(value) is tuple and (cls := self.find_class(name)) is not None and cls.base == NAMED_TUPLE:
            return cls.python_class(map(self.typed, value, cls.fields.values()))
        if type(value) is tuple and name == "Tuple":
            return tuple(map(self.typed, value, arguments))
        if type(value) is list and name == "List":
            value[:] = [self.typed(item, arguments[0]) for item in value]
        elif type(value) is dict and name == "Dict":
            value.update({key: self.typed(item, arguments[1]) for key, item in value.items()})
        return self.typed(value, arguments[0]) if name == "Optional" else value
