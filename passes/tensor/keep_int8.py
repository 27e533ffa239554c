"""The `keep-int8` pass."""

from __future__ import annotations

from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from tensorscript.dialects import aten
from tensorscript.dialects.dtypes import FLOAT32, UINT8
from tensorscript.dialects.formula import TRUE, Expr, Op, cast, const, fma, load, reduce, same, transform, variable
from tensorscript.dialects.ir.builder import Builder, erase
from tensorscript.dialects.ir.builder import replace as replace_op
from tensorscript.dialects.operators.torch.quantized import centred, from_level, match_level, to_level
from tensorscript.dialects.origins import Role
from tensorscript.passes.analysis.aliasing import is_private, is_written, may_change
from tensorscript.passes.analysis.functions import host_blocks
from tensorscript.passes.analysis.nests import Nest, loads_in, reductions_in
from tensorscript.passes.analysis.statements import (
    Statement,
    new_tensor,
    read,
    rewrite,
    sizes_of,
    symbol_of,
    tensor_of,
    tensor_operands,
    whole,
)

Levels = tuple[float, int]
"""A scale and a zero point."""
ROUNDING = (Role.QUANTIZE, Role.ROW_LEVELS)
"""The roles of the statements that lead from the input of a layer to its bytes."""
FARTHEST_ROUNDING = 8
"""In statements, from an add or a pool to where its result is rounded."""


def _merge_equal(block: Block) -> None:
    """Layers that read one tensor with the same levels share its bytes."""
    known: dict[object, aten.ComputeOp] = {}
    for op in list(block.ops):
        if isinstance(op, aten.ComputeOp) and op.origins.data.has(*ROUNDING):
            first = known.setdefault((op.closed, op.result.type, tuple(op.operands)), op)
            if first is not op:
                replace_op(op, first.results)
        elif not isinstance(op, aten.NewTensorOp):
            known = {
                key: kept for key, kept in known.items() if not any(may_change(op, t) for t in tensor_operands(kept))
            }


def _levels(op: Operation) -> Levels | None:
    """Those of a statement that does nothing but round all of a new tensor."""
    if not isinstance(op, aten.ComputeOp) or not op.origins.data.has(*ROUNDING):
        return None
    nest = read(op)
    if (found := match_level(nest.value)) is None or found[0].op is not Op.LOAD:
        return None
    sizes = sizes_of(tensor_of(found[0])) or ()
    covers = len(sizes) == len(nest.loops) and all(same(loop.extent, size) for loop, size in zip(nest.loops, sizes))
    return found[1:] if covers and found[0] is load(found[0].args[0], nest.position) else None


def _users(tensor: SSAValue) -> tuple[list[aten.WriteOp], list[Operation]]:
    """What writes to a tensor, and what reads it."""
    writes = [use.operation for use in tensor.uses if isinstance(use.operation, aten.WriteOp) and not use.index]
    return writes, [op for op in dict.fromkeys(use.operation for use in tensor.uses) if op not in writes]


def _is_max_pool(value: Expr) -> bool:
    access = value.args[0] if value.op is Op.REDUCE and value.combiner is Op.MAXIMUM else None
    is_load = access is not None and access.op is Op.LOAD
    return is_load and (access.args[1] is TRUE or access.args[2] is const(FLOAT32.lowest, FLOAT32))  # type: ignore[union-attr]


def _is_add(value: Expr) -> bool:
    return value.op is Op.ADD and all(part.op is Op.LOAD and part.args[1] is TRUE for part in value.args)


def _is_pool(op: Statement) -> bool:
    return op.origins.data.has(Role.POOL) and len(loads_in(value := read(op).value)) == len(reductions_in(value)) == 1


def _gets_rounded(op: Operation, distance: int = FARTHEST_ROUNDING) -> bool:
    """Whether a result is on its way to an int8 layer, with nothing but pools and work on each element between."""
    if not isinstance(op, Statement) or not distance:
        return False
    nest = read(op)
    if nest.value.dtype is UINT8:
        return match_level(nest.value) is not None
    is_local = not reductions_in(nest.value) or _is_pool(op)
    return is_local and any(_gets_rounded(user, distance - 1) for user in _users(tensor_of(nest.target))[1])


def _may_read_bytes(op: Operation) -> bool:
    if not isinstance(op, aten.ComputeOp):
        return False
    value = read(op).value
    is_average = _is_pool(op) and all(access.args[2] is const(0, FLOAT32) for access in loads_in(value))
    return (_is_add(value) or is_average or (_is_pool(op) and _is_max_pool(value))) and _gets_rounded(op)


