"""Reading the statements of host code as nests, and writing nests back.

A *statement* is an `aten.compute` or an `aten.write`. Statements of one *group* share their first loops: for each
iteration of those, called a block, they all run on one thread before the next block starts.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from tensorscript.dialects import aten, rt
from tensorscript.dialects.dtypes import INDEX, DType
from tensorscript.dialects.formula import TRUE, Expr, Op, Size, load, plain, same, symbol, tensor_symbol
from tensorscript.dialects.formula.expr import SIZE_RANGE
from tensorscript.dialects.formula.index import ONE, ZERO
from tensorscript.dialects.ir.attributes import number_in
from tensorscript.dialects.ir.builder import Builder, erase
from tensorscript.dialects.ir.internals import ops_in
from tensorscript.dialects.operators.core.layout import dense_strides
from tensorscript.dialects.origins import Origins, Role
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


def writes_to(tensor: SSAValue) -> list[aten.WriteOp]:
    return [use.operation for use in tensor.uses if isinstance(use.operation, aten.WriteOp) and use.index == 0]


def is_decoded(tensor: SSAValue) -> bool:
    """Whether a tensor is a weight that is kept as codes."""
    op = tensor.owner
    return isinstance(op, aten.ComputeOp) and [part.role for part in op.origins.data.parts] == [Role.DECODE]


def is_made_in_group(tensor: SSAValue, reader: Operation) -> bool:
    """Whether the reader's own group makes a tensor. It then exists one block at a time, and cannot be copied."""
    writers = [tensor.owner, *writes_to(tensor)]
    groups = [writer.attributes.get(GROUP) for writer in writers if isinstance(writer, Operation)]
    return GROUP in reader.attributes and reader.attributes[GROUP] in groups


def statements(block: Block) -> list[Statement]:
    return [op for op in ops_in(block) if isinstance(op, Statement)]


def launches(block: Block) -> list[list[Statement]]:
    """The statements of a basic block, in lists that are launched together. A group runs where its last member is."""
    groups: dict[Attribute | Operation, list[Statement]] = {}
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
    tensor: SSAValue = (access.tensor if access.op is Op.LOAD else access).data[0]
    return tensor


def whole(loops: Sequence[Expr]) -> tuple[Expr, ...]:
    """The position that runs over a tensor whose sizes are the extents of `loops`."""
    return tuple(ZERO if loop.extent is ONE else loop for loop in loops)


def is_same_position(first: Sequence[Expr], second: Sequence[Expr]) -> bool:
    return len(first) == len(second) and all(a is b for a, b in zip(first, second))


def stores_at_its_loops(nest: Nest) -> bool:
    """Whether a nest is `target[i, j, ...] = value` for its loops `i, j, ...`, as that of an `aten.compute` is."""
    return nest.mask is TRUE and is_same_position(whole(nest.loops), nest.position)


def covers(loops: Sequence[Expr], tensor: SSAValue) -> bool:
    """Whether the extents of some loops are known to be the sizes of a tensor."""
    sizes = sizes_of(tensor)
    if sizes is None or len(sizes) != len(loops):
        return False
    return all(same(loop.extent, size) for loop, size in zip(loops, sizes))


def read(op: Statement) -> Nest:
    loops, (value, *rest) = op.open()
    if isinstance(op, aten.ComputeOp):
        return Nest(symbol_of(op.result), tuple(loops), value, whole(loops))
    mask, *position = rest
    return Nest(symbol_of(op.operands[0]), tuple(loops), value, tuple(position), mask, op.combiner)


def type_over(loops: Sequence[Expr], dtype: DType, order: Sequence[int] | None = None) -> aten.TensorType:
    """Of a new tensor whose sizes are the extents of `loops`."""
    shape = tuple(loop.extent.data if loop.extent.op is Op.CONST else None for loop in loops)
    return aten.TensorType(aten.TensorInfo(dtype, shape, tuple(range(len(loops)) if order is None else order)))


def new_tensor(
    builder: Builder, loops: Sequence[Expr], value: Expr, origins: Origins, order: Sequence[int] | None = None
) -> SSAValue:
    return aten.ComputeOp.emit(builder, loops, [value], [type_over(loops, value.dtype, order)], origins=origins).result


