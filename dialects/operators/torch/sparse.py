"""Sparse matrices in COO or CSR form. `sparse.<name>` is called in place of `<name>` if an argument is one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from tensorscript.dialects.dtypes import INT32, INT64, DType
from tensorscript.dialects.formula import Size, as_size
from tensorscript.dialects.operators.core import (
    Argument,
    Number,
    Result,
    Tensor,
    Unsupported,
    call,
    call_for_tuple,
    forward,
    operator,
    require,
    signatures_of,
    stage,
    wrap_dim,
)
from tensorscript.dialects.operators.core.sparse import Sparse
from tensorscript.dialects.operators.torch.products import add_scaled, require_same_dtype
from tensorscript.dialects.operators.torch.properties import CPU, torch_size
from tensorscript.dialects.terms import Token

_ONLY_MATRICES = "of sparse tensors, only matrices of scalars are supported"


def _matrix_shape(size: Sequence[Size]) -> tuple[Size, ...]:
    require(all(each >= 0 for each in size), "the size of a sparse tensor cannot be negative")
    if len(size) != 2:
        raise Unsupported(_ONLY_MATRICES)
    return tuple(map(as_size, size))


def _own_values(values: Tensor, dtype: DType | None, requires_grad: bool) -> Tensor:
    if values.rank != 1:
        raise Unsupported(_ONLY_MATRICES)
    if requires_grad:
        raise Unsupported("a sparse matrix cannot be made a leaf here: give it values that require grad")
    return values.to(dtype or values.dtype)


@operator("sparse_coo_tensor")
def sparse_coo_tensor(
    indices: Tensor,
    values: Tensor,
    size: Sequence[Size] | None = None,
    *,
    dtype: DType | None = None,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
    is_coalesced: bool | None = None,
) -> Sparse:
    """An index that is out of range raises where it is used, whatever `check_invariants` says."""
    require(indices.rank == 2, f"indices must be sparse_dim x nnz, but got {indices.rank} dimensions")
    values = _own_values(values, dtype, requires_grad)
    require(indices.shape[1] == values.shape[0], "indices and values must have same nnz")
    if size is None:
        size = [0 if values.count == 0 else indices[dim].max().item() + 1 for dim in range(int(indices.shape[0]))]  # type: ignore[misc]
    require(indices.shape[0] == len(size), "number of dimensions must be sparse_dim + dense_dim")
    return Sparse((indices.to(INT64),), values, _matrix_shape(size), bool(is_coalesced))


@operator("sparse_csr_tensor")
def sparse_csr_tensor(
    crow_indices: Tensor,
    col_indices: Tensor,
    values: Tensor,
    size: Sequence[Size] | None = None,
    *,
    dtype: DType | None = None,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
) -> Sparse:
    if (crow_indices.rank, col_indices.rank) != (1, 1):
        raise Unsupported(_ONLY_MATRICES)
    is_index = crow_indices.dtype is col_indices.dtype and col_indices.dtype in (INT32, INT64)
    require(is_index, "crow_indices and col_indices must both be of int32 or of int64")
    values = _own_values(values, dtype, requires_grad)
    require(col_indices.shape[0] == values.shape[0], "col_indices and values must have same nnz")
    if size is None:
        size = [crow_indices.shape[0] - 1, 0 if values.count == 0 else col_indices.max().item() + 1]  # type: ignore[list-item]
    return Sparse((crow_indices, col_indices), values, _matrix_shape(size), True)


def _coordinates(matrix: Sparse) -> tuple[Tensor, Tensor]:
    """The row and the column of each value."""
    if not matrix.is_compressed:
        return matrix.indices[0][0], matrix.indices[0][1]
    starts, columns = (each.to(INT64) for each in matrix.indices)
    require(starts.shape[0] == matrix.shape[0] + 1, "crow_indices must have one more element than there are rows")
    return call("searchsorted", starts, call("arange", columns.shape[0]), right=True) - 1, columns


def _flat_positions(matrix: Sparse) -> Tensor:
    rows, columns = _coordinates(matrix)
    are_inside = (rows >= 0) & (rows < matrix.shape[0]) & (columns >= 0) & (columns < matrix.shape[1])
    require(are_inside.all().item(), "the size of the sparse matrix is inconsistent with its indices")
    return rows * matrix.shape[1] + columns


def _require_coo(matrix: Sparse, name: str) -> None:
    require(not matrix.is_compressed, f"{name} expected sparse coordinate tensor layout but got SparseCsr")


@operator("sparse.to_dense")
def to_dense(input: Sparse) -> Tensor:
    flat = input.values.new_zeros([input.shape[0] * input.shape[1]])
    return flat.index_add(0, _flat_positions(input), input.values).view(input.shape)


@operator("sparse.coalesce")
def coalesce(input: Sparse) -> Sparse:
    _require_coo(input, "coalesce")
    if input.is_coalesced:
        return input
    positions, places = call_for_tuple("unique", _flat_positions(input), return_inverse=True)
    rows = positions.floor_divide(input.shape[1])
    indices = call("stack", [rows, positions - rows * input.shape[1]])
    values = input.values.new_zeros(positions.shape).index_add(0, places, input.values)
    return Sparse((indices,), values, input.shape, True, input.is_learnt)


@operator("sparse.t", "sparse.T", "sparse.mT")
def transposed(input: Sparse) -> Sparse:
    if input.is_compressed:
        raise Unsupported("the transpose of a CSR matrix has the CSC layout, which is not supported")
    return Sparse((input.indices[0].flip(0),), input.values.clone(), input.shape[::-1], False, input.is_learnt)


@operator("sparse.transpose")
def transpose(input: Sparse, dim0: int, dim1: int) -> Sparse:
    return input if wrap_dim(dim0, 2) == wrap_dim(dim1, 2) else transposed(input)


def _product(left: Sparse | Tensor, right: Sparse | Tensor) -> Tensor:
    """Each value adds a multiple of one row of the dense matrix to one row of the result."""
    matrix, dense = (left, right) if isinstance(left, Sparse) else (right, left)
    if not isinstance(matrix, Sparse) or not isinstance(dense, Tensor):
        raise Unsupported("the product of two sparse matrices is not supported")
    require(dense.rank == 2, f"a sparse matrix is multiplied by a matrix, not by {dense.rank} dimensions")
    require_same_dtype(matrix.values, dense)
    require(left.shape[1] == right.shape[0], f"the inner sizes {left.shape[1]} and {right.shape[0]} differ")
    (rows, columns), count = _coordinates(matrix), matrix.shape[0]
    if matrix is right:
        rows, columns, count, dense = columns, rows, matrix.shape[1], dense.t()
    wide = dense.dtype.computed_as
    terms = matrix.values.unsqueeze(1).to(wide) * dense.index_select(0, columns).to(wide)
    sums = terms.new_zeros([count, dense.shape[1]]).index_add(0, rows, terms).to(dense.dtype)
    return sums if matrix is left else sums.t().contiguous()


def _require_no_dense_gradient(*operands: Sparse | Tensor) -> None:
    if stage().is_recording() and any(isinstance(each, Sparse) and each.is_learnt for each in operands):
        raise Unsupported("this product would give a sparse matrix a dense gradient: use torch.sparse.mm")


@operator("sparse._sparse_mm")
def sparse_mm(sparse: Sparse | Tensor, dense: Sparse | Tensor) -> Tensor:
    _require_no_dense_gradient(dense)
    return _product(sparse, dense)


@operator("sparse._sparse_addmm")
def sparse_addmm(input: Tensor, mat1: Sparse, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    require_same_dtype(input, mat2)
    return add_scaled(input, _product(mat1, mat2), beta, alpha, follows_blas=False)


@operator("sparse.addmm")
def addmm(input: Tensor, mat1: Sparse, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    _require_no_dense_gradient(mat1)
    return sparse_addmm(input, mat1, mat2, beta=beta, alpha=alpha)


@operator("sparse.mm", "sparse.spmm", "sparse.dsmm")
def mm(input: Sparse | Tensor, mat2: Sparse | Tensor) -> Tensor:
    _require_no_dense_gradient(input, mat2)
    return _product(input, mat2)


@operator("sparse.mv")
def mv(input: Sparse, vec: Tensor) -> Tensor:
    require(vec.rank == 1, "mv: two tensor dim should be 2 and 1")
    return mm(input, vec.unsqueeze(1)).squeeze(1)


@operator("sparse.matmul")
def matmul(input: Sparse | Tensor, other: Sparse | Tensor) -> Tensor:
    if isinstance(input, Sparse) and isinstance(other, Tensor) and other.rank == 1:
        return mv(input, other)
    if isinstance(input, Tensor) and input.rank == 1:
        return mm(input.unsqueeze(0), other).squeeze(0)
    if max(len(input.shape), len(other.shape)) > 2:
        raise Unsupported("a sparse matrix cannot be multiplied by a batch of matrices")
    return mm(input, other)


@operator("sparse._indices")
def raw_indices(input: Sparse) -> Tensor:
    _require_coo(input, "_indices")
    return input.indices[0].alias()


@operator("sparse._values")
def raw_values(input: Sparse) -> Tensor:
    _require_coo(input, "_values")
    return input.values.detached()


@operator("sparse.indices")
def indices(input: Sparse) -> Tensor:
    require(input.is_coalesced, "Cannot get indices on an uncoalesced tensor, please call .coalesce() first")
    return raw_indices(input)


@operator("sparse.values")
def values(input: Sparse) -> Tensor:
    require(input.is_coalesced, "Cannot get values on an uncoalesced tensor, please call .coalesce() first")
    return input.values.alias()


@operator("sparse.is_coalesced")
def is_coalesced(input: Sparse) -> bool:
    _require_coo(input, "is_coalesced")
    return input.is_coalesced


def _compressed_indices(name: str, position: int) -> None:
    @operator(f"sparse.{name}")
    def body(input: Sparse) -> Tensor:
        require(input.is_compressed, f"{name} expected sparse row compressed tensor layout but got Sparse")
        return input.indices[position].alias()


@operator("sparse.size")
def size(input: Sparse, dim: int | None = None) -> Result:
    return torch_size(input.shape) if dim is None else input.shape[wrap_dim(dim, 2)]


@operator("sparse.detach")
def detach(input: Sparse) -> Sparse:
    return replace(input, values=input.values.detached(), is_learnt=False)


def _on_the_values(name: str) -> None:
    @operator(f"sparse.{name}", takes=signatures_of(f"tensor.{name}"))
    def body(input: Sparse, *arguments: Argument, **keywords: Argument) -> Sparse:
        return replace(input, values=call(f"tensor.{name}", input.values, *arguments, **keywords))


def _property(name: str, value: Callable[[Sparse], Result]) -> None:
    @operator(f"sparse.{name}")
    def body(input: Sparse) -> Result:
        return value(input)


_compressed_indices("crow_indices", 0)
_compressed_indices("col_indices", 1)
for _name in ("to", "cpu", "float", "double", "half", "bfloat16", "type_as"):
    _on_the_values(_name)
_PROPERTIES: dict[str, Callable[[Sparse], Result]] = {
    "shape": size,
    "dim": lambda _: 2,
    "ndim": lambda _: 2,
    "_nnz": lambda input: input.values.shape[0],
    "dtype": lambda input: input.values.dtype,
    "device": lambda _: CPU,
    "layout": lambda input: Token("layout", "sparse_csr" if input.is_compressed else "sparse_coo"),
    "is_sparse": lambda input: not input.is_compressed,
    "is_sparse_csr": lambda input: input.is_compressed,
    "is_cuda": lambda _: False,
    "is_tensor": lambda _: True,
    "requires_grad": lambda input: forward("property.requires_grad", input.values),
}
for _name, _value in _PROPERTIES.items():
    _property(_name, _value)
