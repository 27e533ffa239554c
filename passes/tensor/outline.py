"""The `outline-kernels` pass."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from tensorscript.dialects import aten
from tensorscript.dialects.builder import Builder, erase, terms
from tensorscript.dialects.dtypes import INDEX
from tensorscript.dialects.formula import Expr, Size, linear_index, load, nodes, symbol, syntax, transform
from tensorscript.dialects.formula.closed import Formula
from tensorscript.dialects.formula.expr import INT_RANGE, SIZE_RANGE
from tensorscript.dialects.formula.rewrite import rebuild
from tensorscript.dialects.operators.core.layout import dense_strides
from tensorscript.dialects.target import target_of
from tensorscript.dialects.terms import Ref
from tensorscript.passes.nests import Nest
from tensorscript.passes.support import host_blocks
from tensorscript.passes.tensor.linalg import Shape, kernel_function
from tensorscript.passes.tensor.statements import Statement, dimension_sizes, read, read_layout, tensor_of


def memory_shape(tensor: SSAValue) -> Shape:
    """How a kernel sees a tensor: its sizes in memory order, or flat if its strides are not constants."""
    info = aten.info_of(tensor)
    shape = tuple(info.shape[d] for d in info.order or ())
    return (None,) if info.order is None or None in shape[1:] else shape


def strides_of(builder: Builder, tensor: SSAValue) -> Sequence[Size]:
    info = aten.info_of(tensor)
    if info.strides is not None:
        return [read_layout(builder, aten.StrideOp, tensor, d) if s is None else s for d, s in enumerate(info.strides)]
    assert info.order is not None
    needs_sizes = any(info.shape[d] is None for d in info.order[1:])
    return dense_strides(dimension_sizes(builder, tensor) if needs_sizes else [n or 1 for n in info.shape], info.order)


def _in_memory_order(builder: Builder, nest: Nest) -> Nest:
    def locate(tensor: SSAValue, index: Sequence[Expr]) -> tuple[Expr, ...]:
        order = aten.info_of(tensor).order
        if order is not None and len(memory_shape(tensor)) == len(order):
            return tuple(index[d] for d in order)
        return (linear_index(index, strides_of(builder, tensor)),)

    def reorder(part: Expr) -> Expr:
        return (
            load(part.args[0], locate(tensor_of(part), part.args[3:]), *part.args[1:3]) if part.op == "load" else part
        )

    moved = nest.mapped(transform(reorder))
    position = locate(tensor_of(nest.target), moved.position)
    return Nest(moved.target, moved.loops, moved.value, position, moved.mask, moved.combine)


def _lift_sizes(builder: Builder, loops: Sequence[Expr], results: Sequence[Expr]) -> tuple[list[Expr], list[Expr]]:
    """Compute derived sizes in the caller, so that layers that differ only in those share a kernel."""

    def is_derived(part: Expr) -> bool:
        return bool(part.free) and part.is_uniform and part.op not in ("symbol", "terms", "product")

    derived = [part for part in nodes(*loops, *results, enter=lambda part: not is_derived(part)) if is_derived(part)]
    if not derived:
        return list(loops), list(results)
    values = aten.ScalarOp.emit(builder, (), derived, [part.dtype.ir_type for part in derived]).results
    done = {
        part: symbol(value, part.dtype, SIZE_RANGE if part.dtype is INDEX and part.low >= 0 else INT_RANGE)
        for part, value in zip(derived, values)
    }

    def visit(part: Expr) -> Expr:
        if part not in done:
            done[part] = rebuild(part, [visit(arg) for arg in part.args])
        return done[part]

    return list(map(visit, loops)), list(map(visit, results))


@dataclass(frozen=True)
class OutlineKernels(ModulePass):
    """Makes each fused group a function in `linalg`, named by its hash, so that equal ones compile once."""

    name = "outline-kernels"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        names: dict[object, str] = {}
        for block in host_blocks(op):
            for statement in [inner for inner in block.ops if isinstance(inner, Statement)]:
                builder, label = Builder.at(statement), statement.label.data
                nest = _in_memory_order(builder, read(statement))
                formula, sources = Formula.close(*_lift_sizes(builder, nest.loops, nest.formulas), [nest.target])
                shapes = tuple(memory_shape(source) for source in sources if isinstance(source.type, aten.TensorType))
                key = (formula, shapes, nest.combine)
                if key not in names:
                    text = repr((syntax.to_text(formula), shapes, nest.combine, target_of(op)))
                    names[key] = f"kernel_{hashlib.sha256(text.encode()).hexdigest()[:20]}"
                    op.body.block.add_op(kernel_function(names[key], formula, shapes, nest.combine, statement.location))
                if isinstance(statement, aten.ComputeOp):
                    sources[0] = aten.EmptyOp.emit(builder, statement.open()[0], (), statement.result_types).result
                    statement.result.replace_all_uses_with(sources[0])
                builder.op(aten.LaunchOp, sources, (), terms(kernel=Ref(names[key]), label=label))
                erase(statement)
