"""Spells nodes as text. `syntax` has the grammar, and reads the text back."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from tensorscript.dialects.dtypes import BOOL, INDEX
from tensorscript.dialects.formula.ops import Op
from tensorscript.dialects.formula.tree import SIZE_RANGE, Node, nodes

INFIX = {
    Op.ADD: "+",
    Op.SUB: "-",
    Op.MUL: "*",
    Op.DIV: "/",
    Op.FLOORDIV: "//",
    Op.MOD: "%",
    Op.AND: "&",
    Op.OR: "|",
    Op.XOR: "^",
    Op.LT: "<",
    Op.LE: "<=",
    Op.EQ: "==",
}
REDUCTIONS = {Op.ADD: "sum", Op.MUL: "prod", Op.MAXIMUM: "max", Op.MINIMUM: "min"}
_DEEPEST_REPEATED = 3
"""A node that is used twice gets a name only if it is deeper than this: `a0[i0]` is clearer written out."""


class Writer:
    """Writes any parts of `roots`, and names a node that they share where it first appears."""

    def __init__(self, roots: Sequence[Node]) -> None:
        uses = Counter(arg for part in nodes(*roots) for arg in part.args)
        uses.update(roots)
        self.shared = {part for part, count in uses.items() if count > 1 and part.depth > _DEEPEST_REPEATED}
        self.names: dict[Node, str] = {}

    def loop(self, loop: Node) -> str:
        return f"i{loop.number} < {self.operand(loop.extent)}"

    def operand(self, part: Node) -> str:
        is_infix = (part.op in INFIX or part.op in (Op.TERMS, Op.PRODUCT)) and part not in self.shared
        return f"({self.write(part)})" if is_infix else self.write(part)

    def write(self, part: Node) -> str:
        if part in self.names:
            return self.names[part]
        text = self._spell(part)
        if part in self.shared and part.op is not Op.VARIABLE:
            name = self.names[part] = f"v{len(self.names)}"
            return f"({name} := {text})"
        return text

    def _sum(self, part: Node) -> str:
        terms = [
            self.write(monomial) if coefficient == 1 else f"{coefficient} * {self.operand(monomial)}"
            for monomial, coefficient in zip(part.args, part.coefficients)
        ]
        if part.constant_term:
            terms.append(str(part.constant_term))
        return " + ".join(terms).replace("+ -", "- ")

    def _load(self, part: Node) -> str:
        element = f"{self.write(part.tensor)}[{', '.join(map(self.write, part.position)) or '()'}]"
        if part.mask.op is Op.CONST and part.mask.value:
            return element
        return f"masked({element}, {self.write(part.mask)}, {self.write(part.other)})"

    def _spell(self, part: Node) -> str:
        args = part.args
        match part.op:
            case Op.CONST:
                return str(part.value) if part.dtype in (INDEX, BOOL) else f"{part.dtype.short}({part.value})"
            case Op.SYMBOL | Op.TENSOR:
                return f"a{part.order[1]}"
            case Op.VARIABLE:
                return f"i{part.number}"
            case Op.TERMS:
                return self._sum(part)
            case Op.PRODUCT:
                return " * ".join(map(self.operand, args))
            case Op.OPAQUE:
                inner = self.write(args[0])
                return f"size({inner})" if part.promised == SIZE_RANGE else f"opaque({inner}, {part.promised})"
            case Op.LOAD:
                return self._load(part)
            case Op.REDUCE:
                loops = ", ".join(map(self.loop, part.taps))
                return f"{REDUCTIONS[part.combiner]}([{loops}], {self.write(part.body)})"
            case Op.CAST:
                return f"{part.dtype.short}({self.write(args[0])})"
            case Op.BITCAST:
                return f"bitcast({self.write(args[0])}, {part.dtype.short})"
            case Op.NOT:
                return f"~{self.operand(args[0])}"
            case op if op in INFIX:
                return f" {INFIX[op]} ".join(map(self.operand, args))
        return f"{part.op}({', '.join(map(self.write, args))})"


def describe(formula: Node) -> str:
    return Writer([formula]).write(formula)
