"""The `keep-int8` pass."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeGuard

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from tensorscript.dialects import aten
from tensorscript.dialects.dtypes import FLOAT32, UINT8
from tensorscript.dialects.formula import TRUE, Expr, Op, cast, const, fma, load, reduce, transform, variable
from tensorscript.dialects.ir.builder import Builder, erase
from tensorscript.dialects.ir.builder import replace as replace_op
from tensorscript.dialects.operators.torch.quantized import centred, from_level, match_level, to_level
from tensorscript.dialects.origins import Role
from tensorscript.passes.analysis.aliasing import is_private, is_temporary, may_change, may_change_tensors
from tensorscript.passes.analysis.functions import host_blocks
from tensorscript.passes.analysis.nests import Nest, loads_in, reductions_in
from tensorscript.passes.analysis.statements import (
    Statement,
    covers,
    new_tensor,
    read,
    rewrite,
    sizes_of,
    symbol_of,
    tensor_of,
    tensor_operands,
    type_over,
    whole,
    writes_to,
)

ROUNDING = (Role.QUANTIZE, Role.ROW_LEVELS)
"""The roles of the statements that lead from the input of a layer to its bytes."""
FARTHEST_ROUNDING = 8
"""In statements, from an add or a pool to where its result is rounded."""


class Levels(NamedTuple):
    """Byte `b` stands for `(b - zero_point) * scale`."""

    scale: float
    zero_point: int


def _is_rounding(op: Operation) -> TypeGuard[aten.ComputeOp]:
    return isinstance(op, aten.ComputeOp) and op.origins.data.has(*ROUNDING)


def _merge_equal(block: Block) -> None:
    """Layers that read one tensor with the same levels share its bytes."""
    known: dict[Hashable, aten.ComputeOp] = {}
    for op in list(block.ops):
        if _is_rounding(op):
            first = known.setdefault((op.closed, op.result.type, tuple(op.operands)), op)
            if first is not op:
                replace_op(op, first.results)
        elif may_change_tensors(op):
            known = {
                key: kept for key, kept in known.items() if not any(may_change(op, t) for t in tensor_operands(kept))
            }


def _levels(op: Operation) -> Levels | None:
    """Those of a statement that does nothing but round all of a new tensor."""
    if not _is_rounding(op):
        return None
    nest = read(op)
    if (found := match_level(nest.value)) is None:
        return None
    source, scale, zero_point = found
    is_whole = source.op is Op.LOAD and covers(nest.loops, tensor_of(source))
    return Levels(scale, zero_point) if is_whole and source is load(source.tensor, nest.position) else None


def _readers(tensor: SSAValue) -> list[Operation]:
    """The users of a tensor that do not write to it."""
    writes = writes_to(tensor)
    return [op for op in dict.fromkeys(use.operation for use in tensor.uses) if op not in writes]


def _is_max_pool(value: Expr) -> bool:
    if value.op is not Op.REDUCE or value.combiner is not Op.MAXIMUM or value.body.op is not Op.LOAD:
        return False
    return value.body.mask is TRUE or value.body.other is const(FLOAT32.lowest, FLOAT32)


def _is_add(value: Expr) -> bool:
    return value.op is Op.ADD and all(part.op is Op.LOAD and part.mask is TRUE for part in value.args)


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
    return is_local and any(_gets_rounded(user, distance - 1) for user in _readers(tensor_of(nest.target)))


def _may_read_bytes(op: Operation) -> TypeGuard[aten.ComputeOp]:
    """Whether a statement is an add or a pool on the way to an int8 layer, and so may take rounded operands."""
    if not isinstance(op, aten.ComputeOp):
        return False
    value = read(op).value
    is_average = _is_pool(op) and all(access.other is const(0, FLOAT32) for access in loads_in(value))
    return (_is_add(value) or is_average or (_is_pool(op) and _is_max_pool(value))) and _gets_rounded(op)


def _byte(access: Expr, rounded: SSAValue, border: int) -> Expr:
    """The same load from the rounded tensor."""
    return load(symbol_of(rounded), access.position, access.mask, border)


def _pool_bytes(op: aten.ComputeOp, rounded: SSAValue, levels: Levels) -> None:
    """Rounding keeps the order, so the greatest byte of a window stands for its greatest value."""
    nest, info = read(op), aten.info_of(rounded)
    greatest = reduce(Op.MAXIMUM, _byte(nest.value.body, rounded, border=0), nest.value.taps)
    order = info.order if len(nest.loops) == info.rank else None
    pooled = new_tensor(Builder.at(op), nest.loops, greatest, op.origins.data, order)
    if is_temporary(op.result):
        for user in _readers(op.result):
            if _levels(user) == levels and user.results[0].type == pooled.type:
                replace_op(user, [pooled])
    restored = from_level(load(symbol_of(pooled), nest.position), *levels)
    rewrite(op, replace(nest, value=restored), op.origins.data.helper(Role.DEQUANTIZE))


def _read_bytes(op: aten.ComputeOp, tensor: SSAValue, rounded: SSAValue, levels: Levels) -> None:
    """Let an add or a pool read `rounded` in place of `tensor`."""
    nest, source = read(op), symbol_of(tensor)

    def restored(part: Expr) -> Expr:
        if part.op is not Op.LOAD or part.tensor is not source:
            return part
        return from_level(_byte(part, rounded, levels.zero_point), *levels)

    if _is_add(nest.value):
        first, second = sorted(nest.value.args, key=lambda access: access.tensor is not source)
        steps = centred(_byte(first, rounded, levels.zero_point), levels.zero_point)
        rewrite(op, replace(nest, value=fma(steps, cast(levels.scale, FLOAT32), transform(restored)(second))))
    elif _is_max_pool(nest.value):
        _pool_bytes(op, rounded, levels)
    else:
        rewrite(op, nest.mapped(transform(restored)))


def _rounding_before(pool: Operation, tensor: SSAValue) -> aten.ComputeOp | None:
    """Round the input of a max pool as its result is rounded, if that is all that happens to it."""
    if not isinstance(pool, aten.ComputeOp) or not _is_max_pool(read(pool).value) or not is_temporary(pool.result):
        return None
    readers, sizes = _readers(pool.result), sizes_of(tensor)
    if sizes is None or len(readers) != 1 or (levels := _levels(readers[0])) is None:
        return None
    loops, info = [variable(size) for size in sizes], aten.info_of(readers[0].results[0])
    if info.rank != len(loops):
        return None
    value = to_level(load(symbol_of(tensor), whole(loops)), *levels)
    origins, type_ = pool.origins.data.helper(Role.QUANTIZE), type_over(loops, value.dtype, info.order)
    return aten.ComputeOp.emit(Builder.at(pool), loops, [value], [type_], origins=origins)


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
    writes = writes_to(tensor)
    readers = [reader for reader in _readers(tensor) if not isinstance(reader, aten.ComputeOp) or reader.result.uses]
    if block is None or not readers or not is_private(tensor):
        return
    if any(user.parent is not block for user in (*writes, *readers)):
        return
    roundings = [reader for reader in readers if _levels(reader)]
    others = [reader for reader in readers if reader not in roundings and _may_read_bytes(reader)]
    # Either one statement rounds the tensor already, or its only reader may be a max pool whose result is rounded.
    has_one_rounding = len(roundings) == 1 or len(readers) == 1
    if not has_one_rounding or len(roundings) + len(others) < len(readers):
        return
    first = min(readers, key=block.get_operation_index)
    if any(block.get_operation_index(write) > block.get_operation_index(first) for write in writes):
        return
    rounding = roundings[0] if roundings else _rounding_before(first, tensor)
    if not isinstance(rounding, aten.ComputeOp) or (levels := _levels(rounding)) is None:
        return
    if rounding is not first:
        block.insert_op_before(block.detach_op(rounding), first)
    for other in others:
        _read_bytes(other, tensor, rounding.result, levels)
    is_only_rounded = sum(1 for _ in tensor.uses) == len(writes) + 1
    if isinstance(op, aten.EmptyOp) and is_only_rounded and not any(read(write).reads_target for write in writes):
        _round_parts(op, writes, rounding, levels)


@dataclass(frozen=True)
class KeepInt8(ModulePass):
    """Keeps the activations between int8 layers in bytes, through add, `cat` and pooling.

    With `level(v)` for the formula that rounds a float to a byte,

        %p = aten.compute "max_pool1d:pool", <"i0 < 4; max([i1 < 2], a0[2 * i0 + i1])"> (%y) : f32
        %q = aten.compute "conv1d:quantize", <"i0 < 4; level(a0[i0])"> (%p) : u8

    becomes

        %b = aten.compute "max_pool1d:quantize", <"i0 < 8; level(a0[i0])"> (%y) : u8
        %q = aten.compute "max_pool1d:pool", <"i0 < 4; max([i1 < 2], a0[2 * i0 + i1])"> (%b) : u8

    Rounding moves ahead of max pools and into the parts of a `cat`, which changes no result. An add or an average
    that leads to an int8 layer reads the bytes of an operand that is rounded anyway. Once its rounding is all that
    reads a tensor, `fuse` makes that part of the kernel before, together with the activation function.
    """

    name = "keep-int8"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for block in host_blocks(op):
            if not any(map(_is_rounding, block.ops)):
                continue
            _merge_equal(block)
            # Users come first, and narrowing a tensor replaces only operations after it.
            for inner in reversed(list(block.ops)):
                if isinstance(inner, aten.NewTensorOp) and aten.info_of(inner.result).dtype is FLOAT32:
                    _narrow(inner)
