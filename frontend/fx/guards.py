"""Checking that a call is one that a program was exported for.

Sizes are stated in sympy's notation, as `Mul(Integer(2), Symbol('s0'))`, and further conditions in Python's, as
`L['x'].size()[0] % 2 == 0`. Both are parsed, and only arithmetic on sizes is taken from them.
"""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from functools import reduce

from tensorscript.dialects.errors import LoadError
from tensorscript.dialects.terms import Builtin
from tensorscript.frontend.fx.graph import Json
from tensorscript.frontend.fx.translator import GraphTranslator
from tensorscript.frontend.python.translator import Static, Value
from tensorscript.frontend.standins import graphs, pytorch

_SYMPY = {
    **{"Add": "add", "Mul": "mul", "Pow": "pow", "PowByNatural": "pow", "Max": "max", "Min": "min"},
    **{"FloorDiv": "floordiv", "CleanDiv": "floordiv", "Mod": "mod", "PythonMod": "mod"},
}
_OPERATORS: Mapping[type[ast.AST], str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod"},
    **{ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Pow: "pow"},
    **{ast.BitAnd: "and", ast.BitOr: "or", ast.And: "and", ast.Or: "or", ast.USub: "neg", ast.Not: "not"},
}
_FUNCTIONS = ("min", "max", "abs", "round", "int", "float", "math.floor", "math.ceil", "math.trunc", "math.sqrt")
LEAST_CHECKED = 3
"""torch states 2 as the least size of any dimension, and yet takes 0 and 1."""
LARGEST_SIZE = 1 << 62


def _parse(text: Json) -> ast.expr:
    return ast.parse(text.of(str), mode="eval").body


def _calls(expression: ast.expr) -> list[ast.Call]:
    return [node for node in ast.walk(expression) if isinstance(node, ast.Call)]


def _symbols(expression: ast.expr) -> set[str]:
    return {ast.literal_eval(call.args[0]) for call in _calls(expression) if ast.unparse(call.func) == "Symbol"}


class Guards:
    def __init__(self, code: GraphTranslator, arguments: Mapping[str, Value], ranges: Json) -> None:
        self.code, self.arguments, self.ranges = code, arguments, ranges
        self._symbols: dict[str, Value] = {}
        self._derived: list[tuple[Value, ast.expr, str]] = []

    def require(self, condition: Value, text: str) -> None:
        message = Static(f"Guard failed: the program was exported for {text}")
        self.code.call_term(self.code.term_of(pytorch.check), [("", condition), ("", message)])

    def require_equal(self, value: Value, expected: object, title: str) -> None:
        self.require(self.code.builtin("eq", value, Static(expected)), f"{title} == {expected!r}")

    def add_size(self, value: Value, size: Json, title: str) -> None:
        tag, content = size.variant()
        if tag == "as_int":
            self.require_equal(value, content.of(int), title)
        else:
            self._derived.append((value, _parse(content["expr_str"]), title))

    def add_tensor(self, value: Value, sizes: Sequence[Json], title: str) -> None:
        self.require(self.code.builtin("isinstance", value, Static(Builtin("torch.Tensor"))), f"a tensor as {title}")
        self.require_equal(self.code.call_method(value, "dim", []), len(sizes), f"{title}.dim()")
        for dim, size in enumerate(sizes):
            self.add_size(self.code.call_method(value, "size", [("", Static(dim))]), size, f"{title}.size({dim})")

    def finish(self, conditions: Sequence[Json]) -> None:
        """A symbol takes its value from the simplest size that it stands in."""
        for value, expression, title in sorted(self._derived, key=lambda each: len(_calls(each[1]))):
            for symbol in _symbols(expression) - self._symbols.keys():
                self._solve(symbol, expression, value, title)
            self.require(self.code.builtin("eq", value, self._value(expression)), f"{title} to match the other sizes")
        for condition in conditions:
            self.require(self._value(_parse(condition)), condition.of(str))

    def _solve(self, symbol: str, expression: ast.expr, value: Value, title: str) -> None:
        """torch lets a size be only a linear function of one symbol."""
        builtin, samples = self.code.builtin, []
        for sample in (0, 1):
            self._symbols[symbol] = Static(sample)
            samples.append(self._value(expression))
        step = builtin("sub", samples[1], samples[0])
        self._symbols[symbol] = found = builtin("floordiv", builtin("sub", value, samples[0]), step)
        limits = self.ranges[symbol].fields()
        name = title if len(_calls(expression)) == 1 else f"the size that {title} derives from"
        if "min_val" in limits and (least := limits["min_val"]).value is not None and least.of(int) >= LEAST_CHECKED:
            self.require(builtin("ge", found, Static(least.value)), f"{name} >= {least.value}")
        if "max_val" in limits and (most := limits["max_val"]).value is not None and most.of(int) < LARGEST_SIZE:
            self.require(builtin("le", found, Static(most.value)), f"{name} <= {most.value}")

    def _fold(self, name: str, operands: Sequence[ast.expr]) -> Value:
        return reduce(lambda left, right: self.code.builtin(name, left, right), map(self._value, operands))

    def _value(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(int() | float() | str() | None as literal):
                return Static(literal)
            case ast.Subscript(ast.Name("L"), ast.Constant(str(name))) if name in self.arguments:
                return self.arguments[name]
            case ast.Subscript(ast.Name("L"), ast.Constant("args" | "kwargs" as name)):
                return self._all_arguments(name)
            case ast.Subscript(left, right):
                return self._fold("getitem", [left, right])
            case ast.Attribute(holder, name) if not name.startswith("_"):
                return self.code.attribute(self.code.ssa(self._value(holder)), name)
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
                return self._fold(_OPERATORS[type(op)], [left, right])
            case ast.BoolOp(connective, operands):
                return self._fold(_OPERATORS[type(connective)], operands)
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return self.code.builtin(_OPERATORS[type(sign)], self._value(operand))
            case ast.IfExp(test, chosen, otherwise):
                return self.code.conditional(
                    self.code.builtin("bool", self._value(test)),
                    lambda: self._value(chosen),
                    lambda: self._value(otherwise),
                )
            case ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]) if name in self._symbols:
                return self._symbols[name]
            case ast.Call(ast.Name("Integer"), [number]):
                return self._value(number)
            case ast.Call(ast.Name(name), operands) if name in _SYMPY:
                return self._fold(_SYMPY[name], operands)
            case ast.Call(ast.Attribute(holder, "size" | "stride" as name), []):
                return self.code.call_method(self._value(holder), name, [])
            case ast.Call(function, operands) if (name := ast.unparse(function)) in (*_FUNCTIONS, *graphs.FUNCTIONS):
                callee = Builtin(name) if name in _FUNCTIONS else self.code.callee(name)
                return self.code.call_term(callee, [("", self._value(each)) for each in operands])
        raise LoadError(f"the exported program has a guard that is not supported: {ast.unparse(node)[:200]}")

    def _all_arguments(self, name: str) -> Value:
        """For a `forward` that was declared with `*args` or `**kwargs`."""
        builtin = self.code.builtin
        if name == "args":
            return builtin("make_tuple", *self.arguments.values())
        return builtin("make_dict", *(builtin("make_tuple", Static(key), each) for key, each in self.arguments.items()))
