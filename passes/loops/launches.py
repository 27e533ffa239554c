"""Checks launches against the signatures of their kernels, and passes on the sizes that a kernel takes from types."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xdsl.dialects import func
from xdsl.dialects.builtin import DYNAMIC_INDEX, ModuleOp, TensorType
from xdsl.ir import Attribute, Operation, SSAValue

from tensorscript.dialects import aten, rt
from tensorscript.dialects.dtypes import BOOL, INDEX
from tensorscript.dialects.formula import Expr, Op, substitute, symbol
from tensorscript.dialects.formula.expr import SIZE_RANGE
from tensorscript.dialects.ir.builder import Builder
from tensorscript.passes.analysis.functions import host_ops
from tensorscript.passes.loops.kernels import Kernel, read_kernel
from tensorscript.passes.loops.read_linalg import Dimension
from tensorscript.passes.loops.refusals import refusal

Argument = SSAValue | aten.Scratch | aten.Implicit


def _fits(argument: Argument, wanted: Attribute) -> bool:
    if isinstance(argument, aten.Implicit):
        return wanted == INDEX.ir_type
    if isinstance(argument, aten.Scratch):
        return isinstance(wanted, TensorType) and wanted.element_type == argument.dtype.ir_type
    if not isinstance(wanted, TensorType):
        return argument.type == wanted
    if not isinstance(argument.type, aten.TensorType) or argument.type.data.dtype.ir_type != wanted.element_type:
        return False
    info, shape = argument.type.data, wanted.get_shape()
    if shape == (DYNAMIC_INDEX,):
        # Flat memory of any layout, in which the kernel finds the elements itself.
        return True
    if info.order is None or len(shape) != info.rank:
        return False
    return all(size in (DYNAMIC_INDEX, info.shape[dimension]) for size, dimension in zip(shape, info.order))


def _check_arguments(launch: Operation, function: func.FuncOp, arguments: Sequence[Argument]) -> None:
    name, wanted = function.sym_name.data, function.function_type.inputs.data
    if len(arguments) != len(wanted):
        raise refusal(launch, f"passes {len(arguments)} arguments to @{name}, which takes {len(wanted)}")
    for position, (argument, type_) in enumerate(zip(arguments, wanted)):
        if not _fits(argument, type_):
            raise refusal(launch, f"has an argument {position} that does not fit the {type_} that @{name} takes")
    if arguments[0] in arguments[1:]:
        raise refusal(launch, "passes its destination twice")


def _size(launch: aten.LaunchOp, function: func.FuncOp, dimension: Dimension) -> SSAValue:
    tensor, wanted = launch.operands[dimension.argument], function.args[dimension.argument].type
    assert isinstance(wanted, TensorType)
    order = aten.info_of(tensor).order
    if order is None or len(order) != wanted.get_num_dims():
        raise refusal(launch, f"needs a dense argument {dimension.argument} of rank 1, since the kernel uses its size")
    return Builder.at(launch).value(aten.SizeOp, [tensor], INDEX.ir_type, dimension=order[dimension.position])


def _pass_sizes(launch: aten.LaunchOp, function: func.FuncOp, kernel: Kernel) -> None:
    needed = set(kernel.implicit_sizes).union(*(requirement.condition.free for requirement in kernel.requirements))
    sizes = {
        size: _size(launch, function, dimension) for size, dimension in kernel.dimensions.items() if size in needed
    }
    builder = Builder.at(launch)

    def in_host(leaf: Expr) -> Expr:
        if leaf.op is not Op.SYMBOL:
            raise refusal(launch, "cannot test a size that its kernel reads from a tensor")
        if leaf in sizes:
            return symbol(sizes[leaf], INDEX, SIZE_RANGE)
        return symbol(launch.operands[leaf.data[0]], leaf.dtype)

    for condition, message in kernel.requirements:
        # The order in which symbols are made decides how a formula is printed, and that of a set varies between runs.
        leaves = sorted(condition.free, key=lambda leaf: leaf.order)
        test = substitute(condition, {leaf: in_host(leaf) for leaf in leaves})
        holds = aten.ScalarOp.emit(builder, (), [test], [BOOL.ir_type]).results
        builder.op(rt.CheckOp, holds, exception="RuntimeError", message=message)
    launch.operands = [*launch.operands, *(sizes[size] for size in kernel.implicit_sizes)]


def bind_launches(program: ModuleOp, kernels: Mapping[str, func.FuncOp]) -> None:
    """A launch of any other function is left alone: a kernel that is compiled apart is taken out of its program."""
    for launch in host_ops(program, aten.LaunchOp):
        if (function := kernels.get(launch.kernel.data.symbol)) is not None:
            _check_arguments(launch, function, tuple(launch.operands))
            _pass_sizes(launch, function, read_kernel(function))
    for blocks in host_ops(program, aten.LaunchBlocksOp):
        for step in blocks.steps.data:
            if (function := kernels.get(step.kernel.symbol)) is None:
                continue
            arguments = [blocks.arguments[place] if isinstance(place, int) else place for place in step.arguments]
            _check_arguments(blocks, function, arguments)
            kernel = read_kernel(function)
            if kernel.implicit_sizes or kernel.requirements:
                raise refusal(blocks, f"cannot tell @{step.kernel.symbol} the sizes of tensors: pass them as indices")
