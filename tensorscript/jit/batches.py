"""Kernels that are compiled together into one file, by this process or by a worker."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from xdsl.dialects.builtin import UNKNOWN_LOC, ModuleOp, UnitAttr

from tensorscript.backend.codegen import object_job
from tensorscript.backend.cpu import Cpu
from tensorscript.backend.objects import ObjectFile
from tensorscript.dialects import aten
from tensorscript.dialects.errors import Place
from tensorscript.dialects.formula import Op, nodes
from tensorscript.dialects.formula.closed import Formula
from tensorscript.dialects.interface import Options, set_options
from tensorscript.dialects.ir.builder import Builder
from tensorscript.dialects.ir.internals import dismantle
from tensorscript.dialects.kernel import SERIAL
from tensorscript.dialects.target import set_target
from tensorscript.dialects.terms import Ref
from tensorscript.jit.lowering import Lowering
from tensorscript.passes.pipelines import TO_LINALG
from tensorscript.passes.tensor.linalg import Shape

NODES_OF_A_BATCH, NODES_OF_ANY_KERNEL = 800, 100
"""Enough that starting LLVM and linking cost little beside a batch, and few enough that the batches share out evenly.
Even a short formula takes time, since a register tile holds many copies of it."""


class Kernel(NamedTuple):
    """An `aten.kernel` as plain values, which can be sent to another process."""

    name: str
    formula: Formula
    shapes: tuple[Shape, ...]
    combine: Op | None
    is_serial: bool
    place: Place | None

    @staticmethod
    def of(op: aten.KernelOp) -> Kernel:
        combine, name = None if op.combine is None else op.combine.data, op.sym.data.symbol
        return Kernel(name, op.formula.data, op.shapes.data, combine, SERIAL in op.attributes, Place.of(op.location))

    def add_to(self, program: ModuleOp) -> None:
        builder = Builder(program.body.block, location=UNKNOWN_LOC if self.place is None else self.place.location)
        formula = aten.FormulaAttr(self.formula)
        op = builder.op(aten.KernelOp, sym=Ref(self.name), formula=formula, shapes=self.shapes, combine=self.combine)
        if self.is_serial:
            op.attributes[SERIAL] = UnitAttr()


class Batch(NamedTuple):
    kernels: list[Kernel]
    cpu: Cpu
    options: Options

    def lower(self, lowering: Lowering) -> Callable[[], ObjectFile]:
        """Take the kernels to LLVM's text. What this gives does the rest, and needs no GIL."""
        program = ModuleOp([])
        set_target(program, self.cpu.target)
        set_options(program, self.options)
        for kernel in self.kernels:
            kernel.add_to(program)
        lowering.passes.run(TO_LINALG, program)
        lowering.advance(program, "tensor", "llvm", ".kernels")
        job = object_job(program.body.block.ops, self.cpu)
        dismantle(program)
        return job


def in_batches(kernels: Iterable[Kernel]) -> Iterator[list[Kernel]]:
    """The longest come first, so that no process is left with a long one at the end."""
    sized = [(NODES_OF_ANY_KERNEL + len(nodes(*kernel.formula.results)), kernel) for kernel in kernels]
    batch, total = list[Kernel](), 0
    for size, kernel in sorted(sized, key=lambda pair: -pair[0]):
        batch.append(kernel)
        if (total := total + size) >= NODES_OF_A_BATCH:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch
