"""A program whose functions and classes are translated from Python's source."""

from __future__ import annotations

import ast
import types
from dataclasses import dataclass
from functools import partial

from xdsl.ir import Attribute

from tensorscript.dialects.operators.core.complex import COMPLEX_NUMBER
from tensorscript.dialects.terms import Builtin, Record, Ref, Term
from tensorscript.frontend import library, markers
from tensorscript.frontend.class_types import (
    SOURCE,
    ClassSource,
    ClassType,
    Slot,
    assigned_attributes,
    is_compiled_class,
)
from tensorscript.frontend.patches import is_disguised
from tensorscript.frontend.program import Program, Translation
from tensorscript.frontend.python.classes import PythonClass
from tensorscript.frontend.python.functions import translate
from tensorscript.frontend.python.hints import annotations_of
from tensorscript.frontend.python.trees import Given, function_template
from tensorscript.frontend.python.wrappers import unwrap
from tensorscript.frontend.stored import Importer, StoredClass, StoredCode, StoredConstant


@dataclass(frozen=True)
class _Callback:
    """A function as a value that is only handed back to Python."""

    function: types.FunctionType


def _calling_back(function: object) -> ast.FunctionDef | None:
    """The definition to compile for a function that is marked `ignore`; None for any other."""
    if markers.modifier_of(function) is not markers.Modifier.IGNORE or not isinstance(function, types.FunctionType):
        return None
    return function_template(
        "def function(*args, **kwargs): return call_python(callee, args, kwargs)",
        function.__code__.co_firstlineno,
        call_python=Given(Builtin("call_python")),
        callee=Given(_Callback(function)),
    )


class PythonProgram(Program):
    """It also takes objects whose classes are traced or stored, since each names its own `ClassSource`."""

    def source_of_class(self, cls: type) -> PythonClass:
        return PythonClass(cls)

    def overlooks_constants(self, source: ClassSource) -> bool:
        """The sizes of torch's layers are constants, so each `Conv2d` would have its methods translated again."""
        return self.is_transient and isinstance(source, PythonClass) and source.cls.__module__.startswith("torch.")

    def translate_method(
        self, function: object, receiver: Attribute | None, definition: ast.FunctionDef | None, is_declaration: bool
    ) -> Translation:
        function = unwrap(function)
        return translate(self, function, receiver, definition or _calling_back(function), is_declaration)

    def class_ref(self, cls: type, is_constructible: bool = True) -> Ref:
        if isinstance(given := vars(cls).get(SOURCE), StoredClass):
            return Importer(self, given.stored).ref(given.symbol)
        source = PythonClass(cls)
        if source.is_interface:
            return self.class_builder(ClassType(source)).ref
        names = () if source.is_module else sorted({*assigned_attributes(cls, after_init=False), *annotations_of(cls)})
        slots = tuple(Slot(name) for name in names if not isinstance(getattr(cls, name, None), property))
        return self.class_builder(ClassType(source, slots), is_constructible).ref

    def code_term(self, obj: object) -> Term:
        if isinstance(obj, StoredCode):
            return Importer(self, obj.stored).ref(obj.symbol)
        if isinstance(obj, StoredConstant):
            return obj.term
        if isinstance(obj, _Callback):
            return self.callback_term(obj.function)
        if isinstance(obj, complex):
            return Record(COMPLEX_NUMBER, (obj.real, obj.imag))
        return self._unwrapped_term(unwrap(obj))

    def _unwrapped_term(self, obj: object) -> Term:
        if isinstance(obj, types.FunctionType):
            return self._function_term(obj)
        if (known := library.builtin_term(obj)) is not None:
            return known
        if isinstance(obj, types.MethodType | types.BuiltinMethodType) and isinstance(owner := obj.__self__, type):
            if isinstance(obj, types.MethodType) or is_compiled_class(owner):
                self.need_everywhere(obj.__name__)
                return Record(Builtin("method"), (self.code_term(owner), obj.__name__))
        if isinstance(obj, type) and is_compiled_class(obj):
            return self.class_ref(obj)
        return library.refusal(obj)

    def _function_term(self, function: types.FunctionType) -> Term:
        if is_disguised(function):
            return self._function_ref(function)
        if (known := library.builtin_term(function)) is not None:
            return self._function_ref(function) if self.patches.is_reached_by(function) else known
        if library.is_compiled_source(function.__module__) or library.has_constant_result(function):
            return self._function_ref(function)
        return library.refusal(function)

    def _function_ref(self, function: types.FunctionType) -> Ref:
        if function not in self.functions:
            ref = self.functions[function] = Ref(self.new_symbol(function.__name__, "."))
            self.translate_later(
                function,
                lambda: translate(self, function, None, _calling_back(function)),
                partial(self.add_function, ref),
            )
        return self.functions[function]

    def python_object(self, symbol: str) -> object:
        found = super().python_object(symbol)
        if found is None and symbol in self.by_symbol:
            if isinstance(source := self.by_symbol[symbol].source, StoredClass):
                return source.result_class
        return found
