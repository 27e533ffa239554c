"""Compiles the expressions of the runtime's language."""

from __future__ import annotations

import ast
import builtins
import inspect
import typing
from collections.abc import Callable, Sequence
from functools import cache
from types import BuiltinFunctionType, FunctionType
from typing import NamedTuple

from xdsl.dialects.builtin import f64, i1, i64, i128
from xdsl.dialects.llvm import LLVMFunctionType
from xdsl.ir import Block, SSAValue

from tensorscript.backend.native import language, layout
from tensorscript.backend.native.ir_types import ir_type
from tensorscript.backend.native.language import Shared, Value
from tensorscript.backend.native.layout import (
    BOOL,
    BYTES,
    FLOAT,
    INT,
    NONE,
    VALUE,
    ArrayPointer,
    FunctionPointer,
    InlineArray,
    Pointer,
    StructPointer,
    Type,
    resolve,
)
from tensorscript.backend.native.unit import Unit
from tensorscript.dialects.dtypes import DType
from tensorscript.dialects.ir.llvm_builder import LlvmBuilder
from tensorscript.dialects.llvm import POINTER

_ON_INTS: dict[type[ast.operator], str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.FloorDiv: "sdiv", ast.Mod: "srem"},
    **{ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor", ast.LShift: "shl", ast.RShift: "ashr"},
}
_ON_FLOATS: dict[type[ast.operator], str] = {ast.Add: "fadd", ast.Sub: "fsub", ast.Mult: "fmul", ast.Div: "fdiv"}
_INT_PREDICATES: dict[type[ast.cmpop], str] = {
    **{ast.Lt: "slt", ast.LtE: "sle", ast.Gt: "sgt", ast.GtE: "sge"},
    **{ast.Eq: "eq", ast.Is: "eq", ast.NotEq: "ne", ast.IsNot: "ne"},
}
_FLOAT_PREDICATES: dict[type[ast.cmpop], str] = {
    **{ast.Lt: "olt", ast.LtE: "ole", ast.Gt: "ogt", ast.GtE: "oge"},
    **{ast.Eq: "oeq", ast.NotEq: "une"},
}
_INT_INTRINSICS = {"abs": "abs", "min": "smin", "max": "smax"}
_FLOAT_INTRINSICS = {"abs": "fabs", "min": "minimum", "max": "maximum"}


class Typed(NamedTuple):
    ssa: SSAValue
    type: Type


class Place(NamedTuple):
    """A variable, a field or an element."""

    address: SSAValue
    type: Type


@cache
def signature_of(function: FunctionType) -> FunctionPointer:
    annotations, code = typing.get_type_hints(function, include_extras=True), function.__code__
    parameters = tuple(resolve(annotations[name]) for name in code.co_varnames[: code.co_argcount])
    return FunctionPointer(parameters, resolve(annotations["return"]))


