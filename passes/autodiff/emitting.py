"""Writing the operations of a reverse sweep."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from xdsl.dialects import cf
from xdsl.ir import Attribute, Block, SSAValue

from tensorscript.dialects import aten, rt
from tensorscript.dialects.dtypes import BOOL
from tensorscript.dialects.errors import Place
from tensorscript.dialects.formula import Expr, Op, Operand, as_expr, load, symbol
from tensorscript.dialects.ir.attributes import UNIT
from tensorscript.dialects.ir.builder import Builder, segments
from tensorscript.dialects.origins import Origins
from tensorscript.dialects.routines import Routine
from tensorscript.passes.analysis.nests import Nest
from tensorscript.passes.analysis.statements import symbol_of, type_over, whole

StatementT = TypeVar("StatementT", aten.ComputeOp, aten.WriteOp)


def number(builder: Builder, value: Operand) -> SSAValue:
    formula = as_expr(value)
    if formula.op is Op.SYMBOL:
        return formula.source
    return aten.ScalarOp.emit(builder, (), [formula], [formula.dtype.ir_type]).results[0]


def call(
    builder: Builder, routine: Routine, *arguments: SSAValue | Operand, result: Attribute | None = None
) -> SSAValue:
    """A routine that has a result."""
    assert routine.result is not None
    operands = [each if isinstance(each, SSAValue) else number(builder, each) for each in arguments]
    return builder.value(rt.CallOp, operands, result or rt.type_for(routine.result), callee=routine)


def ask(builder: Builder, routine: Routine, *arguments: SSAValue | Operand) -> Expr:
    return symbol(call(builder, routine, *arguments), BOOL)


def tell(builder: Builder, routine: Routine, *arguments: SSAValue | Operand) -> None:
    operands = [each if isinstance(each, SSAValue) else number(builder, each) for each in arguments]
    builder.op(rt.CallOp, operands, callee=routine)


def check(builder: Builder, condition: Expr, message: str, exception: str = "RuntimeError") -> None:
    """End the call with an error, which names the builder's line, unless the condition holds."""
    place = Place.of(builder.location)
    text = (message + (f"\n  at {place}" if place else "")).replace("{", "{{")
    builder.op(rt.CheckOp, [number(builder, condition)], exception=exception, message=text)


def jump(builder: Builder, target: Block, values: Sequence[SSAValue] = ()) -> cf.BranchOp:
    return builder.op(cf.BranchOp, values, (), (), [target])


class Emitter:
    """A builder whose statements are themselves differentiable if a graph of the derivative is wanted."""

    def __init__(self, builder: Builder, is_recorded: bool, origins: Origins = Origins()) -> None:  # noqa: B008
        self.builder, self.is_recorded, self.origins = builder, is_recorded, origins
        self.blocks = [builder.block]
        """Those that it has written to, in order."""

    def _marked(self, op: StatementT, value: Expr) -> StatementT:
        if self.is_recorded and value.dtype.is_floating_point:
            op.attributes[aten.DIFFERENTIABLE] = UNIT
        return op

    def tensor(self, loops: Sequence[Expr], value: Expr, type_: aten.TensorType | None = None) -> SSAValue:
        types = [type_ or type_over(loops, value.dtype)]
        return self._marked(
            aten.ComputeOp.emit(self.builder, loops, [value], types, origins=self.origins), value
        ).result

    def stash(self, loops: Sequence[Expr], value: Expr) -> Expr:
        """Compute a formula for all values of `loops` now, and give the load that fetches it."""
        return load(symbol_of(self.tensor(loops, value)), whole(loops))

    def store(self, nest: Nest) -> None:
        first = [nest.target]
        op = aten.WriteOp.emit(
            self.builder, nest.loops, nest.formulas, (), first, origins=self.origins, combine=nest.combine
        )
        self._marked(op, nest.value)

    def new_block(self, *types: Attribute) -> Block:
        return self.adopt(Block(arg_types=types))

    def adopt(self, block: Block) -> Block:
        region = self.builder.block.parent
        assert region is not None
        region.add_block(block)
        self.blocks.append(block)
        return block

    def fork(self, condition: Expr) -> Block:
        """Go on where the condition holds, and give the block for where it does not."""
        test, taken, other = number(self.builder, condition), self.new_block(), self.new_block()
        self.builder.op(cf.ConditionalBranchOp, [test], (), (), [taken, other], operandSegmentSizes=segments(1, 0, 0))
        self.builder.block = taken
        return other
