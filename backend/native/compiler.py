"""Compiles functions of the runtime's language to the `llvm` dialect."""

from __future__ import annotations

import ast
import importlib
import inspect
import pkgutil
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache
from types import FunctionType
from typing import NamedTuple

from xdsl.dialects.llvm import UnreachableOp
from xdsl.ir import Block, Operation, Region, SSAValue

from tensorscript.backend.cpu import Cpu
from tensorscript.backend.native import layout
from tensorscript.backend.native.expressions import ExpressionCompiler, Place, Typed
from tensorscript.backend.native.ir_types import ir_type
from tensorscript.backend.native.layout import BOOL, INT, NONE, resolve
from tensorscript.backend.native.unit import PACKAGE, Unit
from tensorscript.dialects import abi
from tensorscript.dialects.abi import WORD_BYTES
from tensorscript.dialects.ir.llvm_builder import llvm_function


@cache
def _definitions(module: str) -> dict[str, ast.FunctionDef]:
    tree = ast.parse(inspect.getsource(importlib.import_module(module)))
    return {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}


class _Loop(NamedTuple):
    on_continue: Block
    on_break: Block


class _FunctionCompiler(ExpressionCompiler):
    def __init__(self, unit: Unit, function: FunctionType) -> None:
        super().__init__(unit, function)
        self.function = function
        self.loops: list[_Loop] = []

    def compile(self) -> Operation:
        definition = _definitions(self.function.__module__)[self.function.__name__]
        body, first = Region([self.entry.block, self.block]), self.block
        for parameter, argument, type_ in zip(definition.args.args, self.entry.block.args, self.signature.parameters):
            self.assign(ast.Name(parameter.arg), self.widened(argument, type_))
        self.statements(definition.body)
        if self.signature.result is NONE:
            self.leave()
        else:
            self.op(UnreachableOp)
        self.entry.jump(first)
        symbol, result = self.unit.function(self.function), ir_type(self.signature.result)
        return llvm_function(symbol, self.entry.block.arg_types, result, "external", body)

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
            case ast.Expr(ast.Call(callee, arguments, [])):
                self.invoke(callee, arguments)
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                for target, result in zip(targets, [self.expression(value) for value in values], strict=True):
                    self.assign(target, result)
            case ast.Assign([target], value):
                self.assign(target, self.expression(value))
            case ast.AnnAssign(target, annotation, ast.expr() as value):
                declared = resolve(self.static(annotation))
                self.assign(target, Typed(self.expression_as(value, declared), declared))
            case ast.AugAssign(target, op, value):
                self.assign(target, self.arithmetic(op, self.expression(target), self.expression(value)))
            case ast.Return(value):
                results = [] if value is None else [self.expression_as(value, self.signature.result)]
                self.leave(*results)
                self.start_unreachable()
            case ast.Break():
                self.jump(self.loops[-1].on_break)
                self.start_unreachable()
            case ast.Continue():
                self.jump(self.loops[-1].on_continue)
                self.start_unreachable()
            case ast.If(test, body, orelse):
                self.conditional(self.expression_as(test, BOOL), body, orelse)
            case ast.While(test, body, []):
                self.loop(lambda: self.expression_as(test, BOOL), body, step=lambda: None)
            case ast.For(target, ast.Call(ast.Name("range"), arguments), body, []):
                self.loop_over_range(target, arguments, body)
            case _:
                raise SyntaxError(f"the runtime's language has no such {type(node).__name__} statement")

    def assign(self, target: ast.expr, value: Typed) -> None:
        if isinstance(target, ast.Name) and target.id not in self.variables:
            self.variables[target.id] = Place(self.entry.alloca(layout.size_of(value.type), WORD_BYTES), value.type)
        place = self.place(target)
        self.store(self.coerced(value, place.type), place.address)

    def conditional(self, condition: SSAValue, body: Sequence[ast.stmt], orelse: Sequence[ast.stmt]) -> None:
        done, otherwise, chosen = self.new_block(), self.new_block(), self.new_block()
        self.branch(condition, chosen, otherwise)
        for block, statements in ((chosen, body), (otherwise, orelse)):
            self.block = block
            self.statements(statements)
            self.jump(done)
        self.block = done

    def loop(self, test: Callable[[], SSAValue], body: Sequence[ast.stmt], step: Callable[[], None]) -> None:
        done, latch, inside, head = (self.new_block() for _ in range(4))
        self.jump(head)
        self.block = head
        self.branch(test(), inside, done)
        self.block = inside
        self.loops.append(_Loop(on_continue=latch, on_break=done))
        self.statements(body)
        self.loops.pop()
        self.jump(latch)
        self.block = latch
        step()
        self.jump(head)
        self.block = done

    def loop_over_range(self, target: ast.expr, arguments: Sequence[ast.expr], body: Sequence[ast.stmt]) -> None:
        """The loop counts down only if its step is written with a minus sign."""
        match [self.expression_as(argument, INT) for argument in arguments]:
            case [stop]:
                start, step, predicate = self.constant(0), self.constant(1), "slt"
            case [start, stop]:
                step, predicate = self.constant(1), "slt"
            case bounds:
                start, stop, step = bounds
                predicate = "sgt" if isinstance(arguments[-1], ast.UnaryOp) else "slt"
        self.assign(target, Typed(start, INT))
        self.loop(
            lambda: self.compare(predicate, self.expression(target).ssa, stop),
            body,
            step=lambda: self.assign(target, Typed(self.binary("add", self.expression(target).ssa, step), INT)),
        )


def all_symbols() -> list[str]:
    """Of the functions that a process may need: all but those of exported libraries."""
    modules = [
        each.name for each in pkgutil.iter_modules(importlib.import_module(PACKAGE[:-1]).__path__) if not each.ispkg
    ]
    functions = [(module, name) for module in modules for name in _definitions(PACKAGE + module)]
    return [f"{abi.RUNTIME_PREFIX}{module}.{name}" for module, name in functions]


def compile_runtime(symbols: Iterable[str], present: Collection[str], cpu: Cpu) -> list[Operation]:
    """The functions with these symbols, and all that they use, except what is `present` already."""
    unit = Unit(present, cpu)
    for symbol in symbols:
        module, _, name = symbol.removeprefix(abi.RUNTIME_PREFIX).rpartition(".")
        unit.function(getattr(unit.module(module), name))
    while unit.pending:
        unit.ops.append(_FunctionCompiler(unit, unit.pending.pop()).compile())
    return unit.ops
