"""Files of format 1, which were written before compiled code had gradients.

Their code has no trace of `no_grad`, of a backward hook, or of the `backward` of an `autograd.Function`. Only the
source file of a function tells whether it may have had any: torch's own layers and the stand-ins do not. Every other
function is made to start with a call that lets no gradient pass. That is ordinary code, so it is saved like the rest.
"""

from __future__ import annotations

import re

from xdsl.dialects.builtin import ModuleOp

from tensorscript.dialects import module, prim
from tensorscript.dialects.errors import Place
from tensorscript.dialects.ir.builder import Builder, set_properties
from tensorscript.dialects.terms import Builtin, Term

_WITHOUT_LOSS = re.compile(
    r"(^|/)(torch/(nn/modules/[a-z]\w*|nn/functional|functional)|frontend/(standins/\w+|classes|traces))\.py$"
)
_REASON = (
    "a gradient cannot pass {}, which was saved in format 1 and so may have lost a `no_grad`, a hook or a custom "
    "`backward`: save the model again from its source"
)


def _is_trace(function: module.FunctionLikeOp) -> bool:
    guard = Builtin("expect_as_traced")
    return any(isinstance(op, prim.ConstantOp) and op.value.data == guard for op in function.walk())


def _may_have_lost(function: module.FunctionLikeOp) -> bool:
    return any((place := Place.of(op.location)) and not _WITHOUT_LOSS.search(place.file) for op in function.walk())


def _obstruct(function: module.FunctionLikeOp) -> None:
    first = function.body.block.first_op
    assert first is not None
    builder, owner = Builder.at(first), function.parent_op()
    name = f"{owner.symbol}.{function.title}" if isinstance(owner, module.TypeOp) else function.title
    terms: list[Term] = [Builtin("autograd.obstruct"), _REASON.format(name), True]
    builder.op(prim.CallOp, [builder.value(prim.ConstantOp, (), prim.ANY, value=term) for term in terms], [prim.ANY])


def _keep_histories(trace: module.FunctionLikeOp) -> None:
    """The tracer also wrote `detach` for a mere alias. A gradient must arrive there, and raise, and not just end."""
    for op in trace.walk():
        if isinstance(op, module.CallMethodOp) and op.target.data == "detach":
            set_properties(op, target="alias")


def upgrade(code: ModuleOp) -> None:
    for function in [op for op in code.walk() if isinstance(op, module.FunctionLikeOp)]:
        if is_trace := _is_trace(function):
            _keep_histories(function)
        if is_trace or _may_have_lost(function):
            _obstruct(function)
