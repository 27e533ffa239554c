"""Gives the tensors that leave compiled code their place in torch's autograd."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NoReturn

import torch

from tensorscript.dialects.abi import History


class CompiledCode(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: torch.autograd.function.FunctionCtx, tensor: torch.Tensor, *sources: torch.Tensor) -> torch.Tensor:
        ctx.mark_dirty(tensor)
        return tensor

    @staticmethod
    def backward(ctx: object, gradient: torch.Tensor) -> NoReturn:
        raise RuntimeError(
            "a gradient was asked for through code that tensorscript has compiled, which has no backward pass: call "
            "that code under torch.no_grad() or detach its result, or train the original module"
        )


def set_history(tensor: torch.Tensor, history: int, sources: Sequence[torch.Tensor]) -> None:
    """`sources` are all the tensors that required grad when they entered the call."""
    if not history & History.REQUIRES_GRAD:
        tensor.detach_()
    elif not history & History.COMPUTED:
        tensor.requires_grad_()
    else:
        # The program may have enabled grad by itself, and made its own leaves.
        with torch.enable_grad():
            CompiledCode.apply(tensor, *(sources or [torch.empty(0, requires_grad=True)]))
