"""Translating the functions of an archive. No name in them is ever looked up in Python."""

from __future__ import annotations

import ast
import builtins
import math
import types
from collections.abc import Sequence
from typing import Self

from xdsl.ir import Attribute, Block, Region, SSAValue

from tensorscript.dialects import module, prim
from tensorscript.dialects.ir.builder import Builder
from tensorscript.dialects.terms import Builtin, Opaque, Term, subterms
from tensorscript.frontend.program import Program, Translation
from tensorscript.frontend.python.desugar import Context, desugar
from tensorscript.frontend.python.functions import FunctionTranslator, parameter_list
from tensorscript.frontend.python.scopes import Scope, parameters_of
from tensorscript.frontend.python.translator import Arguments, CannotTranslate, Static, Value
from tensorscript.frontend.python.trees import Given, located
from tensorscript.frontend.standins import quantized
from tensorscript.frontend.standins.autograd import NoGrad
from tensorscript.frontend.standins.torchscript import with_floats
from tensorscript.frontend.torchscript import builtins as table
from tensorscript.frontend.torchscript import hints
from tensorscript.frontend.torchscript.code import ROOT, dotted
from tensorscript.frontend.torchscript.definitions import PACKED, Archive, ArchiveFunction
from tensorscript.frontend.torchscript.nested import without_nested_tensors

_NO_GRAD = f"{ROOT}.torch.autograd.grad_mode.no_grad.__new__"
_IMPLICIT = {"int": "torchscript.int", "float": "float", "number": "torchscript.number"}
"""`annotate(int, x)` is also how a tensor is turned into a number."""


