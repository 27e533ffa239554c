"""The `convert-to-llvm` pass."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Region
from xdsl.passes import ModulePass

from tensorscript.dialects import rt
from tensorscript.dialects.interface import extend_interface
from tensorscript.dialects.ir.internals import dismantle_region
from tensorscript.dialects.target import target_of
from tensorscript.passes.analysis.functions import host_blocks, host_functions, kernel_functions
from tensorscript.passes.llvm import arithmetic, casts, control, memory, vectors
from tensorscript.passes.llvm.converter import Output
from tensorscript.passes.llvm.host import convert_host

_RULES = {**arithmetic.RULES, **casts.RULES, **control.RULES, **memory.RULES, **vectors.RULES}
"""Those for any function. Host functions have more, in `host`."""


@dataclass(frozen=True)
class ConvertToLlvm(ModulePass):
    """Converts every function to the `llvm` dialect, and numbers the slots.

    The interface lists the slots: first those that change from call to call, then the constants. A memref becomes a
    bare pointer, and structured control flow becomes branches. In a kernel,

        %x = memref.load %source[%i] : memref<?xf32>
        %y = arith.mulf %x, %x : f32

    becomes

        %address = llvm.getelementptr %source[%i] : (!llvm.ptr, i64) -> !llvm.ptr, f32
        %x = llvm.load %address {alignment = 1 : i64} : !llvm.ptr -> f32
        %y = llvm.fmul %x, %x : f32
    """

    name = "convert-to-llvm"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        output = Output(target_of(op), _RULES)
        users = [
            inner
            for block in host_blocks(op)
            for inner in block.ops
            if isinstance(inner, rt.InputOp | rt.LoadOp | rt.StoreOp)
        ]
        constants = dict.fromkeys(user.slot.data for user in users if "frozen" in user.properties)
        changing = dict.fromkeys([rt.RESULT, *(user.slot.data for user in users if user.slot.data not in constants)])
        output.slots = {name: position for position, name in enumerate([*changing, *constants])}
        output.host_functions = {function.sym_name.data for function in host_functions(op)}
        for function in host_functions(op):
            convert_host(output, function)
        for function in kernel_functions(op):
            control.convert_kernel(output, function)
        dismantle_region(op.detach_region(op.body))
        op.add_region(Region(Block(output.ops + output.declarations())))
        extend_interface(op, slots=tuple(changing), constants=tuple(constants))
