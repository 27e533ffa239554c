"""The `differentiate` pass."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tensorscript.dialects import aten, rt
from tensorscript.dialects.interface import AutogradUse, BackwardForm, extend_interface, interface_of, options_of
from tensorscript.passes.analysis.control_flow import simplify
from tensorscript.passes.analysis.covering_writes import forward_writes
from tensorscript.passes.analysis.dead_code import remove_dead_code
from tensorscript.passes.analysis.functions import host_functions, host_ops
from tensorscript.passes.autodiff import gradients
from tensorscript.passes.autodiff.backward import Backward, obstacle_to_replay, written_inputs
from tensorscript.passes.autodiff.sweeps import split_before


def _start_blocks_at_calls(program: ModuleOp) -> None:
    """The records of a function that is called must come before that of the code which follows the call."""
    for op in host_ops(program, func.CallOp):
        split_before(op)


def _tidy(program: ModuleOp) -> None:
    for function in host_functions(program):
        simplify(function.body)
        remove_dead_code(function.body)


def _expand_gradients(program: ModuleOp, slots: itertools.count[int]) -> None:
    """In the order of the program, since a later gradient may go through the sweep of an earlier one."""
    while found := host_ops(program, aten.GradientOp):
        _start_blocks_at_calls(program)
        gradients.expand(program, found[0], f"tape {next(slots)}")
        _tidy(program)


def _add_backward(program: ModuleOp, slots: itertools.count[int]) -> None:
    options = options_of(program)
    for order in range(1, options.replays + 1):
        _start_blocks_at_calls(program)
        is_recorded = order < options.replays or options.backward is not BackwardForm.NONE
        Backward(program, order).turn_into_replay(is_recorded)
        seeds = (*interface_of(program).requires_grad, rt.seeds_slot(order))
        extend_interface(program, outputs=(), final_grad_mode=None, requires_grad=seeds)
        _tidy(program)
        _expand_gradients(program, slots)
    if (form := options.backward) is BackwardForm.NONE:
        return
    _start_blocks_at_calls(program)
    backward = Backward(program, options.replays + 1)
    if not backward.is_needed:
        form = BackwardForm.NONE
    elif form is BackwardForm.TAPED or written_inputs(program) or obstacle_to_replay(program):
        form = BackwardForm.TAPED
        extend_interface(program, copied=tuple(backward.copied), can_drop_tape=backward.can_be_replayed)
        backward.append_taped()
    extend_interface(program, backward=form, lineages=backward.lineages)
    _tidy(program)
    _expand_gradients(program, slots)


@dataclass(frozen=True)
class Differentiate(ModulePass):
    """Computes gradients in reverse mode, from the statements that are marked `differentiable`.

        %y = aten.compute "; i0 < 4; sin(a0[i0])" (%x) {differentiable}
        %gx, %reached = aten.gradient 1 (%y, %seed, %x)

    becomes

        %y = aten.compute "; i0 < 4; sin(a0[i0])" (%x) {differentiable}
        %gx = aten.compute "; i0 < 4; a0[i0] * cos(a1[i0])" (%seed, %x)

    If the options of the program ask for it, the whole program also gets a backward pass for torch's autograd.
    docs/gradients.md explains the method.
    """

    name = "differentiate"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        options, slots = options_of(op), itertools.count()
        is_asked = options.replays > 0 or options.backward is not BackwardForm.NONE
        needs_backward = is_asked and interface_of(op).autograd is AutogradUse.TRACKING
        if needs_backward or host_ops(op, aten.GradientOp):
            # A tensor that is never written is simpler to differentiate.
            forward_writes(op)
            _expand_gradients(op, slots)
        if needs_backward:
            _add_backward(op, slots)