class ArchiveTranslator(FunctionTranslator):
    archive: Archive
    variable_types: dict[str, ast.expr]

    def for_nested(self, scope: Scope, block: Block) -> Self:
        inner = super().for_nested(scope, block)
        inner.archive, inner.variable_types = self.archive, self.variable_types
        return inner

    def global_name(self, node: ast.expr) -> str:
        """The dotted name that an expression is, unless it starts with a variable."""
        first = node
        while isinstance(first, ast.Attribute):
            first = first.value
        is_global = isinstance(first, ast.Name) and first.id not in self.scope.locals and first.id not in self.cells
        return dotted(node) if is_global else ""

    def resolve(self, name: str) -> Value:
        if name in ("inf", "nan"):
            return Static(getattr(math, name))
        if name.startswith("CONSTANTS."):
            return self.archive_constant(name.partition(".")[2])
        if name.startswith(f"{ROOT}."):
            return self.constant(self.definition_term(name))
        if name in table.GLOBALS:
            return self.constant(Builtin(table.GLOBALS[name]))
        raise CannotTranslate(f"'{name}' is not supported")

    def definition_term(self, name: str) -> Term:
        if PACKED.fullmatch(name):
            return Builtin("list")
        found = self.archive.definition(name)
        if isinstance(found, type | ArchiveFunction):
            return self.program.code_term(found)
        return self.program.pin(found, name.split(".")[-1])

    def archive_constant(self, name: str) -> Value:
        if isinstance(found := self.archive.constant(name), str):
            return Static(found)
        holder = self.constant(self.program.variable(self.archive.constants, name))
        return self.builder.value(module.GetAttrOp, [holder], prim.ANY, member=name)

    def _name(self, node: ast.Name) -> Value:
        return self.resolve(node.id) if self.global_name(node) else self.read(node.id)

    def _attribute(self, node: ast.Attribute) -> Value:
        return self.resolve(name) if (name := self.global_name(node)) else self.attribute(*self.member(node))

    def member(self, node: ast.Attribute) -> tuple[Value, str]:
        return self.expression(node.value), node.attr

    def _call(self, node: ast.Call) -> Value:
        name = self.global_name(node.func)
        space, _, rest = name.partition(".")
        match name, node.args:
            case "annotate", [declared, value] if dotted(declared) in _IMPLICIT:
                return self.builtin(_IMPLICIT[dotted(declared)], self.expression(value))
            case "annotate" | "unchecked_cast", [_, value]:
                return self.expression(value)
            case "uninitialized", [_]:
                return Static(None)
            case "isinstance", [value, declared]:
                return self.is_instance(self.expression(value), self.outline(declared))
            case "getattr", [holder, ast.Constant(str(member))]:
                return self.attribute(self.expression(holder), member)
            case "ops.prim.RaiseException", [message, *kind]:
                return self.builtin("torchscript.raise", self.exception(message, kind))
        if space in ("torch", "ops") and rest:
            return self.dispatch(rest.removeprefix("aten."), node)
        if space == ROOT and rest.endswith(".__new__"):
            return self.builtin("torchscript.new", self.resolve(name.removesuffix(".__new__")))
        if name in table.GLOBALS:
            return self.call_term(Builtin(table.GLOBALS[name]), self.labelled(node.args, node.keywords))
        if not name and isinstance(node.func, ast.Attribute):
            return self.call_method(*self.member(node.func), self.labelled(node.args, node.keywords))
        return self.call_like(prim.CallOp, [("", self.expression(node.func)), *self.labelled(node.args, node.keywords)])

    def is_instance(self, value: Value, wanted: Term) -> Value:
        """A bool is no int here."""
        matches, named = self.builtin("matches_type", value, self.constant(wanted)), set(subterms(wanted))
        if Builtin("int") not in named or not named.isdisjoint(map(Builtin, ("bool", "object"))):
            return matches
        is_bool = self.builtin("matches_type", value, self.constant(Builtin("bool")))
        return self.conditional(is_bool, lambda: Static(False), lambda: matches)

    def outline(self, declared: ast.expr) -> Term:
        return hints.outline(declared, self.definition_term)

    def exception(self, message: ast.expr, kind: Sequence[ast.expr]) -> Value:
        """Python's own exception classes stay what they were in the source. Any other becomes a RuntimeError."""
        text = self.expression(message)
        named = str(getattr(kind[0], "value", "")) if kind else ""
        if isinstance(text, Static) and str(text.value).startswith("AssertionError: "):
            named, text = "builtins.AssertionError", Static(text.value.partition(" ")[2])
        cls = vars(builtins).get(named.removeprefix("builtins."))
        if isinstance(cls, type) and issubclass(cls, Exception) and not issubclass(cls, UnicodeError):
            return self.builtin(cls.__name__, text)
        prefix = f"{named.rpartition('.')[2]}: " if kind and named != "None" else ""
        return self.builtin("RuntimeError", self.builtin("make_string", Static(prefix), self.builtin("str", text)))

    # The operators of the dispatcher

    def dispatch(self, name: str, node: ast.Call) -> Value:
        if name in table.CONSTANT_RESULTS:
            return Static(table.CONSTANT_RESULTS[name])
        if name in table.SIZE_ARITHMETIC and self.archive.code.has_size_tensors:
            arguments = [("", self.size_operand(argument)) for argument in node.args]
        else:
            arguments = list(self.labelled(node.args))
        arguments += self.labelled((), node.keywords)
        if name in ("tensor", "as_tensor") and len(node.args) == 1:
            arguments = self.with_declared_dtype(node.args[0], arguments)
        result = self.operate(name, arguments)
        if self.archive.code.has_quantized_tensors and arguments:
            result = self.with_levels(name, result, arguments[0][1])
        if name in table.GIVE_DTYPES:
            return self.builtin("torchscript.argument", result, self.constant(Builtin("int")))
        return self.builtin("torchscript.listed", result) if name in table.GIVE_LISTS else result

    def with_levels(self, name: str, result: Value, source: Value) -> Value:
        operands = [("", result), ("", source)]
        if name in quantized.ROUND_TO_LEVELS:
            own = ("", self.constant(quantized.ROUND_TO_LEVELS[name]))
            return self.call_term(self.meaning(quantized.rounding_to_levels), [*operands, own])
        return (
            self.call_term(self.meaning(quantized.keeping_levels), operands)
            if name in quantized.KEEP_LEVELS
            else result
        )

    def with_declared_dtype(self, data: ast.expr, arguments: list[tuple[str, Value]]) -> list[tuple[str, Value]]:
        """The type of a list decides the dtype of its tensor, which shows when the list is empty."""
        declared = self.variable_types.get(dotted(data)) or hints.annotated(data)
        number, given = table.ITEM_DTYPES.get(hints.item_type(declared)), dict(arguments).get("dtype", Static(None))
        if number is None or not isinstance(given, Static) or given.value is not None:
            return arguments
        return [*(pair for pair in arguments if pair[0] != "dtype"), ("dtype", Static(number))]

    def size_operand(self, node: ast.expr) -> Value:
        """In `size * 2`, a trace keeps the 2 as a tensor among its constants."""
        name = self.global_name(node)
        number = self.archive.integer_constant(name.partition(".")[2]) if name.startswith("CONSTANTS.") else None
        return self.expression(node) if number is None else self.builtin("torchscript.size_tensor", Static(number))

    def operate(self, name: str, arguments: Arguments) -> Value:
        values = [value for _, value in arguments]
        is_pair = [label for label, _ in arguments] == ["", ""]
        if name in table.SIZE_ARITHMETIC and self.archive.code.has_size_tensors:
            return self.ordinary(name, arguments, through="torchscript.on_sizes")
        if name == "__isnot__" and is_pair:
            return self.comparison(ast.IsNot(), *values)
        if name in table.ATTRIBUTES and len(values) == 1:
            return self.attribute(values[0], table.ATTRIBUTES[name])
        return self.ordinary(name, arguments)

    def ordinary(self, name: str, arguments: Arguments, through: str | None = None) -> Value:
        callee: Term
        if name in table.BINARY and [label for label, _ in arguments] == ["", ""]:
            callee = Builtin(table.BINARY[name])
        else:
            arguments = self.respelled(name, arguments)
            is_python = name in table.PYTHON
            callee = self.meaning(table.PYTHON[name]) if is_python else table.operator_term(name, self.archive.version)
        if name in table.COUNTERPARTS:
            choices = [("", self.constant(callee)), ("", self.constant(self.meaning(table.COUNTERPARTS[name])))]
            callee, arguments = Builtin("torchscript.either"), [*choices, *arguments]
        if through and not isinstance(callee, Opaque):
            callee, arguments = Builtin(through), [("", Static(name)), ("", self.constant(callee)), *arguments]
        return self.call_term(callee, arguments)

    def meaning(self, entry: table.Meaning) -> Term:
        return Builtin(entry) if isinstance(entry, str) else self.program.code_term(entry)

    def respelled(self, name: str, arguments: Arguments) -> Arguments:
        """The arguments as Python's function of the same name takes them."""
        if name.startswith("quantized_"):
            # It names the dtype of the weights, which are floats here.
            return [pair for pair in arguments if pair[0] != "dtype"]
        found = []
        for position, (label, value) in enumerate(arguments):
            if not label and (name, position) in table.KEYWORDS:
                label = table.KEYWORDS[name, position]
            if label in ("generator", *table.NUMBERED) and isinstance(value, Static) and value.value is None:
                continue
            if label in table.NUMBERED or (not label and position in table.DTYPE_POSITIONS.get(name, ())):
                value = self.builtin("torchscript.named", Static(label or "dtype"), value)
            found.append((label, value))
        return found

    # A whole function

    def convert_arguments(self, definition: ast.FunctionDef) -> dict[str, SSAValue]:
        """What Python passes is converted to the declared types, or refused, as TorchScript does it."""
        converted = {}
        for parameter, given in list(zip(parameters_of(definition), self.builder.block.args))[1:]:
            if parameter.annotation is None or (wanted := self.outline(parameter.annotation)) == Builtin("object"):
                continue
            holds_floats = isinstance(wanted, tuple) and Builtin("float") in subterms(wanted)
            helper = self.meaning(with_floats) if holds_floats else None
            described = f"{definition.name}() takes {hints.spelling(parameter.annotation)} for '{parameter.arg}'"
            constants = map(self.constant, (wanted, described, helper))
            converted[parameter.arg] = self.builtin("torchscript.parameter", given, *constants)
        return converted