def allocate(builder: Builder, loops: Sequence[Expr], dtype: DType, order: Sequence[int] | None = None) -> Expr:
    """The symbol of a new tensor, for statements to write."""
    return symbol_of(aten.EmptyOp.emit(builder, loops, (), [type_over(loops, dtype, order)]).result)


def write(builder: Builder, nest: Nest, origins: Origins) -> aten.WriteOp:
    return aten.WriteOp.emit(
        builder, nest.loops, nest.formulas, (), [nest.target], origins=origins, combine=nest.combine
    )


def stash(builder: Builder, loops: Sequence[Expr], value: Expr, origins: Origins) -> Expr:
    """Compute a formula for all values of `loops` now, and give the load that fetches it."""
    return load(symbol_of(new_tensor(builder, loops, value, origins)), whole(loops))


def rewrite(op: Statement, nest: Nest, origins: Origins | None = None) -> Statement:
    """Replace a statement. An `aten.compute` whose loops are no longer its shape becomes a write to a new tensor."""
    builder, origins = Builder.at(op), origins or op.origins.data
    new: Statement
    if isinstance(op, aten.ComputeOp):
        if stores_at_its_loops(nest):
            new = aten.ComputeOp.emit(builder, nest.loops, [nest.value], op.result_types, origins=origins)
            new.attributes = op.attributes
            op.result.replace_all_uses_with(new.result)
            erase(op)
            return new
        empty = aten.EmptyOp.emit(builder, op.open()[0], (), op.result_types).result
        op.result.replace_all_uses_with(empty)
        nest = replace(nest, target=symbol_of(empty))
    new = write(builder, nest, origins)
    new.attributes = op.attributes
    erase(op)
    return new


def sizes_of(tensor: SSAValue) -> list[Size] | None:
    """The sizes of a tensor, if they are static or the tensor is new."""
    shape = aten.info_of(tensor).shape
    if None not in shape:
        return [size for size in shape if size is not None]
    owner = tensor.owner
    return [plain(loop.extent) for loop in owner.open()[0]] if isinstance(owner, aten.NewTensorOp) else None


def read_layout(builder: Builder, kind: type[aten.DimensionOp], tensor: SSAValue, dimension: int) -> Expr:
    """A size or stride of a tensor that came from elsewhere: the symbol that formulas already use, if there is one."""
    home = tensor.owner.parent if isinstance(tensor.owner, Operation) else tensor.owner
    assert home is not None
    after = tensor.owner.next_op if isinstance(tensor.owner, Operation) else home.first_op
    users = (use.operation for use in tensor.uses)
    readers = [
        op for op in users if isinstance(op, kind) and op.parent is home and number_in(op.dimension) == dimension
    ]
    # Only a reader that comes before all other code is sure to dominate the place where the symbol is used.
    leading = after
    while isinstance(leading, aten.DimensionOp | rt.InputOp) and leading not in readers:
        leading = leading.next_op
    if isinstance(leading, kind) and leading in readers:
        found = leading
    elif readers:
        home.detach_op(found := readers[-1])
        Builder(home, after, found.location).insert(found)
    else:
        found = Builder(home, after, builder.location).op(kind, (tensor,), (INDEX.ir_type,), dimension=dimension)
    return symbol(found.result, INDEX, SIZE_RANGE)


def dimension_sizes(builder: Builder, tensor: SSAValue) -> list[Size]:
    """The sizes of any tensor. Those that are not known are read from it at run time."""
    if (sizes := sizes_of(tensor)) is not None:
        return sizes
    shape = enumerate(aten.info_of(tensor).shape)
    return [read_layout(builder, aten.SizeOp, tensor, dimension) if size is None else size for dimension, size in shape]


def typical_strides(tensor: SSAValue) -> tuple[int, ...]:
    """Numbers that rank the dimensions as the real strides do, and are 1 where those are."""
    info = aten.info_of(tensor)
    shape = [TYPICAL_SIZE if size is None else size for size in info.shape]
    dense = [int(stride) for stride in dense_strides(shape, info.order)]
    if info.strides is None:
        return tuple(dense)
    # An unknown stride must not pass for 1, so it is taken to be twice that of a dense tensor.
    return tuple(2 * usual if stride is None else stride for stride, usual in zip(info.strides, dense))


def tensor_operands(op: Operation) -> list[SSAValue]:
    return [operand for operand in op.operands if isinstance(operand.type, aten.TensorType)]
