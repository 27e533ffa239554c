"""A program whose classes and functions come from an archive."""

from __future__ import annotations

import ast

from xdsl.ir import Attribute

from tensorscript.dialects.terms import Ref, Term
from tensorscript.frontend.class_types import SOURCE, ClassType, Slot
from tensorscript.frontend.program import Translation
from tensorscript.frontend.python.program import PythonProgram
from tensorscript.frontend.torchscript.definitions import Archive, ArchiveClass, ArchiveFunction
from tensorscript.frontend.torchscript.translator import translate


class ArchiveProgram(PythonProgram):
    """The stand-ins that its code calls come from Python's source."""

    def __init__(self, archive: Archive) -> None:
        super().__init__()
        self.archive = archive

    def translate_method(
        self, function: object, receiver: Attribute | None, definition: ast.FunctionDef | None, is_declaration: bool
    ) -> Translation:
        if isinstance(function, ArchiveFunction):
            return translate(self, self.archive, function, receiver, is_declaration)
        return super().translate_method(function, receiver, definition, is_declaration)

    def code_term(self, obj: object) -> Term:
        if isinstance(obj, type) and SOURCE in vars(obj):
            return self.class_ref(obj)
        if not isinstance(obj, ArchiveFunction):
            return super().code_term(obj)
        if obj not in self.functions:
            ref = self.functions[obj] = Ref(self.new_symbol(obj.definition.name))
            self.later(lambda: self.add_function(ref, translate(self, self.archive, obj)))
        return self.functions[obj]

    def class_ref(self, cls: type, is_constructible: bool = True) -> Ref:
        if not isinstance(source := vars(cls).get(SOURCE), ArchiveClass):
            return super().class_ref(cls, is_constructible)
        slots = () if source.base else tuple(map(Slot, source.fields))
        return self.class_builder(ClassType(source, slots), is_constructible=not source.is_interface).ref
