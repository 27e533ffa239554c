"""A program whose classes and functions come from an archive."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tensorscript.dialects import prim
from tensorscript.dialects.errors import LoadError
from tensorscript.dialects.terms import Opaque, Ref, Term, Token
from tensorscript.frontend import library
from tensorscript.frontend.class_types import SOURCE, ClassType, CodeValue, Slot
from tensorscript.frontend.program import Program
from tensorscript.frontend.snapshot import Namespace
from tensorscript.frontend.stored import StoredConstant
from tensorscript.frontend.torchscript import hints
from tensorscript.frontend.torchscript.classes import ArchiveClass
from tensorscript.frontend.torchscript.code import ROOT, Code, File, dotted
from tensorscript.frontend.torchscript.translator import translate


@dataclass(frozen=True)
class _Function(CodeValue):
    file: File
    definition: ast.FunctionDef


def device(name: str) -> StoredConstant:
    return StoredConstant(Token("device", name))


class ArchiveProgram(Program):
    def __init__(self, code: Code, version: int) -> None:
        super().__init__()
        self.code, self.version = code, version
        self.constants = Namespace("CONSTANTS", {}, False, {})
        self._archive_classes: dict[str, ArchiveClass] = {}

    def set_constants(self, values: Sequence[Any]) -> None:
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

    # Definitions

    def find_class(self, name: str) -> ArchiveClass | None:
        if name not in self._archive_classes:
            match self.code.find(name):
                case file, ast.ClassDef() as definition:
                    self._archive_classes[name] = ArchiveClass(self, name, file, definition)
        return self._archive_classes.get(name)

    def definition(self, name: str) -> Any:
        """The class, function or member of an enum that has this name."""
        if (cls := self.find_class(name)) is not None:
            return cls.python_class
        if (found := self.code.find(name)) is not None:
            return _Function(*found)  # type: ignore[arg-type]
        owner, _, member = name.rpartition(".")
        if (cls := self.find_class(owner)) is not None and cls.base == "Enum" and member in cls.members:
            return cls.members[member]
        if owner.startswith(f"{ROOT}.torch.classes."):
            what = name.removeprefix(f"{ROOT}.torch.classes.")
            kind = "quantized, which is" if re.match(r"quantized|rnn\.Cell", what) else "tied to C++, which is"
            raise LoadError(f"the TorchScript archive holds a {what}, so it is {kind} not supported")
        raise LoadError(f"the file is damaged: it uses {name}, which it does not define")

    def definition_term(self, name: str) -> Term:
        found = self.definition(name)
        return self.code_term(found) if isinstance(found, type | _Function) else self.pin(found, name.split(".")[-1])

    def hook(self, cls: ArchiveClass, name: str) -> _Function:
        return _Function(cls.file, cls.methods[name])

    def code_term(self, obj: Any) -> Term:
        if isinstance(obj, type) and SOURCE in vars(obj):
            return self.class_ref(obj)
        if not isinstance(obj, _Function):
            return super().code_term(obj)
        if obj not in self.functions:
            ref = self.functions[obj] = Ref(self.new_symbol(obj.definition.name))
            self.later(lambda: self.add_function(ref, *translate(self, obj.file, obj.definition)))
        return self.functions[obj]

    def class_ref(self, cls: type) -> Ref:
        if not isinstance(source := vars(cls).get(SOURCE), ArchiveClass):
            return super().class_ref(cls)
        names = () if source.base else source.fields
        slots = tuple(Slot(name, "attribute", prim.ANY) for name in names)
        return self.class_builder(ClassType(source, slots), not source.is_interface).ref

    # Values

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

    def default_term(self, node: ast.expr, name: str) -> Term:
        value = self.evaluate(node)
        # The argument is converted to its declared type, so each call gets a list of its own.
        value = tuple(value) if isinstance(value, list) else value
        return self.fixed_term(value, self.new_symbol(name) if isinstance(node, ast.Dict | ast.Attribute) else name)

    def typed(self, value: Any, declared: ast.expr | None) -> Any:
        """A value with named tuples where its type has them: an archive keeps them as plain ones."""
        name, arguments = hints.parts(declared)
        if declared is None or not any(isinstance(node, ast.Attribute) for node in ast.walk(declared)):
            return value
        if type(value) is tuple and (cls := self.find_class(name)) is not None and cls.base == "NamedTuple":
            return cls.python_class(map(self.typed, value, cls.fields.values()))
        if type(value) is tuple and name == "Tuple":
            return tuple(map(self.typed, value, arguments))
        if type(value) is list and name == "List":
            value[:] = [self.typed(item, arguments[0]) for item in value]
        elif type(value) is dict and name == "Dict":
            value.update({key: self.typed(item, arguments[1]) for key, item in value.items()})
        return self.typed(value, arguments[0]) if name == "Optional" else value
