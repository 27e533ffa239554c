"""The `instrument` pass."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, NameLoc
from xdsl.passes import ModulePass

from tensorscript.dialects import aten, rt
from tensorscript.dialects.dtypes import INDEX
from tensorscript.dialects.errors import Place
from tensorscript.dialects.formula import Size, as_expr, minimum, product
from tensorscript.dialects.interface import (
    TimedKernel,
    extend_interface,
    options_of,
)
from tensorscript.dialects.ir.builder import Builder
from tensorscript.dialects.routines import Routine
from tensorscript.passes.analysis.functions import host_functions
from tensorscript.passes.analysis.nests import Contraction, Nest, arithmetic_cost, loads_in, reductions_in
from tensorscript.passes.analysis.statements import Statement, launches, read, sizes_of, tensor_of


def _count(variables: object) -> Size:
    return product(v.extent for v in variables if v.extent.is_uniform)  # type: ignore[attr-defined]


def _work(nest: Nest) -> tuple[Size, Size]:
    """Arithmetic operations, and bytes that must be read or written at least once."""
    reductions = reductions_in(nest.value)
    operations: Size = 0 if reductions else _count(nest.loops) * min(arithmetic_cost(nest.value), 1)
    for reduction in reductions:
        operations += _count({*reduction.variables, *reduction.args[1:]}) * (2 if Contraction.of(reduction) else 1)
    traffic: Size = _count(nest.loops) * nest.target.dtype.itemsize
    for access in {access.args[0]: access for access in loads_in(*nest.formulas)}.values():
        sizes, touched = sizes_of(tensor_of(access)), _count(access.variables)
        traffic += (touched if sizes is None else minimum(touched, product(sizes))) * access.dtype.itemsize
    return operations, traffic


def _description(members: Sequence[Statement]) -> TimedKernel:
    op, titles = members[-1], dict.fromkeys(member.origins.data.title for member in members)
    target = op.results[0] if op.results else op.operands[0]
    place = Place.of(op.location)
    path = op.location.desc.data if isinstance(op.location, NameLoc) else ""
    return TimedKernel(", ".join(titles), aten.info_of(target).shape, path, "" if place is None else str(place))


@dataclass(frozen=True)
class Instrument(ModulePass):
    """Times each kernel, if the options of the program ask for a profile. Its interface then describes them."""

    name = "instrument"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not options_of(op).profile:
            return
        kernels: list[TimedKernel] = []
        for function in host_functions(op):
            for block in function.body.blocks if function.sym_name.data != rt.INITIALIZER else ():
                for members in launches(block):
                    statement = members[-1]
                    work = [sum(figures) for figures in zip(*(_work(read(member).usual()) for member in members))]
                    before, after = Builder.at(statement), Builder(block, statement.next_op)
                    numbers = [as_expr(number) for number in (len(kernels), *work)]
                    facts = aten.ScalarOp.emit(before, (), numbers, [INDEX.ir_type] * 3).results
                    start = before.value(rt.CallOp, (), INDEX.ir_type, callee=Routine.LIBC_NANOSECONDS)
                    after.op(rt.CallOp, [start, *facts], callee=Routine.CALLS_RECORD)
                    kernels.append(_description(members))
                if isinstance(block.last_op, func.ReturnOp) and function.sym_name.data == rt.MAIN:
                    Builder.at(block.last_op).op(rt.CallOp, callee=Routine.CALLS_REPORT)
        extend_interface(op, kernels=tuple(kernels))
