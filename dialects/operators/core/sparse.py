"""A sparse matrix while it is being compiled: the dense tensors that hold its indices and its values."""

from __future__ import annotations

from dataclasses import dataclass

from tensorscript.dialects.formula import Size
from tensorscript.dialects.operators.core.tensor import Tensor
from tensorscript.dialects.terms import Builtin

SPARSE_MATRIX = Builtin("torch.sparse")
"""The class of the record that holds the fields of `Sparse`."""


@dataclass(frozen=True, eq=False)
class Sparse:
    indices: tuple[Tensor, ...]
    """In COO form, one tensor with the row and the column of each value. In CSR form, where each row starts, and the
    column of each value."""
    values: Tensor
    shape: tuple[Size, ...]
    is_coalesced: bool
    """Whether the values are known to be in order, with at most one for each position."""
    is_learnt: bool = False
    """Whether the matrix came from the caller and requires grad."""

    @property
    def is_compressed(self) -> bool:
        return len(self.indices) == 2
