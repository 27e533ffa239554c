"""The classes of an archive: modules, plain classes, named tuples, enums and interfaces."""

from __future__ import annotations

import ast
import re
from collections import OrderedDict
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from xdsl.ir import Attribute

from tensorscript.dialects import module, prim
from tensorscript.dialects.ir.builder import create
from tensorscript.frontend.class_types import HOOKS, SOURCE, ClassType
from tensorscript.frontend.python.classes import add_call
from tensorscript.frontend.torchscript.code import ROOT, File, dotted
from tensorscript.frontend.torchscript.translator import translate

if TYPE_CHECKING:
    from tensorscript.frontend.program import ClassBuilder
    from tensorscript.frontend.torchscript.program import ArchiveProgram

_BASES = {"Module": module.NN_MODULE, "Enum": "enum:Enum", "NamedTuple": "builtins:tuple"}
_MANGLING = re.compile(r"\.___torch_mangle_\d+")


def child(self: Any, key: Any) -> Any:
    """An item of a `ModuleList` or `ModuleDict` that is chosen at run time."""
    return self._modules[key] if isinstance(key, str) else list(self._modules.values())[key]


class ArchiveClass:
    """A `ClassSource`."""

    def __init__(self, program: ArchiveProgram, qualified_name: str, file: File, definition: ast.ClassDef) -> None:
        self.program, self.qualified_name, self.file, self.name = program, qualified_name, file, definition.name
        self.base = dotted(definition.bases[0]) if definition.bases else ""
        self.is_module, self.is_interface = self.base == "Module", self.base.endswith("Interface")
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
                    self.values.update({name: value} if value else {})
                case ast.Assign([ast.Subscript(ast.Name("__annotations__"), ast.Constant(str(name)))], declared):
                    self.fields[name] = declared
                case ast.Assign([ast.Name(name)], value):
                    self.values[name] = value

    def listed(self, name: str) -> Sequence[str]:
        return [*self.program.evaluate(self.values[name])] if name in self.values else []

    def field_class(self, name: str) -> ArchiveClass | None:
        return self.program.find_class(dotted(self.fields[name])) if name in self.fields else None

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
        builder.set_lineage([self.python_name, original, *[_BASES[base] for base in _BASES if base == self.base]])
        for name in (*self.methods, *["__call__"] * builder.has_hooks):
            builder.need(name)
        if self.is_module and "__len__" in self.methods and "__getitem__" not in self.methods:
            builder.add_method("__getitem__", "method", child)
        if self.base == "NamedTuple":
            builder.add_attribute("_fields", tuple(self.fields))
        if self.base == "Enum":
            builder.add_attribute("_member_order", tuple(self.members))
            for name, member in self.members.items():
                builder.add_attribute(name, member)

    def add_member(self, builder: ClassBuilder, name: str) -> None:
        if (self.is_module and add_call(builder, name)) or name not in self.methods:
            return

        def run() -> None:
            kinds = {"is_declaration": self.is_interface, "is_entry": self.is_module}
            body, properties = translate(self.program, self.file, self.methods[name], builder.self_type, **kinds)
            properties.update({"member": name, "kind": "method"})
            builder.add(create(module.MethodOp, (), (), [body], **properties))

        builder.reserve(name)
        self.program.later(run)

    # Its objects, as the snapshot takes them

    @cached_property
    def python_class(self) -> type:
        return type(self.name, (tuple,) if self.base == "NamedTuple" else (), {SOURCE: self})

    @cached_property
    def members(self) -> dict[str, Any]:
        """Those of an enum."""
        found = {name: self.python_class() for name in self.values}
        for name, member in found.items():
            vars(member).update(name=name, value=ast.literal_eval(self.values[name]))
        return found

    def fill(self, obj: Any, attributes: dict[str, Any]) -> None:
        """Give an object its attributes, its constants and its hooks."""
        own = vars(obj)
        constants = {name: self.program.evaluate(self.values[name]) for name in self.fields if name in self.values}
        typed = {name: self.program.typed(value, self.fields[name]) for name, value in attributes.items()}
        if not self.is_module:
            own.update(typed)
            return
        own.update({name: {} for name in module.REGISTRIES.values()}, _forward_hooks_always_called={}, training=False)
        for hooks, with_keywords in HOOKS.items():
            functions = [self.program.hook(self, name) for name in self.listed(f"_{hooks}__")]
            own.update({hooks: OrderedDict(enumerate(functions)), with_keywords: {}})
        registries = {name: kind for kind in ("_parameters", "_buffers") for name in self.listed(f"_{kind}__")}
        for name, value in (typed | constants).items():
            is_child = getattr(self.field_class(name), "base", "").startswith("Module")
            (own["_modules"] if is_child else own[registries[name]] if name in registries else own)[name] = value
