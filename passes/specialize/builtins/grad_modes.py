"""What the stand-ins of torch's grad modes are written with."""

from __future__ import annotations

from tensorscript.dialects.terms import Token
from tensorscript.passes.specialize import autograd
from tensorscript.passes.specialize.abstract.facts import GRAD_MODE
from tensorscript.passes.specialize.abstract.values import Value
from tensorscript.passes.specialize.builtins import general
from tensorscript.passes.specialize.core.machine import Machine
from tensorscript.passes.specialize.core.narrowing import narrow
from tensorscript.passes.specialize.core.registry import builtin

_SAVED_MODES = {mode: Token("grad_mode", str(mode)) for mode in (True, False, None)}
"""Not bools, so that restoring a mode is told from choosing one. None stands for one that depends on the path."""


@builtin("autograd.is_enabled")
def is_enabled(m: Machine) -> bool:
    m.session.autograd.is_consulted = True
    return autograd.is_grad_enabled(m)


@builtin("autograd.set_mode")
def set_mode(m: Machine, mode: Value) -> Token:
    """Gives what `restore_mode` takes."""
    previous, is_on = m.grad_mode, m.decide(general.truth(m, mode))
    if is_on:
        autograd.start_tracking(m)
    m.learn(GRAD_MODE, is_on)
    return _SAVED_MODES[previous]


@builtin("autograd.restore_mode")
def restore_mode(m: Machine, saved: Value) -> None:
    token = narrow(m, saved)
    m.learn(GRAD_MODE, next(mode for mode, known in _SAVED_MODES.items() if known == token))
