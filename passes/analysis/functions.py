"""Small things that passes of every stage need."""

from __future__ import annotations

from typing import TypeVar

from xdsl.dialects import func
from xdsl.dialects.builtin import MemRefType, ModuleOp, TensorType
from xdsl.ir import Block, Operation

from tensorscript.dialects.ir.internals import ops_in

OpT = TypeVar("OpT", bound=Operation)


def is_kernel(function: func.FuncOp) -> bool:
    """A kernel takes its destination first, as a builtin tensor or as memory. Host functions take neither."""
    return isinstance(next(iter(function.function_type.inputs), None), TensorType | MemRefType)


def _functions(program: ModuleOp, kernels: bool) -> list[func.FuncOp]:
    found = (op for op in program.body.block.ops if isinstance(op, func.FuncOp) and op.body.blocks)
    return [op for op in found if is_kernel(op) == kernels]


def host_functions(program: ModuleOp) -> list[func.FuncOp]:
    """The functions that hold control flow and launch kernels."""
    return _functions(program, kernels=False)


def kernel_functions(program: ModuleOp) -> list[func.FuncOp]:
    return _functions(program, kernels=True)


def host_blocks(program: ModuleOp) -> list[Block]:
    return [block for function in host_functions(program) for block in function.body.blocks]


def host_ops(program: ModuleOp, kind: type[OpT]) -> list[OpT]:
    """A list, so that they can be erased or replaced on the way."""
    return [op for block in host_blocks(program) for op in ops_in(block) if isinstance(op, kind)]
