"""The `specialize` pass."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tensorscript.dialects import rt
from tensorscript.dialects.errors import CompileError
from tensorscript.dialects.ir.builder import terms
from tensorscript.dialects.terms import Term
from tensorscript.passes.analysis.functions import deep_recursion
from tensorscript.passes.specialize import autograd, boxing, calls, tensors
from tensorscript.passes.specialize.machine import Autograd, Machine, PathEnded, Restart, Session
from tensorscript.passes.specialize.missing_operators import with_all_missing
from tensorscript.passes.specialize.program import Program
from tensorscript.passes.specialize.recursion import Outlines
from tensorscript.passes.specialize.types import StaticType


def _run_entry(m: Machine) -> None:
    entry = m.program.entry
    m.inputs.start_spills()
    callee, arguments, keywords = m.inputs.value_of(
        (entry.callee.data, entry.arguments.data, entry.term("keywords", ()))
    )
    result = m.attempt(lambda: calls.call(m, callee, arguments, dict(keywords)))
    if (mode := autograd.is_grad_enabled(m)) != m.program.is_grad_enabled:
        m.session.autograd.final_mode, m.session.autograd.is_consulted = mode, True
    m.builder.op(rt.StoreOp, (boxing.box(m, result),), (), terms(slot=rt.RESULT))
    m.builder.op(func.ReturnOp)
    raise PathEnded


def _refuse(session: Session) -> None:
    """Raise the first refusal that is still in the output, and name every operator that the program lacks."""
    error = next((error for op, error in session.refusals if op.parent is not None), None)
    if error is not None:
        raise with_all_missing(error, session.program)


def _describe(output: ModuleOp, outlines: Outlines) -> None:
    """Leave in the module what its caller must know."""
    boundary, lattice = outlines.boundary, outlines.session.lattice
    numbered: list[Term] = []
    for number, meaning in lattice.numbered.items():
        is_value = isinstance(meaning, StaticType)
        numbered.append(
            (number, meaning.term) if is_value else (number, meaning, tuple(lattice.fields.get(meaning, ())))
        )
    rt.set_note(output, "missed", tuple(outlines.session.observed))
    rt.set_note(output, "reads", tuple(boundary.reads))
    rt.set_note(output, "outputs", tuple(boundary.outputs.items()))
    rt.set_note(output, "distinct", tuple(boundary.distinct))
    rt.set_note(output, "numbered", tuple(numbered))
    found = outlines.session.autograd
    if found.is_tracking or found.is_consulted:
        rt.set_note(output, "requires_grad", tuple(sorted(outlines.session.program.inputs_that_require_grad)))
        rt.set_note(output, "autograd", "tracking" if found.is_tracking else "consulted")
    if found.final_mode is not None:
        rt.set_note(output, "final_grad_mode", (found.final_mode,))


def specialize(source: ModuleOp) -> ModuleOp:
    """The `aten` stage of a program, which itself is left as it is."""
    program, spilled = Program(source), set[tuple[str, str]]()
    found = Autograd(is_tracking=program.is_grad_enabled and bool(program.inputs_that_require_grad))
    while True:
        outlines = Outlines(Session(program, dict(program.entry.term("observed", ())), spilled, found))
        m = outlines.machine()
        try:
            with deep_recursion(), tensors.staged(m):
                m.attempt(lambda m=m: _run_entry(m))  # type: ignore[misc]
        except PathEnded:
            break
        except Restart:
            continue
    _refuse(outlines.session)
    if m.inputs.replaced and outlines.functions():
        raise CompileError("a program that recurses cannot change the shape or `.data` of an argument or attribute")
    m.inputs.keep_replaced_apart()
    output = ModuleOp([func.FuncOp(rt.MAIN, ((), ()), m.finish()), *outlines.functions()], dict(source.attributes))
    _describe(output, outlines)
    return output


@dataclass(frozen=True)
class Specialize(ModulePass):
    """Evaluates the entry point on what is known of its arguments and state.

    Calls are inlined and devirtualised, constants folded, and types and shapes inferred, all at once, since
    each needs the others: a size decides a branch, which decides a type, which decides a callee.
    """

    name = "specialize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        output = specialize(op)
        op.detach_region(op.body)
        op.add_region(output.detach_region(output.body))
        op.attributes = output.attributes
