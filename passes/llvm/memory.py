"""Conversion of the operations on memory. A memref is a bare pointer."""

from __future__ import annotations

import math

import numpy as np
from xdsl.dialects import memref, vector
from xdsl.dialects.builtin import MemRefType, i1, i32, i64
from xdsl.ir import Attribute, Operation, SSAValue

from tensorscript.dialects import abi, dtypes, kernel
from tensorscript.dialects.ir.attributes import number_in
from tensorscript.dialects.routines import Routine
from tensorscript.passes.llvm.converter import Converter, converts, llvm_type


def _element(memory: SSAValue) -> Attribute:
    assert isinstance(memory.type, MemRefType)
    element: Attribute = memory.type.element_type
    return element


def _address(c: Converter, memory: SSAValue, index: SSAValue) -> SSAValue:
    pointer = c.values[memory]
    is_start = c.known.get(index) == 0 and kernel.lanes_of(index.type) is None
    return pointer if is_start else c.offset(pointer, index, llvm_type(_element(memory)))


@converts(kernel.OffsetOp)
def _offset(c: Converter, op: kernel.OffsetOp, operands: list[SSAValue]) -> SSAValue:
    return _address(c, op.source, operands[1])


@converts(memref.LoadOp, vector.LoadOp)
def _load(c: Converter, op: Operation, operands: list[SSAValue]) -> SSAValue:
    return c.load(_address(c, op.operands[0], operands[1]), llvm_type(op.results[0].type))


@converts(memref.StoreOp, vector.StoreOp)
def _store(c: Converter, op: Operation, operands: list[SSAValue]) -> None:
    c.store(operands[0], _address(c, op.operands[1], operands[2]))


@converts(vector.MaskedLoadOp, kernel.GatherOp)
def _masked_load(c: Converter, op: Operation, operands: list[SSAValue]) -> SSAValue:
    name = "masked.gather" if isinstance(op, kernel.GatherOp) else "masked.load"
    return c.intrinsic(name, (_address(c, op.operands[0], operands[1]), *operands[2:]), operands[3].type).results[0]


@converts(vector.MaskedStoreOp, kernel.ScatterOp)
def _masked_store(c: Converter, op: Operation, operands: list[SSAValue]) -> None:
    name = "masked.scatter" if isinstance(op, kernel.ScatterOp) else "masked.store"
    c.intrinsic(name, (operands[3], _address(c, op.operands[0], operands[1]), operands[2]))


@converts(kernel.CheckOp)
def _check(c: Converter, op: kernel.CheckOp, operands: list[SSAValue]) -> SSAValue:
    (memory, offset, start, end), itemsize = operands, dtypes.from_ir_type(_element(op.source)).itemsize
    arguments = (memory, c.binary("mul", offset, itemsize), c.constant(number_in(op.count) * itemsize), start, end)
    return c.runtime(Routine.CHECKS_ACCESS, arguments, memory.type)  # type: ignore[no-any-return]


@converts(kernel.CheckLanesOp)
def _check_lanes(c: Converter, op: kernel.CheckLanesOp, operands: list[SSAValue]) -> SSAValue:
    (memory, offsets, mask), lanes = operands[:3], kernel.lanes_of(op.mask.type) or 1
    if kernel.lanes_of(offsets.type) is None:
        offsets = c.binary("add", c.splat(offsets, lanes), c.counting(i64, lanes))
    base, start, end = (c.splat(c.convert("ptrtoint", pointer, i64), lanes) for pointer in (memory, *operands[3:]))
    addresses = c.binary("add", base, c.binary("mul", offsets, dtypes.from_ir_type(_element(op.source)).itemsize))
    is_outside = c.binary("or", c.compare("ult", addresses, start), c.compare("uge", addresses, end))
    faulty = c.binary("and", mask, is_outside)
    c.runtime(Routine.CHECKS_FLAG_FAULT, c.intrinsic("vector.reduce.or", [faulty], i1).results)
    return c.binary("xor", mask, faulty)


@converts(kernel.PrefetchOp)
def _prefetch(c: Converter, op: kernel.PrefetchOp, operands: list[SSAValue]) -> None:
    for_reading, locality, of_data = (c.constant(number, i32) for number in (0, 4 - number_in(op.level), 1))
    c.intrinsic("prefetch", (_address(c, op.source, operands[1]), for_reading, locality, of_data))


@converts(kernel.FilledOp)
def _filled(c: Converter, op: kernel.FilledOp, operands: list[SSAValue]) -> SSAValue:
    dtype, value = dtypes.from_ir_type(_element(op.result)), op.value.data
    if value == 0 or not dtype.is_floating_point:
        content = (int(value) % (1 << 8 * dtype.itemsize)).to_bytes(dtype.itemsize, "little")
    else:
        content = np.array(value, dtype.name).tobytes()
    return c.data(content, number_in(op.count))


@converts(memref.AllocaOp)
def _alloca(c: Converter, op: memref.AllocaOp, operands: list[SSAValue]) -> SSAValue:
    size = math.prod(op.memref.type.get_shape()) * dtypes.from_ir_type(_element(op.memref)).itemsize
    return c.entry.alloca(size, abi.ALIGNMENT)
