"""Which tensors require grad. A tensor and its views are one family, whose root holds the flags."""

from __future__ import annotations

from tensorscript.backend.native.language import reinterpret
from tensorscript.backend.runtime.structs import Tensor
from tensorscript.dialects.abi import History


def root_of(tensor: Tensor) -> Tensor:
    is_view = bool(tensor.base) and not tensor.history & History.DETACHED
    return reinterpret(Tensor, tensor.base) if is_view else tensor


def detach(view: Tensor) -> bool:
    """Make a new view the root of a family of its own."""
    view.history = History.DETACHED
    return True


def is_view(tensor: Tensor) -> bool:
    return root_of(tensor) is not tensor


def requires_grad(tensor: Tensor) -> bool:
    return root_of(tensor).history & History.REQUIRES_GRAD != 0


def is_leaf(tensor: Tensor) -> bool:
    root = root_of(tensor)
    return not requires_grad(root) or (root is tensor and not root.history & History.COMPUTED)


def is_tracked_leaf(tensor: Tensor) -> bool:
    """Whether a tensor is, or views, a leaf that requires grad. Only `no_grad` may write to one."""
    return requires_grad(tensor) and not root_of(tensor).history & History.COMPUTED


def record(tensor: Tensor, has_history: bool) -> bool:
    """Elements of a tensor have been computed, from tensors that require grad if `has_history`."""
    if has_history:
        root_of(tensor).history |= History.REQUIRES_GRAD | History.COMPUTED | History.CHANGED
    return True


def set_requires_grad(tensor: Tensor, flag: bool) -> bool:
    root = root_of(tensor)
    if flag != requires_grad(root):
        root.history = root.history & History.DETACHED | History.CHANGED | (History.REQUIRES_GRAD if flag else 0)
    return True
