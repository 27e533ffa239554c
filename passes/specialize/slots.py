"""The names of the slots through which a program and its caller exchange the `grad` of tensors."""

from __future__ import annotations

from tensorscript.dialects.terms import spell

NEW_LEAVES = "new leaves"
"""The slot, and the holder, of the output that pairs the program's own tensors with their `grad`."""


def grad_slot(tensor: str) -> str:
    """For the `grad` that one of the caller's tensors has when the call begins."""
    return f"grad {spell(tensor)}"


def hooks_slot(tensor: str) -> str:
    """For whether one of the caller's tensors has hooks. It also tells that a gradient is taken by that one."""
    return f"hooks {spell(tensor)}"
