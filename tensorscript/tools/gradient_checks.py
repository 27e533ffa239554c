"""The gradients that `check` compares."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

import torch
from torch import Tensor

from tensorscript.dialects.errors import CompileError
from tensorscript.jit.objects import is_torch_tensor, leaves

Gradients: TypeAlias = "dict[str, Tensor | None]"
"""By a name for the tensor that each is taken by."""


class CopyingHistories(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Lets `deepcopy` take a tensor that is no leaf. Its copy is none either, and so may be changed in place."""

    def __init__(self) -> None:
        super().__init__()
        self.leaves: dict[int, Tensor] = {}
        """By the id of such a copy, the new leaf that it was made from."""

    def __torch_function__(
        self,
        function: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        if function is not Tensor.__deepcopy__ or not is_torch_tensor(args[0]) or args[0].is_leaf:
            return function(*args, **kwargs or {})
        leaf = copy.deepcopy(args[0].detach()).requires_grad_()
        self.leaves[id(made := leaf.clone())] = leaf
        return made


def requiring_grad(value: object, name: str) -> Iterator[tuple[str, Tensor]]:
    """The tensors in a value that do, each with a name."""
    if isinstance(value, tuple | list | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from requiring_grad(item, f"{name}[{key!r}]")
    elif is_torch_tensor(value) and value.requires_grad:
        yield name, value


def gradients_of(outcome: object, sources: Mapping[str, Tensor]) -> Gradients | Exception:
    """Those of a sum over the tensors in `outcome`, with random weights that are the same in each run."""
    numbers, seeded = torch.Generator().manual_seed(0), []
    for result in filter(is_torch_tensor, leaves(outcome)):
        # Each draws its weights, so that one which lacks a history does not shift those of the others.
        seed = torch.randn(result.shape, generator=numbers)
        if result.requires_grad:
            seeded.append((result, seed.to(result.dtype)))
    if not seeded or not sources:
        return dict.fromkeys(sources)
    results, seeds = zip(*seeded)
    try:
        return dict(zip(sources, torch.autograd.grad(results, [*sources.values()], seeds, allow_unused=True)))
    except CompileError:
        raise
    except Exception as error:
        return error


def _dense(gradient: Tensor) -> Tensor:
    return gradient.to_dense().to(torch.complex128 if gradient.is_complex() else torch.float64)


def _norm(gradient: Tensor) -> float:
    return float(_dense(gradient).nan_to_num(0, 0, 0).norm())


def gradient_differences(got: Gradients | Exception, want: Gradients | Exception, tolerance: float) -> Iterator[str]:
    """Gradients are compared by their norms, since rounding moves a few values across a kink such as that of `relu`.

    If a share `tolerance` of the slopes changes so, a gradient changes by the square root of that.
    """
    if isinstance(want, Exception):
        return
    if isinstance(got, Exception):
        yield f"the backward pass of compiled code raises {got!r}, and eager's returns"
        return
    largest = max((_norm(gradient) for gradient in want.values() if gradient is not None), default=0)
    for name, theirs in want.items():
        ours, subject = got.get(name), f"the gradient by {name}"
        if ours is None or theirs is None:
            if ours is not theirs:
                yield f"{subject} is None, and eager's is not" if ours is None else f"{subject} is None only in eager"
        elif lost := int((_dense(theirs).isfinite() & ~_dense(ours).isfinite()).sum()):
            yield f"{subject} is not finite in {lost} elements where eager's is"
        else:
            share = max(tolerance, torch.finfo(theirs.dtype).eps)
            error, norm = _norm(_dense(ours) - _dense(theirs)), _norm(theirs)
            # Of a gradient whose terms cancel, as for a bias before a norm, only rounding is left.
            is_negligible = max(norm, error) <= share * largest
            if error > math.sqrt(share) * norm and not is_negligible:
                yield f"{subject} differs by a norm of {error:.4g}, and eager's has the norm {norm:.4g}"
