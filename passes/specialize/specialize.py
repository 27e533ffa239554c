"""The `specialize` pass."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tensorscript.dialects import rt
from tensorscript.dialects.errors import CompileError
from tensorscript.dialects.interface import (
    AutogradUse,
    Interface,
    Member,
    Numbered,
    options_of,
    set_interface,
)
from tensorscript.passes.manager import deep_recursion
from tensorscript.passes.specialize import autograd, calls, first_call, grads, shown_views, tensors
from tensorscript.passes.specialize.abstract.program import Program
from tensorscript.passes.specialize.abstract.types import StaticType
from tensorscript.passes.specialize.core import boxing, inputs
from tensorscript.passes.specialize.core.machine import Machine, PathEnded
from tensorscript.passes.specialize.core.session import (
    Anticipation,
    AttributeKey,
    Autograd,
    Boundary,
    CannotAnticipate,
    Forecast,
    Restart,
    Session,
    Sharing,
)
from tensorscript.passes.specialize.forecast import forecast
from tensorscript.passes.specialize.interpreter import Interpreter
from tensorscript.passes.specialize.missing_operators import with_all_missing


def _run_entry(m: Machine, forecasts: list[Forecast]) -> None:
    """If the session asks for a forecast and there is one, it is added to the list."""
    entry = m.program.entry
    inputs.start_spills(m)
    callee, arguments = inputs.value_of(m, entry.callee.data), inputs.values_of(m, entry.arguments.data)
    keywords = {name: inputs.value_of(m, term) for name, term in entry.keyword_arguments}
    result = m.attempt(lambda: calls.call(m, callee, arguments, keywords))
    if (mode := autograd.is_grad_enabled(m)) != m.program.is_grad_enabled:
        m.session.autograd.final_mode, m.session.autograd.is_consulted = mode, True
    if m.session.accesses is not None and first_call.is_simple(m.session):
        with suppress(CannotAnticipate):
            forecasts.append(forecast(m, m.session.accesses))
    grads.require_leaves_kept(m)
    m.builder.op(rt.StoreOp, (boxing.box(m, result),), slot=rt.RESULT)
    shown_views.separate(m)
    grads.hand_over(m)
    m.builder.op(func.ReturnOp)
    raise PathEnded


def _refuse(session: Session) -> None:
    """Raise the first refusal that is still in the output, and name every operator that the program lacks."""
    refusal = next((refusal for refusal in session.refusals if refusal.op.parent is not None), None)
    if refusal is not None:
        raise with_all_missing(refusal.error, refusal.operator, session.program)


def _only_read(session: Session) -> tuple[str, ...]:
    """A change to any of the caller's containers of the same kind may be one to these, under another name."""
    boundary = session.sharing.boundary
    if session.sharing.calls_python or boundary.compares_containers:
        return ()
    changed = {summary.kind for summary in boundary.summaries.values() if summary.root.is_mutated}
    return tuple(name for name, kinds in boundary.plain_containers.items() if kinds.isdisjoint(changed))


def _interface(session: Session) -> Interface:
    boundary = session.sharing.boundary
    numbered = [
        Numbered(number, meaning.term, ())
        if isinstance(meaning, StaticType)
        else Numbered(number, meaning, tuple(session.lattice.fields.get(meaning, ())))
        for number, meaning in session.lattice.numbered.items()
    ]
    use = AutogradUse.CONSULTED if session.autograd.is_consulted else AutogradUse.NONE
    use = AutogradUse.TRACKING if session.autograd.is_tracking else use
    return Interface(
        reads=tuple(Member(*key) for key in boundary.reads),
        distinct=tuple(boundary.distinct),
        sentinels=tuple(boundary.sentinels.values()),
        places=tuple(boundary.places.items()),
        in_torch=tuple(boundary.in_torch),
        calls_ignored=session.sharing.calls_python,
        only_read=_only_read(session),
        outputs=tuple(boundary.outputs.values()),
        numbered=tuple(numbered),
        autograd=use,
        requires_grad=() if use is AutogradUse.NONE else tuple(sorted(session.program.inputs_that_require_grad)),
        final_grad_mode=session.autograd.final_mode,
    )


def _evaluate(program: Program, given: Forecast | None = None) -> tuple[Machine, Forecast | None]:
    """The machine at its end. Unless it is given a forecast, it makes one if the options ask for that."""
    spilled, makes_forecast = set[AttributeKey](), given is None and options_of(program.source).anticipates
    found = Autograd(is_tracking=program.is_grad_enabled and bool(program.inputs_that_require_grad))
    while True:
        found.cells, found.former_leaves = {}, []
        anticipation = None if given is None else Anticipation(given)
        session = Session(program, Sharing(Boundary(), spilled), found, anticipation, {} if makes_forecast else None)
        m, forecasts = Interpreter(session), list[Forecast]()
        try:
            with deep_recursion(), tensors.staged(m):
                m.attempt(partial(_run_entry, m, forecasts))
        except PathEnded:
            break
        except Restart:
            continue
    _refuse(session)
    return m, forecasts[0] if len(forecasts) == 1 else None


def specialize(source: ModuleOp) -> ModuleOp:
    """The `aten` stage of a program, which itself is left as it is."""
    program = Program(source)
    m, expected = _evaluate(program)
    if expected is not None:
        first_call.add_objects(program, expected)
        # If the later state cannot be compiled, that is for the call which meets it to say.
        with suppress(CannotAnticipate, CompileError):
            both, _ = _evaluate(program, expected)
            first_call.require_no_worse(both, m, expected)
            m = both
    session = m.session
    functions = [each.op for each in session.recursive.values() if each.op is not None]
    if m.inputs.replaced and functions:
        raise CompileError("a program that recurses cannot change the shape or `.data` of an argument or attribute")
    inputs.keep_replaced_apart(m)
    grads.keep_variables_apart(m)
    output = ModuleOp([func.FuncOp(rt.MAIN, ((), ()), m.finish()), *functions], dict(source.attributes))
    interface, anticipation = _interface(session), session.anticipation
    set_interface(output, interface if anticipation is None else first_call.declared(interface, anticipation))
    return output


@dataclass(frozen=True)
class Specialize(ModulePass):
    """Evaluates the entry point on what is known of its arguments and state.

        module.func @f (%x: !prim.any) -> !prim.any parameters ["x"] {
          %rank = module.get_attr "ndim" (%x) : !prim.any
          %y = prim.mul(%x, %rank) : !prim.any
          prim.return(%y)
        }
        module.entry @f, [input<"x", !aten.tensor<2x3xf32>>], [], []

    becomes

        func.func @main() {
          %x = rt.input "x" : !aten.tensor<2x3xf32>
          cf.br ^body
        ^body:
          %y = aten.compute "mul", #aten.formula<"a0: f32[]; i0 < 2, i1 < 3; a0[i0, i1] * f32(2.0)"> (%x)
              : !aten.tensor<2x3xf32>
          %boxed = rt.box 133897 (%y) : !prim.any
          rt.store "result" (%boxed)
          func.return
        }

    The number in `rt.box` is the tag of a float32 tensor of rank 2.

    Calls are inlined and devirtualised, constants folded, and types and shapes inferred, all at once, since
    each needs the others: a size decides a branch, which decides a type, which decides a callee.
    """

    name = "specialize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        output = specialize(op)
        op.detach_region(op.body)
        op.add_region(output.detach_region(output.body))
        op.attributes = output.attributes
