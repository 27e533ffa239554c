"""The tensor operations of host code as nests, and what may be said about the tensors that they touch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from tensorscript.dialects import aten, rt
from tensorscript.dialects.dtypes import INDEX, DType
from tensorscript.dialects.formula import TRUE, Expr, Op, Size, load, plain, symbol, tensor_symbol
from tensorscript.dialects.formula.expr import SIZE_RANGE
from tensorscript.dialects.formula.index import ONE, ZERO
from tensorscript.dialects.ir.attributes import number_in
from tensorscript.dialects.ir.builder import Builder, erase
from tensorscript.dialects.operators.core.layout import dense_strides
from tensorscript.dialects.origins import Origins
from tensorscript.dialects.routines import Changes
from tensorscript.passes.analysis.functions import host_blocks
from tensorscript.passes.analysis.nests import TYPICAL_SIZE, Nest

Statement = aten.ComputeOp | aten.WriteOp
GROUP = aten.GroupAttr.name


def join_group(op: Operation, name: str, loops: int = 1) -> None:
    op.attributes[GROUP] = aten.GroupAttr.of(aten.Group(name, loops))


def shared_loops(op: Operation) -> int:
    """How many loops a statement shares with its group; 0 if it has none."""
    group = op.attributes.get(GROUP)
    return group.data.shared_loops if isinstance(group, aten.GroupAttr) else 0


def is_made_in_group(tensor: SSAValue, reader: Operation) -> bool:
    """Then it exists one block at a time, and no statement outside the group can copy it."""
    writers = [
        tensor.owner,
        *(u.operation for u in tensor.uses if isinstance(u.operation, aten.WriteOp) and not u.index),
    ]
    groups = [writer.attributes.get(GROUP) for writer in writers if isinstance(writer, Operation)]
    return GROUP in reader.attributes and reader.attributes[GROUP] in groups


def statements(block: Block) -> list[Statement]:
    return [op for op in block.ops if isinstance(op, Statement)]


def launches(block: Block) -> list[list[Statement]]:
    """The statements of a block by what is launched together, in the order of the last of each."""
    groups: dict[object, list[Statement]] = {}
    for op in statements(block):
        key = op.attributes.get(GROUP, op)
        groups[key] = [*groups.pop(key, ()), op]
    return list(groups.values())


def all_statements(program: ModuleOp) -> Iterator[Statement]:
    for block in host_blocks(program):
        yield from statements(block)


def symbol_of(tensor: SSAValue) -> Expr:
    return tensor_symbol(tensor, aten.info_of(tensor).dtype)


def tensor_of(access: Expr) -> SSAValue:
    """The SSA value of a tensor symbol, or of the tensor that a load reads."""
    tensor: SSAValue = (access.args[0] if access.op is Op.LOAD else access).data[0]
    return tensor


def whole(loops: Sequence[Expr]) -> tuple[Expr, ...]:
    """The position that runs over a tensor whose sizes are the extents of `loops`."""
    return tuple(ZERO if loop.extent is ONE else loop for loop in loops)


def read(op: Statement) -> Nest:
    loops, (value, *rest) = op.open()
    if isinstance(op, aten.ComputeOp):
        return Nest(symbol_of(op.result), tuple(loops), value, whole(loops))
    return Nest(symbol_of(op.operands[0]), tuple(loops), value, tuple(rest[1:]), rest[0], op.combiner)


def type_over(loops: Sequence[Expr], dtype: DType, order: Sequence[int] | None = None) -> aten.TensorType:
    """Of a new tensor whose sizes are the extents of `loops`."""
    shape = tuple(loop.extent.data if loop.extent.op is Op.CONST else None for loop in loops)
    return aten.TensorType(aten.TensorInfo(dtype, shape, tuple(range(len(loops)) if order is None else order)))


def new_tensor(
    builder: Builder, loops: Sequence[Expr], value: Expr, origins: Origins, order: Sequence[int] | None = None
) -> SSAValue:
    return aten.ComputeOp.emit(builder, loops, [value], [type_over(loops, value.dtype, order)], origins=origins).result


def stash(builder: Builder, loops: Sequence[Expr], value: Expr, origins: Origins) -> Expr:
    """Compute a formula for all values of `loops` now, and give the load that fetches it."""
    return load(symbol_of(new_tensor(builder, loops, value, origins)), whole(loops))


def rewrite(op: Statement, nest: Nest, origins: Origins | None = None) -> Statement:
    """Replace a statement. One that made a tensor, and no longer runs over just its shape, writes to an empty one."""
    builder, origins = Builder.at(op), origins or op.origins.data
    new: Statement
    if isinstance(op, aten.ComputeOp):
        is_whole = len(nest.loops) == len(nest.position) and all(
            a is b for a, b in zip(whole(nest.loops), nest.position)
        )
        if is_whole and nest.mask is TRUE:
            new = aten.ComputeOp.emit(builder, nest.loops, [nest.value], op.result_types, origins=origins)
            new.attributes = op.attributes
            op.result.replace_all_uses_with(new.result)
            erase(op)
            return new
        empty = aten.EmptyOp.emit(builder, op.open()[0], (), op.result_types).result
        op.result.replace_all_uses_with(empty)
        nest = replace(nest, target=symbol_of(empty))
    new = aten.WriteOp.emit(
        builder, nest.loops, nest.formulas, (), [nest.target], origins=origins, combine=nest.combine
    )
    new.attributes = op.attributes
    erase(op)
    return new


def sizes_of(tensor: SSAValue) -> list[Size] | None:
    """The sizes of a new tensor, as formulas."""
    shape = aten.info_of(tensor).shape
    if None not in shape:
        return [size for size in shape if size is not None]
    owner = tensor.owner
    return [plain(loop.extent) for loop in owner.open()[0]] if isinstance(owner, aten.NewTensorOp) else None


def read_layout(builder: Builder, kind: type[aten.DimensionOp], tensor: SSAValue, dimension: int) -> Expr:
    """A size or stride of a tensor that came from elsewhere: the symbol that formulas already use, if there is one."""
    home = tensor.owner.parent if isinstance(tensor.owner, Operation) else tensor.owner
    readers = (use.operation for use in tensor.uses)
    found = next(
        (op for op in readers if isinstance(op, kind) and op.parent is home and number_in(op.dimension) == dimension),
        None,
    )
    if found is None:
        assert home is not None
        after = tensor.owner.next_op if isinstance(tensor.owner, Operation) else home.first_op
        found = Builder(home, after, builder.location).op(kind, (tensor,), (INDEX.ir_type,), dimension=dimension)
    return symbol(found.result, INDEX, SIZE_RANGE)


def dimension_sizes(builder: Builder, tensor: SSAValue) -> list[Size]:
    shape = aten.info_of(tensor).shape
    return sizes_of(tensor) or [
        read_layout(builder, aten.SizeOp, tensor, d) if n is None else n for d, n in enumerate(shape)
    ]


def typical_strides(tensor: SSAValue) -> tuple[int, ...]:
    """Numbers that rank the dimensions as the real strides do, and are 1 where those are."""
    info = aten.info_of(tensor)
    shape = [TYPICAL_SIZE if size is None else size for size in info.shape]
    dense = dense_strides(shape, info.order)
    return tuple(int(2 * d if s is None else s) for s, d in zip(info.strides or dense, dense))


def is_private(tensor: SSAValue) -> bool:
    """Whether a tensor is new and only formulas use it, so that nothing aliases it and its layout is free."""
    users = (use.operation for use in tensor.uses)
    is_seen = any(
        not isinstance(user, aten.ComputeOp | aten.WriteOp | aten.ScalarOp | aten.LaunchOp | aten.LaunchBlocksOp)
        for user in users
    )
    return isinstance(tensor.owner, aten.NewTensorOp) and not is_seen


def is_written(tensor: SSAValue) -> bool:
    return any(isinstance(use.operation, aten.WriteOp) and use.index == 0 for use in tensor.uses)


def may_alias(a: SSAValue, b: SSAValue) -> bool:
    if a is b or is_private(a) or is_private(b):
        return a is b
    for view, other in ((a, b), (b, a)):
        if isinstance(view.owner, aten.ViewOp):
            return may_alias(view.owner.operands[0], other)
    is_new = [isinstance(tensor.owner, aten.NewTensorOp) for tensor in (a, b)]
    is_original = [new or isinstance(tensor.owner, rt.InputOp) for new, tensor in zip(is_new, (a, b))]
    return not (all(is_original) and any(is_new))


def may_change(op: Operation, tensor: SSAValue) -> bool:
    if isinstance(op, aten.WriteOp):
        return may_alias(op.operands[0], tensor)
    is_opaque = op.name == "func.call" or (isinstance(op, rt.CallOp) and op.routine.changes is Changes.TENSORS)
    return is_opaque and not is_private(tensor)


def tensor_operands(op: Operation) -> list[SSAValue]:
    return [operand for operand in op.operands if isinstance(operand.type, aten.TensorType)]


def overlaps_target(nest: Nest) -> bool:
    """Whether a nest might read an element after it has stored to it."""
    target = tensor_of(nest.target)
    is_pointwise = nest.combine is None and len(nest.independent_loops()) >= len(nest.long_loops)
    is_pointwise = is_pointwise and not any(index.reads_memory for index in nest.position)
    for access, within in nest.accesses():
        if may_alias(tensor_of(access), target):
            in_place = access.args[0] is nest.target and all(a is b for a, b in zip(access.position, nest.position))
            if nest.long_loops and not (in_place and is_pointwise and not within):
                return True
    return False