def _read_bytes(op: aten.ComputeOp, tensor: SSAValue, rounded: SSAValue, levels: Levels) -> None:
    nest, source, (scale, zero_point) = read(op), symbol_of(tensor), levels

    def byte(access: Expr, border: int = zero_point) -> Expr:
        return load(symbol_of(rounded), access.position, access.args[1], border)

    restore = transform(lambda p: from_level(byte(p), *levels) if p.op is Op.LOAD and p.args[0] is source else p)
    if _is_add(nest.value):
        first, second = sorted(nest.value.args, key=lambda access: access.args[0] is not source)
        rewrite(op, replace(nest, value=fma(centred(byte(first), zero_point), cast(scale, FLOAT32), restore(second))))
    elif _is_max_pool(nest.value):
        # Rounding keeps the order, so the greatest byte stands for the greatest value.
        greatest = reduce(Op.MAXIMUM, byte(nest.value.args[0], 0), nest.value.args[1:])
        order = aten.info_of(rounded).order if len(nest.loops) == aten.info_of(rounded).rank else None
        pooled = new_tensor(Builder.at(op), nest.loops, greatest, op.origins.data, order)
        for user in _users(op.result)[1] if is_private(op.result) and not is_written(op.result) else ():
            if _levels(user) == levels and user.results[0].type == pooled.type:
                replace_op(user, [pooled])
        rewrite(
            op,
            replace(nest, value=from_level(load(symbol_of(pooled), nest.position), *levels)),
            op.origins.data.helper(Role.DEQUANTIZE),
        )
    else:
        rewrite(op, nest.mapped(restore))


def _rounding_before(pool: Operation, tensor: SSAValue) -> aten.ComputeOp | None:
    """Round the input of a max pool as its result is rounded, if that is all that happens to it."""
    if not isinstance(pool, aten.ComputeOp) or not _is_max_pool(read(pool).value) or not is_private(pool.result):
        return None
    (writes, readers), sizes = _users(pool.result), sizes_of(tensor) or ()
    if writes or len(readers) != 1 or not (levels := _levels(readers[0])):
        return None
    loops, info = [variable(size) for size in sizes], aten.info_of(readers[0].results[0])
    if info.rank != len(loops):
        return None
    value = to_level(load(symbol_of(tensor), whole(loops)), *levels)
    return new_tensor(Builder.at(pool), loops, value, pool.origins.data.helper(Role.QUANTIZE), info.order).owner  # type: ignore[return-value]


def _round_parts(empty: aten.EmptyOp, writes: list[aten.WriteOp], rounding: aten.ComputeOp, levels: Levels) -> None:
    """Let each part of a concatenation be written as bytes."""
    rounded = aten.EmptyOp.emit(Builder.at(empty), empty.open()[0], (), rounding.result_types).result
    replace_op(rounding, [rounded])
    for write in writes:
        nest = read(write)
        rewrite(write, Nest(symbol_of(rounded), nest.loops, to_level(nest.value, *levels), nest.position, nest.mask))
    erase(empty)


def _narrow(op: aten.NewTensorOp) -> None:
    """Do without a float tensor, if its bytes can serve all that read it."""
    tensor, block = op.result, op.parent
    writes, readers = _users(tensor)
    readers = [reader for reader in readers if not isinstance(reader, aten.ComputeOp) or reader.result.uses]
    if (
        block is None
        or not readers
        or not is_private(tensor)
        or any(u.parent is not block for u in (*writes, *readers))
    ):
        return
    roundings = [reader for reader in readers if _levels(reader)]
    others = [reader for reader in readers if reader not in roundings]
    if len(roundings) > 1 or not (roundings or len(others) == 1) or not all(map(_may_read_bytes, others)):
        return
    first = min(readers, key=block.get_operation_index)
    if any(block.get_operation_index(write) > block.get_operation_index(first) for write in writes):
        return
    rounding = roundings[0] if roundings else _rounding_before(first, tensor)
    if not isinstance(rounding, aten.ComputeOp) or not (levels := _levels(rounding)):
        return
    if rounding is not first:
        block.insert_op_before(block.detach_op(rounding), first)
    for other in others:
        _read_bytes(other, tensor, rounding.result, levels)  # type: ignore[arg-type]
    is_joined = isinstance(op, aten.EmptyOp) and not any(read(write).reads_target for write in writes)
    if is_joined and sum(1 for _ in tensor.uses) == len(writes) + 1:
        _round_parts(op, writes, rounding, levels)  # type: ignore[arg-type]


@dataclass(frozen=True)
class KeepInt8(ModulePass):
    """Keeps the activations between int8 layers in bytes, through add, `cat` and pooling.

    Rounding moves ahead of max pools and into the parts of a `cat`, which changes no result. An add or an average
    that leads to an int8 layer reads the bytes of an operand that is rounded anyway. Once its rounding is all that
    reads a tensor, `fuse` makes that part of the kernel before, together with the activation function.
    """

    name = "keep-int8"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for block in host_blocks(op):
            if not any(isinstance(inner, aten.ComputeOp) and inner.origins.data.has(*ROUNDING) for inner in block.ops):
                continue
            _merge_equal(block)
            # Users come first, and narrowing a tensor replaces only operations after it.
            for inner in reversed(list(block.ops)):
                if isinstance(inner, aten.NewTensorOp) and aten.info_of(inner.result).dtype is FLOAT32:
                    _narrow(inner)
