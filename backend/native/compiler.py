"""Compiles functions of the runtime's language to the `llvm` dialect."""

from __future__ import annotations

import ast
import builtins
import importlib
import inspect
import types
import typing
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

from xdsl.dialects import llvm as xdsl_llvm
from xdsl.dialects.builtin import f64, i1, i64
from xdsl.ir import Block, Operation, Region, SSAValue

from tensorscript.backend.native import language, layout
from tensorscript.backend.native.language import Array, Bytes, Shared, Value
from tensorscript.backend.native.layout import Type, ir_type, is_pointer, resolve
from tensorscript.dialects import abi, dtypes, llvm
from tensorscript.dialects.ir.builder import create
from tensorscript.dialects.ir.llvm_builder import LlvmBuilder, llvm_function
from tensorscript.dialects.llvm import POINTER

PACKAGE = "tensorscript.backend.runtime."
_INTEGER = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.FloorDiv: "sdiv", ast.Mod: "srem"}
_INTEGER |= {ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor", ast.LShift: "shl", ast.RShift: "ashr"}
_FLOAT = {ast.Add: "fadd", ast.Sub: "fsub", ast.Mult: "fmul", ast.Div: "fdiv"}
_ORDER = {ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}
_NONE = type(None)


@dataclass
class Typed:
    ssa: Any
    type: Type


def _symbol(module: str, name: str) -> str:
    return f"{abi.RUNTIME_PREFIX}{module.removeprefix(PACKAGE)}.{name}"


@cache
def _definitions(module: str) -> dict[str, ast.FunctionDef]:
    tree = ast.parse(inspect.getsource(importlib.import_module(module)))
    return {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}


@cache
def _signature(function: types.FunctionType) -> tuple[list[Type], Type]:
    hints = {name: resolve(hint) for name, hint in typing.get_type_hints(function, include_extras=True).items()}
    code = function.__code__
    return [hints[name] for name in code.co_varnames[: code.co_argcount]], hints["return"]


class _Unit:
    def __init__(self, present: Collection[str], is_x86: bool) -> None:
        self.present, self.is_x86 = present, is_x86
        self.ops: list[Operation] = []
        self.seen: set[str] = set()
        self.pending: list[types.FunctionType] = []

    def is_new(self, symbol: str) -> bool:
        is_new = symbol not in self.seen and symbol not in self.present
        self.seen.add(symbol)
        return is_new

    def function(self, function: types.FunctionType) -> str:
        if getattr(function, "is_extern", False):
            return function.__name__
        if self.is_new(symbol := _symbol(function.__module__, function.__name__)):
            self.pending.append(function)
        return symbol

    def data(self, symbol: str, access: str, content: bytes, count: int = 1) -> str:
        if self.is_new(symbol):
            self.ops.append(create(llvm.DataOp, symbol=symbol, access=access, content=content.hex(), count=count))
        return symbol


class _Function(LlvmBuilder):
    def __init__(self, unit: _Unit, function: types.FunctionType) -> None:
        self.unit, self.globals = unit, function.__globals__
        parameters, self.result = _signature(function)
        self.entry = LlvmBuilder(Block(arg_types=list(map(ir_type, parameters))))
        super().__init__(Block())
        body, first = Region([self.entry.block, self.block]), self.block
        self.variables: dict[str, Typed] = {}
        self.loops: list[tuple[Block, Block]] = []
        definition = _definitions(function.__module__)[function.__name__]
        for parameter, argument, type_ in zip(definition.args.args, self.entry.block.args, parameters):
            self.assign(ast.Name(parameter.arg), self.widened(Typed(argument, type_)))
        self.statements(definition.body)
        self.leave() if self.result is _NONE else self.op(xdsl_llvm.UnreachableOp)
        self.entry.jump(first)
        result = llvm.VOID if self.result is _NONE else ir_type(self.result)
        unit.ops.append(llvm_function(unit.function(function), self.entry.block.arg_types, result, "external", body))

    # Types

    def widened(self, value: Typed) -> Typed:
        if not isinstance(dtype := value.type, dtypes.DType):
            return value
        if dtype.is_floating_point:
            return Typed(self.convert("fpext", value.ssa, f64), float)
        return Typed(self.convert("sext" if dtype.is_signed else "zext", value.ssa, i64), int)

    def coerced(self, value: Typed, wanted: Type) -> SSAValue:
        if isinstance(wanted, dtypes.DType):
            wide = self.coerced(value, float if wanted.is_floating_point else int)
            return self.convert("fptrunc" if wanted.is_floating_point else "trunc", wide, wanted.ir_type)
        if wanted is bool and value.type is not bool:
            return self.compare("une" if value.type is float else "ne", value.ssa, 0)
        if value.type in (bool, int) and wanted in (int, float):
            number = self.convert("zext", value.ssa, i64)
            return number if wanted is int else self.convert("sitofp", number, f64)
        assert ir_type(value.type) == ir_type(wanted), f"{value.type} is no {wanted}"
        return value.ssa  # type: ignore[no-any-return]

    def static(self, node: ast.expr) -> Any:
        return eval(compile(ast.Expression(node), "<runtime>", "eval"), self.globals)

    def is_static(self, node: ast.expr) -> bool:
        if isinstance(node, ast.Attribute):
            return self.is_static(node.value) and not isinstance(self.static(node.value), Shared)
        return isinstance(node, ast.Name) and node.id not in self.variables

    # Statements

    def statements(self, nodes: Iterable[ast.stmt]) -> None:
        for node in nodes:
            try:
                self.statement(node)
            except Exception as error:
                error.add_note(f"in the runtime, at {self.globals['__file__']}:{node.lineno}")
                raise

    def start_unreachable(self) -> None:
        """What follows a jump is never reached, but needs a block."""
        self.block = self.new_block()

    def statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr(ast.Constant()) | ast.Pass():
                pass
            case ast.Expr(value):
                self.expression(value)
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                for target, result in zip(targets, [self.expression(value) for value in values], strict=True):
                    self.assign(target, result)
            case ast.Assign([target], value):
                self.assign(target, self.expression(value))
            case ast.AnnAssign(target, annotation, ast.expr() as value):
                declared = resolve(self.static(annotation))
                self.assign(target, Typed(self.coerced(self.expression(value), declared), declared))
            case ast.AugAssign(target, op, value):
                self.assign(target, self.arithmetic(op, self.expression(target), self.expression(value)))
            case ast.Return(value):
                self.leave(*([] if value is None else [self.coerced(self.expression(value), self.result)]))
                self.start_unreachable()
            case ast.Break() | ast.Continue():
                self.jump(self.loops[-1][isinstance(node, ast.Break)])
                self.start_unreachable()
            case ast.If(test, body, orelse):
                condition = self.condition(test)
                done, otherwise, chosen = self.new_block(), self.new_block(), self.new_block()
                self.branch(condition, chosen, otherwise)
                for self.block, branch in ((chosen, body), (otherwise, orelse)):
                    self.statements(branch)
                    self.jump(done)
                self.block = done
            case ast.While(test, body, []):
                self.loop(lambda: self.condition(test), body, lambda: None)
            case ast.For(target, ast.Call(ast.Name("range"), arguments), body, []):
                self.count(target, arguments, body)
            case _:
                raise SyntaxError(f"the runtime's language has no {type(node).__name__}")

    def loop(self, test: Any, body: list[ast.stmt], step: Any) -> None:
        done, latch, inside, head = (self.new_block() for _ in range(4))
        self.jump(head)
        self.block = head
        self.branch(test(), inside, done)
        self.block = inside
        self.loops.append((latch, done))
        self.statements(body)
        self.loops.pop()
        self.jump(latch)
        self.block = latch
        step()
        self.jump(head)
        self.block = done

    def count(self, target: ast.expr, arguments: list[ast.expr], body: list[ast.stmt]) -> None:
        bounds = [self.coerced(self.expression(argument), int) for argument in arguments]
        start, stop, step = ([self.constant(0)] * (len(bounds) == 1) + bounds + [self.constant(1)])[:3]
        is_down = len(arguments) == 3 and isinstance(arguments[2], ast.UnaryOp)
        self.assign(target, Typed(start, int))
        self.loop(
            lambda: self.compare("sgt" if is_down else "slt", self.expression(target).ssa, stop),
            body,
            lambda: self.assign(target, Typed(self.binary("add", self.expression(target).ssa, step), int)),
        )

    def place(self, node: ast.expr) -> Typed:
        """The address of a variable, field or element, with the type of what is there."""
        if isinstance(node, ast.Name):
            return self.variables[node.id]
        assert isinstance(node, ast.Attribute | ast.Subscript)
        return self.place_in(self.expression(node.value), node)

    def place_in(self, holder: Typed, node: ast.Attribute | ast.Subscript) -> Typed:
        if isinstance(node, ast.Attribute):
            offset, type_ = layout.fields_of(holder.type)[0][node.attr]
            return Typed(self.offset(holder.ssa, offset), type_)
        element = layout.element_of(holder.type)
        return Typed(self.offset(holder.ssa, self.coerced(self.expression(node.slice), int), ir_type(element)), element)

    def assign(self, target: ast.expr, value: Typed) -> None:
        if isinstance(target, ast.Name) and target.id not in self.variables:
            self.variables[target.id] = Typed(self.entry.alloca(layout.size_of(value.type), 8), value.type)
        place = self.place(target)
        self.store(self.coerced(value, place.type), place.ssa)

    # Expressions

    def condition(self, node: ast.expr) -> SSAValue:
        return self.coerced(self.expression(node), bool)

    def literal(self, value: Any) -> Typed:
        if isinstance(value, bool | int | float):
            kind = next(kind for kind in (bool, int, float) if isinstance(value, kind))
            return Typed(self.constant(kind(value), ir_type(kind)), kind)
        if isinstance(value, Value):
            return Typed(self.aggregate([self.constant(part) for part in value]), Value)
        if isinstance(value, bytes):
            return Typed(self.address_of(self.unit.data(f"text.{value.hex()}", "constant", value + b"\0")), Bytes)
        if isinstance(value, Shared):
            symbol = self.unit.data(_symbol(value.module, value.name), "shared", b"\0", layout.fields_of(value.kind)[1])
            return Typed(self.address_of(symbol), value.kind)
        return Typed(self.constant(0, POINTER) if value is None else self.address_of(self.unit.function(value)), Bytes)

    def choice(self, condition: SSAValue, options: Any) -> Typed:
        done, otherwise, chosen = self.new_block(), self.new_block(), self.new_block()
        self.branch(condition, chosen, otherwise)
        type_ = None
        for self.block, option in zip((chosen, otherwise), options):
            value = option()
            type_ = type_ or value.type
            self.jump(done, [self.coerced(value, type_)])
        self.block = done
        return Typed(done.insert_arg(ir_type(type_), 0), type_)

    def arithmetic(self, op: ast.operator, left: Typed, right: Typed) -> Typed:
        if is_pointer(left.type):
            return Typed(
                self.offset(left.ssa, self.coerced(right, int), ir_type(layout.element_of(left.type))), left.type
            )
        kind = float if float in (left.type, right.type) or isinstance(op, ast.Div) else int
        name = (_FLOAT if kind is float else _INTEGER)[type(op)]
        return Typed(self.binary(name, self.coerced(left, kind), self.coerced(right, kind)), kind)

    def comparison(self, op: ast.cmpop, left: Typed, right: Typed) -> Typed:
        kind = float if float in (left.type, right.type) else left.type if is_pointer(left.type) else int
        if type(op) in _ORDER:
            predicate = ("o" if kind is float else "s") + _ORDER[type(op)]
        else:
            is_equal = isinstance(op, ast.Eq | ast.Is)
            predicate = ("oeq" if is_equal else "une") if kind is float else "eq" if is_equal else "ne"
        return Typed(self.compare(predicate, self.coerced(left, kind), self.coerced(right, kind)), bool)

    def expression(self, node: ast.expr) -> Typed:
        if self.is_static(node):
            return self.literal(self.static(node))
        match node:
            case ast.Constant(value):
                return self.literal(value)
            case ast.Name() | ast.Attribute() | ast.Subscript():
                return self.read(node)
            case ast.BinOp(left, op, right):
                return self.arithmetic(op, self.expression(left), self.expression(right))
            case ast.UnaryOp(ast.Not(), operand):
                return Typed(self.binary("xor", self.condition(operand), 1), bool)
            case ast.UnaryOp(op, operand):
                return self.arithmetic(
                    ast.Mult() if isinstance(op, ast.USub) else ast.BitXor(), self.expression(operand), self.literal(-1)
                )
            case ast.Compare(left, [op], [right]):
                return self.comparison(op, self.expression(left), self.expression(right))
            case ast.Compare(left, [op, *ops], [middle, *rest]):
                return self.expression(
                    ast.BoolOp(ast.And(), [ast.Compare(left, [op], [middle]), ast.Compare(middle, ops, rest)])
                )
            case ast.BoolOp(op, [first, *rest]):
                others = rest[0] if len(rest) == 1 else ast.BoolOp(op, rest)
                options = [lambda: Typed(self.condition(others), bool), lambda: self.literal(isinstance(op, ast.Or))]
                return self.choice(self.condition(first), options if isinstance(op, ast.And) else options[::-1])
            case ast.IfExp(test, body, orelse):
                return self.choice(
                    self.condition(test), [lambda: self.expression(body), lambda: self.expression(orelse)]
                )
            case ast.Call(callee, arguments, []):
                return self.invoke(callee, arguments)
        raise SyntaxError(f"the runtime's language has no {ast.unparse(node)}")

    def read(self, node: ast.Name | ast.Attribute | ast.Subscript) -> Typed:
        if isinstance(node, ast.Name):
            place = self.variables[node.id]
        else:
            holder = self.expression(node.value)
            if holder.type is Value:
                return Typed(self.field(holder.ssa, Value._fields.index(node.attr)), int)  # type: ignore[union-attr]
            place = self.place_in(holder, node)
        if (array := layout.in_place(place.type)) is not None:
            return Typed(place.ssa, array[0])
        return self.widened(Typed(self.load(place.ssa, ir_type(place.type)), place.type))

    def invoke(self, callee: ast.expr, nodes: list[ast.expr]) -> Typed:
        target: Any
        if self.is_static(callee):
            function = self.static(callee)
            if function.__module__ in (language.__name__, builtins.__name__):
                return self.intrinsic_call(function.__name__, nodes)
            target, (parameters, result) = self.unit.function(function), _signature(function)
        else:
            pointer = self.expression(callee)
            declared, returned = typing.get_args(pointer.type)
            target, parameters, result = pointer.ssa, list(map(resolve, declared)), resolve(returned)
        values = [self.expression(node) for node in nodes]
        assert len(values) >= len(parameters), f"{ast.unparse(callee)} takes {len(parameters)} arguments"
        arguments = [self.coerced(*pair) for pair in zip(values, parameters)] + [
            v.ssa for v in values[len(parameters) :]
        ]
        if result is _NONE:
            return Typed(self.call(target, arguments), _NONE)
        return self.widened(Typed(self.call(target, arguments, ir_type(result)).results[0], result))

    def intrinsic_call(self, name: str, nodes: list[ast.expr]) -> Typed:
        if name in ("reinterpret", "size_of", "stack"):
            return self.on_type(name, resolve(self.static(nodes[0])), nodes[1:])
        if name == "address_of":
            place = self.place(nodes[0])
            stored = typing.Annotated[int, place.type.short] if isinstance(place.type, dtypes.DType) else place.type
            return Typed(place.ssa, Array[stored])  # type: ignore[valid-type]
        if name.startswith("atomic_"):
            operands = [self.place(nodes[0]).ssa, *(self.coerced(self.expression(node), int) for node in nodes[1:])]
            operation = {"exchange": "xchg"}.get(name[7:], name[7:])
            op = self.op(llvm.AtomicOp, operands, [i64] * (operation != "store"), operation=operation)
            return Typed(next(iter(op.results), None), int)
        if name == "pause":
            return Typed(self.intrinsic("x86.sse2.pause", ()) if self.unit.is_x86 else None, _NONE)
        values = [self.expression(node) for node in nodes]
        kind = float if any(value.type is float for value in values) else int
        if name == "int" and kind is float:
            return Typed(self.convert("fptosi", values[0].ssa, i64), int)
        if name in ("int", "float", "bool"):
            return Typed(self.coerced(values[0], getattr(builtins, name)), getattr(builtins, name))
        operands = [self.coerced(value, kind) for value in values]
        if name in ("Value", "shift_right"):
            return (
                Typed(self.aggregate(operands), Value)
                if name == "Value"
                else Typed(self.binary("lshr", *operands), int)
            )
        function = (
            {"abs": "fabs", "min": "minimum", "max": "maximum"}[name]
            if kind is float
            else name
            if name == "abs"
            else f"s{name}"
        )
        operands += [self.constant(0, i1)] * (function == "abs")
        return Typed(self.intrinsic(function, operands, ir_type(kind)).results[0], kind)

    def on_type(self, name: str, kind: Type, nodes: list[ast.expr]) -> Typed:
        if name == "reinterpret":
            value, wanted = self.expression(nodes[0]).ssa, ir_type(kind)
            how = "ptrtoint" if value.type == POINTER else "inttoptr" if wanted == POINTER else "bitcast"
            return Typed(self.convert(how, value, wanted), kind)
        if layout.origin_of(kind) is Array:
            size = layout.size_of(layout.element_of(kind)) * (self.static(nodes[0]) if nodes else 1)
        else:
            size = layout.fields_of(kind)[1] if is_pointer(kind) else layout.size_of(kind)
        return self.literal(size) if name == "size_of" else Typed(self.entry.alloca(size), kind)


def compile_runtime(symbols: Iterable[str], present: Collection[str], triple: str) -> list[Operation]:
    """The functions with these symbols, and all that they use, except what is `present` already."""
    unit = _Unit(present, triple.startswith("x86"))
    for symbol in symbols:
        module, _, name = symbol.removeprefix(abi.RUNTIME_PREFIX).rpartition(".")
        unit.function(getattr(importlib.import_module(PACKAGE + module), name))
    while unit.pending:
        _Function(unit, unit.pending.pop())
    return unit.ops
