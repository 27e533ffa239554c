"""Factorisations, in place, of each matrix of a contiguous float64 tensor."""

# mypy: disable-error-code="empty-body"
from __future__ import annotations

from tensorscript.backend.native.language import Array, extern, reinterpret
from tensorscript.backend.runtime import tensors
from tensorscript.backend.runtime.structs import Tensor

MOST_SWEEPS = 60


@extern
def sqrt(x: float) -> float: ...


def _subtract(row: Array[float], other: Array[float], factor: float, start: int, end: int) -> None:
    for column in range(start, end):
        row[column] -= factor * other[column]


def _triangulate(matrix: Array[float], size: int, width: int) -> None:
    for step in range(size):
        top = matrix + step * width
        best = step
        for row in range(step + 1, size):
            ours, theirs = matrix[row * width + step], matrix[best * width + step]
            if (ours if ours > 0.0 else 0.0 - ours) > (theirs if theirs > 0.0 else 0.0 - theirs):
                best = row
        if best != step:
            # One of the two rows changes its sign, so that the determinant does not.
            for column in range(step, width):
                moved = matrix[best * width + column]
                matrix[best * width + column] = 0.0 - top[column]
                top[column] = moved
        if top[step] != 0.0:
            for row in range(step + 1, size):
                _subtract(matrix + row * width, top, matrix[row * width + step] / top[step], step + 1, width)


def eliminate(work: Tensor) -> bool:
    """Turn [A | B] into an upper triangle with the determinant of A, and the X of AX = B."""
    size, width = work.layout[work.rank - 2], work.layout[work.rank - 1]
    for number in range(tensors.count_of(work) // max(size * width, 1)):
        matrix = reinterpret(Array[float], work.data) + number * size * width
        _triangulate(matrix, size, width)
        for step in range(size - 1, -1, -1):
            row = matrix + step * width
            for later in range(step + 1, size):
                _subtract(row, matrix + later * width, row[later], size, width)
            for column in range(size, width):
                row[column] = row[column] / row[step]
    return True


def _factor(matrix: Array[float], size: int) -> None:
    for column in range(size):
        pivot = matrix + column * size
        pivot[column] -= _dot(pivot, pivot, column)
        if not pivot[column] > 0.0:
            return
        pivot[column] = sqrt(pivot[column])
        for row in range(column + 1, size):
            below = matrix + row * size
            below[column] = (below[column] - _dot(below, pivot, column)) / pivot[column]


def cholesky(work: Tensor) -> bool:
    """Replace the lower triangle by its factor. Like LAPACK, stop at the first pivot that is not positive."""
    size = work.layout[work.rank - 1]
    for number in range(tensors.count_of(work) // max(size * size, 1)):
        _factor(reinterpret(Array[float], work.data) + number * size * size, size)
    return True


def _dot(first: Array[float], second: Array[float], length: int) -> float:
    total = 0.0
    for position in range(length):
        total += first[position] * second[position]
    return total


def _rotate(first: Array[float], second: Array[float], length: int, width: int) -> bool:
    """Make the first `length` columns of two rows orthogonal. False if they were already."""
    a, b, shared = _dot(first, first, length), _dot(second, second, length), _dot(first, second, length)
    if not shared * shared > 1e-30 * a * b:
        return False
    ratio = (b - a) / (2.0 * shared)
    root = sqrt(1.0 + ratio * ratio)
    tangent = 1.0 / (ratio + root if ratio >= 0.0 else ratio - root)
    cosine = 1.0 / sqrt(1.0 + tangent * tangent)
    for column in range(width):
        x, y = first[column], second[column]
        first[column], second[column] = cosine * (x - tangent * y), cosine * (y + tangent * x)
    return True


def orthogonalize(length: int, work: Tensor) -> bool:
    """Rotate the rows until their first `length` columns are orthogonal, by Jacobi's one-sided method."""
    size, width = work.layout[work.rank - 2], work.layout[work.rank - 1]
    for number in range(tensors.count_of(work) // max(size * width, 1)):
        matrix = reinterpret(Array[float], work.data) + number * size * width
        for _ in range(MOST_SWEEPS):
            rotations = 0
            for row in range(size):
                for earlier in range(row):
                    if _rotate(matrix + earlier * width, matrix + row * width, length, width):
                        rotations += 1
            if not rotations:
                break
    return True


def _clear_column(matrix: Array[float], rows: int, width: int, step: int) -> None:
    """Reflect the rows from `step` on so that only the first has anything in that column. Signs are LAPACK's."""
    top, below = matrix + step * width, 0.0
    for row in range(step + 1, rows):
        below += matrix[row * width + step] * matrix[row * width + step]
    if below == 0.0:
        return
    length = sqrt(top[step] * top[step] + below)
    diagonal = length if top[step] < 0.0 else 0.0 - length
    lead = top[step] - diagonal
    for column in range(step + 1, width):
        along = lead * top[column]
        for row in range(step + 1, rows):
            along += matrix[row * width + step] * matrix[row * width + column]
        along = along / (diagonal * lead)
        top[column] += along * lead
        for row in range(step + 1, rows):
            matrix[row * width + column] += along * matrix[row * width + step]
    top[step] = diagonal


def reflect(columns: int, work: Tensor) -> bool:
    """Turn [A | B] into [R | Q'B] by Householder's method, where A = QR. What is below R's diagonal means nothing."""
    rows, width = work.layout[work.rank - 2], work.layout[work.rank - 1]
    for number in range(tensors.count_of(work) // max(rows * width, 1)):
        for step in range(min(rows, columns)):
            _clear_column(reinterpret(Array[float], work.data) + number * rows * width, rows, width, step)
    return True
