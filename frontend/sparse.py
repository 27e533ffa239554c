"""Python's sparse matrices, taken apart into the fields of `dialects.operators.core.sparse.Sparse`, and made again."""

from __future__ import annotations

import sys
import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tensorscript.frontend import library

TorchTensor: TypeAlias = Any
"""This folder does not import torch."""
Dense: TypeAlias = TorchTensor | NDArray[np.generic]


class Parts(NamedTuple):
    indices: tuple[Dense, ...]
    values: Dense
    shape: tuple[int, ...]
    is_coalesced: bool
    is_learnt: bool = False


@dataclass(frozen=True, eq=False)
class SparseArrays:
    """Stands for a sparse matrix where arrays stand for tensors."""

    parts: Parts


def _is_supported(tensor: TorchTensor) -> bool:
    is_matrix = (
        str(tensor.layout) in ("torch.sparse_coo", "torch.sparse_csr") and tensor.sparse_dim() == tensor.dim() == 2
    )
    if not is_matrix or not tensor.is_cpu or tensor.is_complex():
        return False
    # Autograd reaches the values only through `values()`, which needs them in order.
    return not (tensor.requires_grad and tensor.is_sparse and not tensor.is_coalesced())


def parts_of(value: object) -> tuple[object, ...] | None:
    """None unless this is a sparse matrix that compiled code can take. The parts share its memory."""
    if isinstance(value, SparseArrays):
        return tuple(value.parts)
    if not isinstance(value, library.torch_type("Tensor")) or not _is_supported(value):
        return None
    shape, is_learnt = tuple(value.shape), value.requires_grad
    if not value.is_sparse:
        return (value.crow_indices(), value.col_indices()), value.values(), shape, True, is_learnt
    return (value._indices(),), value.values() if is_learnt else value._values(), shape, value.is_coalesced(), is_learnt


def matrix_of(parts: Parts) -> object:
    """torch trusts the indices of a sparse tensor, so they are checked here."""
    if isinstance(parts.values, np.ndarray):
        return SparseArrays(parts._replace(is_learnt=False))
    torch, fields = sys.modules["torch"], (*parts.indices, parts.values, parts.shape)
    if len(parts.indices) == 1:
        return torch.sparse_coo_tensor(*fields, check_invariants=True, is_coalesced=parts.is_coalesced)
    # It warns that CSR is in beta.
    with warnings.catch_warnings(action="ignore"):
        return torch.sparse_csr_tensor(*fields, check_invariants=True)
