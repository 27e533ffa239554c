"""The `instrument` pass."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, NameLoc
from xdsl.passes import ModulePass

from tensorscript.dialects import aten, rt
from tensorscript.dialects.dtypes import INDEX
from tensorscript.dialects.errors import Place
from tensorscript.dialects.formula import Expr, Size, as_expr, minimum, product
from tensorscript.dialects.interface import TimedKernel, extend_interface, interface_of, options_of
from tensorscript.dialects.ir.builder import Builder
from tensorscript.dialects.routines import Routine
from tensorscript.passes.analysis.functions import host_blocks, host_functions
from tensorscript.passes.analysis.nests import Contraction, Nest, arithmetic_cost, loads_in, reductions_in
from tensorscript.passes.analysis.statements import Statement, launches, read, sizes_of, tensor_of


def _count(loops: Iterable[Expr]) -> Size:
    return product(loop.extent for loop in loops if loop.extent.is_uniform)


def _operations_of(total: Expr) -> Size:
    terms = _count({*total.variables, *total.taps})
    if Contraction.of_groups(total) is not None:
        # Each `dot2` is two terms.
        return 4 * terms * _count(reductions_in(total.body)[0].taps)
    return terms * (2 if Contraction.of(total) or Contraction.of_sparse(total) else 1)


def _operations(nest: Nest) -> Size:
    """As is usual, a term of a product counts twice, and any other formula once for each element or term."""
    reductions = reductions_in(nest.value)
    if not reductions:
        return _count(nest.loops) if arithmetic_cost(nest.value) else 0
    return sum(map(_operations_of, reductions))


def _traffic(nest: Nest) -> Size:
    """The bytes that must be read or written at least once."""
    traffic: Size = _count(nest.loops) * nest.target.dtype.itemsize
    for access in {access.tensor: access for access in loads_in(*nest.formulas)}.values():
        sizes, touched = sizes_of(tensor_of(access)), _count(access.variables)
        traffic += (touched if sizes is None else minimum(touched, product(sizes))) * access.dtype.itemsize
    return traffic


def _time(members: Sequence[Statement], number: int) -> None:
    """Read the clock before a launch, and record afterwards how long it took and how much it did."""
    last, nests = members[-1], [read(member).usual() for member in members]
    assert last.parent is not None
    before, after = Builder.at(last), Builder(last.parent, last.next_op)
    figures = [as_expr(figure) for figure in (number, sum(map(_operations, nests)), sum(map(_traffic, nests)))]
    values = aten.ScalarOp.emit(before, (), figures, [INDEX.ir_type] * len(figures)).results
    start = before.value(rt.CallOp, (), INDEX.ir_type, callee=Routine.SYSTEM_NANOSECONDS)
    after.op(rt.CallOp, [start, *values], callee=Routine.CALLS_RECORD)


def _description(members: Sequence[Statement]) -> TimedKernel:
    op, titles = members[-1], dict.fromkeys(member.origins.data.title for member in members)
    target = op.results[0] if op.results else op.operands[0]
    place = Place.of(op.location)
    path = op.location.desc.data if isinstance(op.location, NameLoc) else ""
    return TimedKernel(", ".join(titles), aten.info_of(target).shape, path, "" if place is None else str(place))


@dataclass(frozen=True)
class Instrument(ModulePass):
    """Times each kernel, if the options of the program ask for a profile.

        %y = aten.compute "exp", <"i0 < 64; exp(a0[i0])"> (%x)

    becomes

        %kernel, %operations, %bytes = aten.scalar <"; 0, 64, 512"> ()
        %start = rt.call "system.nanoseconds" ()
        %y = aten.compute "exp", <"i0 < 64; exp(a0[i0])"> (%x)
        rt.call "calls.record" (%start, %kernel, %operations, %bytes)

    The program's interface then describes the kernels, in the order of their numbers.
    """

    name = "instrument"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not options_of(op).profile:
            return
        kernels: list[TimedKernel] = []
        for function in host_functions(op):
            if function.sym_name.data == rt.INITIALIZER:
                continue
            for block in function.body.blocks:
                for members in launches(block):
                    _time(members, len(kernels))
                    kernels.append(_description(members))
                for end in [end for end in block.ops if isinstance(end, func.ReturnOp | rt.SuspendOp)]:
                    if function.sym_name.data == rt.MAIN:
                        Builder.at(end).op(rt.CallOp, callee=Routine.CALLS_REPORT)
        extend_interface(op, kernels=tuple(kernels))


@dataclass(frozen=True)
class NameTimedKernels(ModulePass):
    """Adds to the description of each timed kernel the functions that it launches, once they are outlined."""

    name = "name-timed-kernels"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not (kernels := interface_of(op).kernels):
            return
        launched: list[list[str]] = []
        since_clock: list[str] = []
        for each in (each for block in host_blocks(op) for each in block.ops):
            if isinstance(each, aten.LaunchOp):
                since_clock.append(each.kernel.data.symbol)
            elif isinstance(each, aten.LaunchBlocksOp):
                since_clock += [step.kernel.symbol for step in each.steps.data]
            elif isinstance(each, rt.CallOp) and each.callee.data is Routine.SYSTEM_NANOSECONDS:
                since_clock = []
            elif isinstance(each, rt.CallOp) and each.callee.data is Routine.CALLS_RECORD:
                launched.append([*since_clock])
        named = (kernel._replace(symbols=tuple(symbols)) for kernel, symbols in zip(kernels, launched, strict=True))
        extend_interface(op, kernels=tuple(named))
