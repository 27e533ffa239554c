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
from tensorscript.passes.llvm.converter import Converter, Rules, llvm_type

RULES = Rules[Converter]()

_PREFETCH_FOR_READING, _PREFETCH_DATA = 0, 1
_LOCALITY = {1: 3, 2: 2, 3: 1}
"""How `llvm.prefetch` names each level of the cache."""


def _element(memory: SSAValue) -> Attribute:
    assert isinstance(memory.type, MemRefType)
    element: Attribute = memory.type.element_type
    return element


def _address(code: Converter, memory: SSAValue, index: SSAValue) -> SSAValue:
    """The address of an element, from two values of the old function."""
    pointer, index = code.values[memory], code.values[index]
    is_start = code.known.get(index) == 0 and kernel.lanes_of(index.type) is None
    return pointer if is_start else code.offset(pointer, index, llvm_type(_element(memory)))


def _itemsize(memory: SSAValue) -> int:
    return dtypes.from_ir_type(_element(memory)).itemsize


@RULES.converts(kernel.OffsetOp)
def _offset(code: Converter, op: kernel.OffsetOp, operands: list[SSAValue]) -> SSAValue:
    return _address(code, op.source, op.offset)


@RULES.converts(memref.LoadOp, vector.LoadOp)
def _load(code: Converter, op: Operation, operands: list[SSAValue]) -> SSAValue:
    memory, index = op.operands
    return code.load(_address(code, memory, index), llvm_type(op.results[0].type))


@RULES.converts(memref.StoreOp, vector.StoreOp)
def _store(code: Converter, op: Operation, operands: list[SSAValue]) -> None:
    value, memory, index = op.operands
    code.store(code.values[value], _address(code, memory, index))


@RULES.converts(vector.MaskedLoadOp, kernel.GatherOp)
def _masked_load(code: Converter, op: Operation, operands: list[SSAValue]) -> SSAValue:
    (memory, index, _, _), (_, _, mask, other) = op.operands, operands
    name = "masked.gather" if isinstance(op, kernel.GatherOp) else "masked.load"
    return code.intrinsic(name, (_address(code, memory, index), mask, other), other.type).results[0]


@RULES.converts(vector.MaskedStoreOp, kernel.ScatterOp)
def _masked_store(code: Converter, op: Operation, operands: list[SSAValue]) -> None:
    (memory, index, _, _), (_, _, mask, values) = op.operands, operands
    name = "masked.scatter" if isinstance(op, kernel.ScatterOp) else "masked.store"
    code.intrinsic(name, (values, _address(code, memory, index), mask))


@RULES.converts(kernel.CheckOp)
def _check(code: Converter, op: kernel.CheckOp, operands: list[SSAValue]) -> SSAValue:
    (memory, offset, start, end), itemsize = operands, _itemsize(op.source)
    first_byte, size = code.binary("mul", offset, itemsize), code.constant(number_in(op.count) * itemsize)
    return code.runtime_value(Routine.CHECKS_ACCESS, (memory, first_byte, size, start, end), memory.type)


@RULES.converts(kernel.CheckLanesOp)
def _check_lanes(code: Converter, op: kernel.CheckLanesOp, operands: list[SSAValue]) -> SSAValue:
    (memory, offsets, mask, *bounds), lanes = operands, kernel.lanes_of(op.mask.type) or 1
    if kernel.lanes_of(offsets.type) is None:
        offsets = code.binary("add", code.splat(offsets, lanes), code.counting(i64, lanes))
    base, start, end = (code.splat(code.convert("ptrtoint", pointer, i64), lanes) for pointer in (memory, *bounds))
    addresses = code.binary("add", base, code.binary("mul", offsets, _itemsize(op.source)))
    is_outside = code.binary("or", code.compare("ult", addresses, start), code.compare("uge", addresses, end))
    faulty = code.binary("and", mask, is_outside)
    code.runtime(Routine.CHECKS_FLAG_FAULT, code.intrinsic("vector.reduce.or", [faulty], i1).results)
    return code.binary("xor", mask, faulty)


@RULES.converts(kernel.PrefetchOp)
def _prefetch(code: Converter, op: kernel.PrefetchOp, operands: list[SSAValue]) -> None:
    options = (_PREFETCH_FOR_READING, _LOCALITY[number_in(op.level)], _PREFETCH_DATA)
    code.intrinsic("prefetch", (_address(code, op.source, op.offset), *(code.constant(n, i32) for n in options)))


@RULES.converts(kernel.FilledOp)
def _filled(code: Converter, op: kernel.FilledOp, operands: list[SSAValue]) -> SSAValue:
    dtype, value = dtypes.from_ir_type(_element(op.result)), op.value.data
    if value == 0 or not dtype.is_floating_point:
        content = (int(value) % (1 << 8 * dtype.itemsize)).to_bytes(dtype.itemsize, "little")
    else:
        content = np.array(value, dtype.name).tobytes()
    return code.data(content, number_in(op.count))


@RULES.converts(memref.AllocaOp)
def _alloca(code: Converter, op: memref.AllocaOp, operands: list[SSAValue]) -> SSAValue:
    size = math.prod(op.memref.type.get_shape()) * _itemsize(op.memref)
    return code.entry.alloca(size, abi.ALIGNMENT)
