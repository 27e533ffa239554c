"""Evaluation stops at the first operator that is missing. This finds the others, so that one error names them all."""

from __future__ import annotations

from xdsl.ir import Operation

from tensorscript.dialects import module, operators, prim
from tensorscript.dialects.errors import CompileError, MissingOperator, Place
from tensorscript.dialects.interface import options_of
from tensorscript.dialects.operators import in_torch
from tensorscript.dialects.terms import Opaque
from tensorscript.dialects.torch_version import loaded_torch
from tensorscript.passes.specialize.abstract.program import Program
from tensorscript.passes.specialize.core.registry import BUILTINS


def _missing_at(op: Operation, members: set[str]) -> str | None:
    """The type of a receiver is unknown here, so a method counts if only `Tensor` has one of its name."""
    if isinstance(op, prim.UnsupportedOp):
        return op.operator.data if op.operator else None
    if isinstance(op, prim.CallOp) and isinstance(callee := op.callee.owner, prim.ConstantOp):
        return callee.value.data.operator if isinstance(callee.value.data, Opaque) else None
    if not isinstance(op, module.CallMethodOp) or (name := op.target.data) in members:
        return None
    is_torchs = hasattr(getattr(loaded_torch(), "Tensor", None), name)
    return f"Tensor.{name}" if is_torchs and not operators.find(f"tensor.{name}") else None


def with_all_missing(error: CompileError, first: str, program: Program) -> CompileError:
    """Torch's own layers are left out: what they lack stands on paths for other devices."""
    if not first:
        return error
    ops = list(program.source.walk())
    members = {op.member.data for op in ops if isinstance(op, module.MethodOp | module.SlotOp)}
    members.update(name.partition(".")[2] for name in BUILTINS)
    users = (op for op in ops if (place := Place.of(op.location)) and not place.is_library)
    missing = {first, *filter(None, (_missing_at(op, members) for op in users))}
    if options_of(program.source).calls_torch:
        missing = {name for name in missing if name == first or in_torch.find(name) is None}
    missing = {name.removeprefix("aten.") for name in missing}
    others = f". The program lacks: {', '.join(sorted(missing))}" if len(missing) > 1 else ""
    return MissingOperator(error.reason + others, error.chain)
