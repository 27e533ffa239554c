"""Formulas as text, in a subset of Python's syntax.

    a0: f32[], a1: size; i0 < a1; maximum(a0[i0], f32(0.0))

The three parts are the inputs, the loops and the results. `(v0 := ...)` names a shared node.
docs/formulas.md has the grammar.
"""

from __future__ import annotations

import ast
import math

from tensorscript.dialects.dtypes import BY_SHORT_NAME, INDEX
from tensorscript.dialects.formula import build, index
from tensorscript.dialects.formula.closed import Formula
from tensorscript.dialects.formula.expr import SIZE_RANGE, Expr, symbol, tensor_symbol, variable
from tensorscript.dialects.formula.ops import ARITHMETIC, MATH_FUNCTIONS, Op
from tensorscript.dialects.formula.rewrite import reduce
from tensorscript.dialects.formula.writer import REDUCTIONS, Writer

_BY_SYNTAX: dict[type[ast.AST], Op] = {
    ast.Add: Op.ADD,
    ast.Sub: Op.SUB,
    ast.Mult: Op.MUL,
    ast.Div: Op.DIV,
    ast.FloorDiv: Op.FLOORDIV,
    ast.Mod: Op.MOD,
    ast.BitAnd: Op.AND,
    ast.BitOr: Op.OR,
    ast.BitXor: Op.XOR,
    ast.Lt: Op.LT,
    ast.LtE: Op.LE,
    ast.Eq: Op.EQ,
}
_BY_REDUCTION = {name: kind for kind, name in REDUCTIONS.items()}
_ARITIES = {op.value: arity for op, arity in (ARITHMETIC | MATH_FUNCTIONS).items()}


def _input_kind(leaf: Expr) -> str:
    if leaf.op is Op.TENSOR:
        return f"{leaf.dtype.short}[]"
    return "size" if leaf.dtype is INDEX and leaf.low >= 0 else leaf.dtype.short


def to_text(formula: Formula) -> str:
    writer = Writer(formula.loops + formula.results)
    inputs = ", ".join(f"a{position}: {_input_kind(leaf)}" for position, leaf in enumerate(formula.inputs))
    loops = ", ".join(map(writer.loop, formula.loops))
    return f"{inputs}; {loops}; {', '.join(map(writer.write, formula.results))}"


class _Reader:
    def __init__(self) -> None:
        self.names: dict[str, Expr] = {}

    def input(self, position: int, text: str) -> Expr:
        name, kind = (word.strip() for word in text.split(":"))
        if kind.endswith("[]"):
            leaf = tensor_symbol(position, BY_SHORT_NAME[kind[:-2]])
        else:
            leaf = symbol(position, INDEX, SIZE_RANGE) if kind == "size" else symbol(position, BY_SHORT_NAME[kind])
        self.names[name] = leaf
        return leaf

    def loop(self, syntax: ast.expr) -> Expr:
        match syntax:
            case ast.Compare(ast.Name(name), [ast.Lt()], [extent]):
                self.names[name] = variable(self.read(extent), int(name[1:]))
                return self.names[name]
        raise ValueError(f"'{ast.unparse(syntax)}' is no loop such as 'i0 < 8'")

    def element(self, syntax: ast.Subscript) -> tuple[Expr, list[Expr]]:
        position = syntax.slice.elts if isinstance(syntax.slice, ast.Tuple) else [syntax.slice]
        return self.read(syntax.value), [self.read(i) for i in position]

    def read(self, syntax: ast.expr) -> Expr:
        match syntax:
            case ast.Constant(bool() | int() | float() as value):
                return build.as_expr(value)
            case ast.Name("inf" | "nan" as name):
                return build.as_expr(getattr(math, name))
            case ast.Name(name):
                return self.names[name]
            case ast.NamedExpr(ast.Name(name), definition):
                self.names[name] = self.read(definition)
                return self.names[name]
            case ast.UnaryOp(ast.USub() | ast.Invert() as sign, operand):
                return -self.read(operand) if isinstance(sign, ast.USub) else ~self.read(operand)
            case ast.BinOp(left, op, right):
                return build.apply(_BY_SYNTAX[type(op)], self.read(left), self.read(right))
            case ast.Compare(left, [comparison], [right]):
                return build.apply(_BY_SYNTAX[type(comparison)], self.read(left), self.read(right))
            case ast.Subscript():
                return build.load(*self.element(syntax))
            case ast.Call(ast.Name(name), args):
                return self.call(name, args)
        raise ValueError(f"cannot read '{ast.unparse(syntax)}'")

    def call(self, name: str, args: list[ast.expr]) -> Expr:
        match name, args:
            case "masked", [ast.Subscript() as element, mask, other]:
                return build.load(*self.element(element), self.read(mask), self.read(other))
            case _, [ast.List(loops), body] if name in _BY_REDUCTION:
                variables = [self.loop(loop) for loop in loops]
                return reduce(_BY_REDUCTION[name], self.read(body), variables)
            case "size", [value]:
                return index.as_index(index.as_size(self.read(value)))
            case "opaque", [value, bounds]:
                return index.opaque(self.read(value), ast.literal_eval(bounds))
            case "derived", [value, *rest] if len(rest) % 2 == 0:
                parts = list(map(self.read, rest))
                return build.derived(self.read(value), *zip(parts[::2], parts[1::2]))
            case "bitcast", [value, ast.Name(dtype)]:
                return build.bitcast(self.read(value), BY_SHORT_NAME[dtype])
            case "select", [condition, chosen, otherwise]:
                return build.select(self.read(condition), self.read(chosen), self.read(otherwise))
            case _, [value] if name in BY_SHORT_NAME:
                return build.cast(self.read(value), BY_SHORT_NAME[name])
        if _ARITIES.get(name) != len(args):
            raise ValueError(f"there is no function '{name}' of {len(args)} operands")
        return build.apply(Op(name), *map(self.read, args))


def _expressions(text: str) -> list[ast.expr]:
    parsed = ast.parse(f"[{text}]", mode="eval").body
    assert isinstance(parsed, ast.List)
    return parsed.elts


def from_text(text: str) -> Formula:
    """Raises ValueError for text that is no formula."""
    reader = _Reader()
    try:
        inputs, loops, results = text.split(";")
        return Formula(
            tuple(reader.input(*item) for item in enumerate(inputs.split(",") if inputs.strip() else [])),
            tuple(map(reader.loop, _expressions(loops))),
            tuple(map(reader.read, _expressions(results))),
        )
    except KeyError as error:
        raise ValueError(f"{error} is not defined") from None
    except SyntaxError as error:
        raise ValueError(error.msg) from None