class ExpressionCompiler(LlvmBuilder):
    """Each variable lives on the stack. LLVM's optimiser moves it to a register."""

    def __init__(self, unit: Unit, function: FunctionType) -> None:
        super().__init__(Block())
        self.unit, self.globals = unit, function.__globals__
        self.signature = signature_of(function)
        self.entry = LlvmBuilder(Block(arg_types=list(map(ir_type, self.signature.parameters))))
        """For allocations on the stack, which are made once."""
        self.variables: dict[str, Place] = {}

    # Conversions

    def widened(self, value: SSAValue, type_: Type) -> Typed:
        """A narrow number becomes an `int` or a `float` as soon as it is read."""
        if not isinstance(type_, DType):
            return Typed(value, type_)
        if type_.is_floating_point:
            return Typed(self.convert("fpext", value, f64), FLOAT)
        return Typed(self.convert("sext" if type_.is_signed else "zext", value, i64), INT)

    def coerced(self, value: Typed, wanted: Type) -> SSAValue:
        if isinstance(wanted, DType):
            wide = self.coerced(value, FLOAT if wanted.is_floating_point else INT)
            return self.convert("fptrunc" if wanted.is_floating_point else "trunc", wide, wanted.ir_type)
        if wanted is BOOL and value.type is not BOOL:
            return self.compare("une" if value.type is FLOAT else "ne", value.ssa, 0)
        if value.type in (BOOL, INT) and wanted in (INT, FLOAT):
            number = self.convert("zext", value.ssa, i64)
            return number if wanted is INT else self.convert("sitofp", number, f64)
        assert ir_type(value.type) == ir_type(wanted), f"{value.type} is no {wanted}"
        return value.ssa

    def expression_as(self, node: ast.expr, wanted: Type) -> SSAValue:
        return self.coerced(self.expression(node), wanted)

    # What is known while compiling: the globals of the function's module, and their attributes

    def static(self, node: ast.expr) -> object:
        return eval(compile(ast.Expression(node), "<runtime>", "eval"), self.globals)

    def is_static(self, node: ast.expr) -> bool:
        if isinstance(node, ast.Attribute):
            return self.is_static(node.value) and not isinstance(self.static(node.value), Shared)
        return isinstance(node, ast.Name) and node.id not in self.variables

    def literal(self, value: object) -> Typed:
        match value:
            case None:
                return Typed(self.constant(0, POINTER), BYTES)
            case bool():
                return Typed(self.constant(value, i1), BOOL)
            case int():
                return Typed(self.constant(value), INT)
            case float():
                return Typed(self.constant(value, f64), FLOAT)
            case Value():
                return Typed(self.aggregate([self.constant(part) for part in value]), VALUE)
            case bytes():
                return Typed(self.address_of(self.unit.string(value)), BYTES)
            case Shared():
                return Typed(self.address_of(self.unit.variable(value)), StructPointer(value.kind))
            case FunctionType():
                return Typed(self.address_of(self.unit.function(value)), BYTES)
        raise SyntaxError(f"the runtime's language has no constant {value!r}")

    # Memory

    def place(self, node: ast.expr) -> Place:
        if isinstance(node, ast.Name):
            return self.variables[node.id]
        assert isinstance(node, ast.Attribute | ast.Subscript)
        return self.place_in(self.expression(node.value), node)

    def place_in(self, holder: Typed, node: ast.Attribute | ast.Subscript) -> Place:
        if isinstance(node, ast.Attribute):
            assert isinstance(holder.type, StructPointer), f"{holder.type} has no fields"
            field = layout.fields_of(holder.type.struct).fields[node.attr]
            return Place(self.offset(holder.ssa, field.offset), field.type)
        element = layout.element_of(holder.type)
        return Place(self.offset(holder.ssa, self.expression_as(node.slice, INT), ir_type(element)), element)

    def read(self, place: Place) -> Typed:
        if isinstance(place.type, InlineArray):
            return Typed(place.address, ArrayPointer(place.type.element))
        return self.widened(self.load(place.address, ir_type(place.type)), place.type)

    # Operators

    def expression(self, node: ast.expr) -> Typed:
        if self.is_static(node):
            return self.literal(self.static(node))
        match node:
            case ast.Constant(value):
                return self.literal(value)
            case ast.Name(name):
                return self.read(self.variables[name])
            case ast.Attribute() | ast.Subscript():
                holder = self.expression(node.value)
                if holder.type is VALUE and isinstance(node, ast.Attribute):
                    return Typed(self.field(holder.ssa, Value._fields.index(node.attr)), INT)
                return self.read(self.place_in(holder, node))
            case ast.BinOp(left, op, right):
                return self.arithmetic(op, self.expression(left), self.expression(right))
            case ast.UnaryOp(ast.Not(), operand):
                return Typed(self.binary("xor", self.expression_as(operand, BOOL), 1), BOOL)
            case ast.UnaryOp(ast.USub(), operand):
                return self.arithmetic(ast.Mult(), self.expression(operand), self.literal(-1))
            case ast.UnaryOp(ast.Invert(), operand):
                return self.arithmetic(ast.BitXor(), self.expression(operand), self.literal(-1))
            case ast.Compare(left, [op], [right]):
                return self.comparison(op, self.expression(left), self.expression(right))
            case ast.Compare(left, [op, *ops], [middle, *rest]):
                # Unlike Python, this evaluates the middle operand twice.
                links: list[ast.expr] = [ast.Compare(left, [op], [middle]), ast.Compare(middle, ops, rest)]
                return self.short_circuit(ast.And(), links)
            case ast.BoolOp(op, operands):
                return self.short_circuit(op, operands)
            case ast.IfExp(test, body, orelse):
                condition = self.expression_as(test, BOOL)
                return self.choice(condition, lambda: self.expression(body), lambda: self.expression(orelse))
            case ast.Call(callee, arguments, []):
                if (result := self.invoke(callee, arguments)) is None:
                    raise SyntaxError(f"{ast.unparse(callee)} gives no value")
                return result
        raise SyntaxError(f"the runtime's language has no {ast.unparse(node)}")

    def choice(self, condition: SSAValue, if_true: Callable[[], Typed], if_false: Callable[[], Typed]) -> Typed:
        """The result has the type of the first alternative."""
        done, otherwise, chosen = self.new_block(), self.new_block(), self.new_block()
        self.branch(condition, chosen, otherwise)
        self.block = chosen
        first = if_true()
        self.jump(done, [first.ssa])
        self.block = otherwise
        self.jump(done, [self.coerced(if_false(), first.type)])
        self.block = done
        return Typed(done.insert_arg(ir_type(first.type), 0), first.type)

    def short_circuit(self, op: ast.boolop, operands: Sequence[ast.expr]) -> Typed:
        """Unlike Python's, `and` and `or` always give a bool."""
        first = self.expression_as(operands[0], BOOL)
        if len(operands) == 1:
            return Typed(first, BOOL)
        if isinstance(op, ast.And):
            return self.choice(first, lambda: self.short_circuit(op, operands[1:]), lambda: self.literal(False))
        return self.choice(first, lambda: self.literal(True), lambda: self.short_circuit(op, operands[1:]))

    def arithmetic(self, op: ast.operator, left: Typed, right: Typed) -> Typed:
        if isinstance(left.type, ArrayPointer):
            assert isinstance(op, ast.Add), "a pointer can only be added to"
            return Typed(self.offset(left.ssa, self.coerced(right, INT), ir_type(left.type.element)), left.type)
        if FLOAT in (left.type, right.type) or isinstance(op, ast.Div):
            operands = self.coerced(left, FLOAT), self.coerced(right, FLOAT)
            return Typed(self.binary(_ON_FLOATS[type(op)], *operands), FLOAT)
        return Typed(self.binary(_ON_INTS[type(op)], self.coerced(left, INT), self.coerced(right, INT)), INT)

    def comparison(self, op: ast.cmpop, left: Typed, right: Typed) -> Typed:
        common: Type = left.type if isinstance(left.type, Pointer) else INT
        predicates = _INT_PREDICATES
        if FLOAT in (left.type, right.type):
            common, predicates = FLOAT, _FLOAT_PREDICATES
        return Typed(self.compare(predicates[type(op)], self.coerced(left, common), self.coerced(right, common)), BOOL)

    # Calls

    def invoke(self, callee: ast.expr, nodes: Sequence[ast.expr]) -> Typed | None:
        """None if the function gives nothing."""
        if not self.is_static(callee):
            pointer = self.expression(callee)
            assert isinstance(pointer.type, FunctionPointer), f"{ast.unparse(callee)} is no function"
            return self.call_function(pointer.ssa, pointer.type, nodes)
        function = self.static(callee)
        assert isinstance(function, FunctionType | BuiltinFunctionType | type)
        if function.__module__ in (language.__name__, builtins.__name__):
            return self.call_builtin(function.__name__, nodes)
        assert isinstance(function, FunctionType)
        is_variadic = bool(function.__code__.co_flags & inspect.CO_VARARGS)
        return self.call_function(self.unit.function(function), signature_of(function), nodes, is_variadic)

    def call_function(
        self, callee: str | SSAValue, signature: FunctionPointer, nodes: Sequence[ast.expr], is_variadic: bool = False
    ) -> Typed | None:
        values, count = [self.expression(node) for node in nodes], len(signature.parameters)
        assert len(values) == count or (is_variadic and len(values) > count), f"expected {count} arguments"
        arguments = [self.coerced(value, type_) for value, type_ in zip(values, signature.parameters)]
        arguments += [value.ssa for value in values[count:]]
        results = [] if signature.result is NONE else [ir_type(signature.result)]
        call = self.call(callee, arguments, *results)
        if is_variadic:
            inputs = list(map(ir_type, signature.parameters))
            call.properties["var_callee_type"] = LLVMFunctionType(inputs, ir_type(signature.result), is_variadic=True)
        return self.widened(call.results[0], signature.result) if results else None

    def call_builtin(self, name: str, nodes: Sequence[ast.expr]) -> Typed | None:
        """A function of `language`, or one of the few of Python's own."""
        match name, nodes:
            case "reinterpret", [annotation, value]:
                return self.reinterpreted(self.expression(value).ssa, resolve(self.static(annotation)))
            case "size_of", [annotation]:
                return self.literal(self.bytes_for(resolve(self.static(annotation))))
            case "stack", [annotation, *length]:
                type_, count = resolve(self.static(annotation)), self.static(length[0]) if length else 1
                assert isinstance(count, int)
                return Typed(self.entry.alloca(self.bytes_for(type_) * count), type_)
            case "address_of", [target]:
                place = self.place(target)
                return Typed(place.address, ArrayPointer(place.type))
            case "atomic_load", [target]:
                return Typed(self.atomic_load(self.place(target).address), INT)
            case "atomic_store", [target, value]:
                address = self.place(target).address
                self.atomic_store(self.expression_as(value, INT), address)
                return None
            case (("atomic_add" | "atomic_exchange"), [target, value]):
                operation, address = "add" if name == "atomic_add" else "xchg", self.place(target).address
                return Typed(self.atomic_update(operation, address, self.expression_as(value, INT)), INT)
            case "is_x86", []:
                return self.literal(self.unit.is_x86)
            case "pause", []:
                if self.unit.is_x86:
                    self.intrinsic("x86.sse2.pause", ())
                return None
        return self.call_on_numbers(name, [self.expression(node) for node in nodes])

    def call_on_numbers(self, name: str, values: Sequence[Typed]) -> Typed:
        has_float = any(value.type is FLOAT for value in values)
        if name == "int" and has_float:
            return Typed(self.convert("fptosi", values[0].ssa, i64), INT)
        if name in ("int", "float", "bool"):
            wanted = resolve(getattr(builtins, name))
            return Typed(self.coerced(values[0], wanted), wanted)
        operands = [self.coerced(value, FLOAT if has_float else INT) for value in values]
        if name == "Value":
            return Typed(self.aggregate(operands), VALUE)
        if name == "shift_right":
            return Typed(self.binary("lshr", *operands), INT)
        if name == "folded_product":
            product = self.binary("mul", *(self.convert("zext", operand, i128) for operand in operands))
            halves = (self.convert("trunc", half, i64) for half in (product, self.binary("lshr", product, 64)))
            return Typed(self.binary("xor", *halves), INT)
        if has_float:
            return Typed(self.intrinsic(_FLOAT_INTRINSICS[name], operands, f64).results[0], FLOAT)
        if name == "abs":
            # This says that the least int gives itself, and not poison.
            operands.append(self.constant(0, i1))
        return Typed(self.intrinsic(_INT_INTRINSICS[name], operands, i64).results[0], INT)

    def reinterpreted(self, value: SSAValue, wanted: Type) -> Typed:
        if value.type == POINTER:
            return Typed(self.convert("ptrtoint", value, ir_type(wanted)), wanted)
        conversion = "inttoptr" if isinstance(wanted, Pointer) else "bitcast"
        return Typed(self.convert(conversion, value, ir_type(wanted)), wanted)

    @staticmethod
    def bytes_for(type_: Type) -> int:
        """The size of a struct, of one element of an array, or of a number."""
        if isinstance(type_, StructPointer):
            return layout.fields_of(type_.struct).size
        return layout.size_of(type_.element if isinstance(type_, ArrayPointer) else type_)