def _blank() -> None:
    pass


def _without_with(definition: ast.FunctionDef) -> ast.FunctionDef:
    """The archive's own `no_grad` would ask for the mode and set it again, so ours takes its place."""
    managers = {
        dotted(node.targets[0])
        for node in ast.walk(definition)
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Call) and dotted(node.value.func) == _NO_GRAD
    }
    for item in (node for node in ast.walk(definition) if isinstance(node, ast.withitem)):
        if dotted(item.context_expr) in managers:
            item.context_expr = located(ast.Call(Given(NoGrad), [], []), item.context_expr)

    def kind_of(context: ast.expr) -> Context:
        return Context.MODE if isinstance(context, ast.Call) and isinstance(context.func, Given) else Context.UNKNOWN

    rewritten = desugar(definition, kind_of)
    assert isinstance(rewritten, ast.FunctionDef)
    return rewritten


def _default_term(program: Program, archive: Archive, node: ast.expr, name: str) -> Term:
    value = archive.evaluate(node)
    # The argument is converted to its declared type, so each call gets a list of its own.
    value = tuple(value) if isinstance(value, list) else value
    return program.fixed_term(value, program.new_symbol(name) if isinstance(node, ast.Dict | ast.Attribute) else name)


def translate(
    program: Program,
    archive: Archive,
    source: ArchiveFunction,
    receiver: Attribute | None = None,
    is_declaration: bool = False,
) -> Translation:
    """`receiver` is the type of `self`, if this is a method. A declaration gets no code."""
    file, definition = source.file, source.definition
    given = definition.args
    if given.vararg or given.kwarg or given.posonlyargs:
        raise ValueError(f"{definition.name} has parameters of a kind that TorchScript does not have")
    parameters = parameters_of(definition)
    declared = [hints.ir_type(parameter.annotation) for parameter in parameters]
    block = Block(arg_types=[receiver, *declared[1:]] if receiver and declared else declared)
    if is_declaration:
        Builder(block).op(prim.UnreachableOp)
        body = Region(block)
    else:
        if any(isinstance(node, ast.With) for node in ast.walk(definition)):
            definition = _without_with(definition)
        definition = without_nested_tensors(definition)
        # The translator asks this function for its name and file, and finds no globals in it.
        function = types.FunctionType(_blank.__code__.replace(co_filename=file.name, co_name=definition.name), {})
        translator = ArchiveTranslator(program, function, Scope(definition), block)
        translator.archive, translator.variable_types = archive, hints.variable_types(definition)
        translator.locate(definition)
        body = translator.run(definition, converted=translator.convert_arguments(definition) if source.is_entry else {})
    optional = given.args[len(given.args) - len(given.defaults) :]
    defaults = tuple(
        (parameter.arg, _default_term(program, archive, node, f"{definition.name}.{parameter.arg}"))
        for parameter, node in [*zip(optional, given.defaults), *zip(given.kwonlyargs, given.kw_defaults)]
        if node is not None
    )
    return Translation(body, tuple(parameter_list(definition)), defaults, hints.ir_type(definition.returns))
