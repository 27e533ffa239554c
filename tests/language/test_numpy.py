"""Programs over NumPy arrays give what NumPy gives. Each function holds many expressions, to compile few programs."""

import copy
import numbers
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from oracle import agrees, raised_by, run_script

import tensorscript as ts
from tensorscript.dialects.operators.core.registry import all_operators

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(3, 4)).astype(np.float32)
CUBE = RANDOM.normal(size=(2, 3, 4))
INTS = np.array([[3, -7, 0, 5], [2, 2, -1, 9], [0, 4, -6, 1]], np.int32)
BYTES = np.array([0, 1, 200, 255], np.uint8)
SPECIAL = np.array([-np.inf, -2.5, -0.0, 0.5, 1.5, np.inf, np.nan])


def assert_same(got, want, where="result"):
    assert type(got) is type(want), f"{where} is a {type(got)}, not a {type(want)}"
    if isinstance(want, (tuple, list)):
        assert len(got) == len(want), where
        for position, pair in enumerate(zip(got, want)):
            assert_same(*pair, f"{where}[{position}]")
    elif isinstance(want, (np.ndarray, np.generic)):
        assert (got.dtype, got.shape) == (want.dtype, want.shape), where
        tolerance = {"float16": 1e-3, "float32": 1e-5, "float64": 1e-12}.get(want.dtype.name)
        if tolerance is None:
            np.testing.assert_array_equal(got, want, err_msg=where)
        else:
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, err_msg=where)
    else:
        assert got == want, where


def same(program, *calls):
    compiled = ts.script(program)
    for arguments in calls:
        ours, theirs = copy.deepcopy(arguments), copy.deepcopy(arguments)
        with np.errstate(all="ignore"):
            want = program(*theirs)
        assert_same(compiled(*ours), want)
        assert_same(ours, theirs, "arguments")


def test_promotion():
    def program(x, i, b, h, scale):
        weak = x * 2.5, x * scale, i + 1, i * 0.5, b + 100, b > 300, b == -1, h + 1.5, h == 0.1, True + b
        strong = x + i, b + i, b + np.int8(3), x * np.float64(2), i / i, b / 2, x + [1, 2, 3, 4], np.sqrt(b), np.exp(i)
        flags = (x > 0) + (i > 0), (x > 0) * 2, ~(x > 0), np.add(b, b, dtype=np.int32)
        return weak, strong, flags, np.sqrt(2), np.add(1, 2), np.result_type(b, np.int8) == np.int16

    same(program, (X, INTS, BYTES, np.array([0.1, 2], np.float16), 0.3))


def test_integer_arithmetic():
    def program(i, j, b):
        divisions = i // j, i % j, np.fmod(i, j), 7 // i, b // 0
        bits = i & j, i | 3, i ^ j, i << 2, i >> 1, ~b, -b, abs(b), +i
        return divisions, bits, i**2, 2 ** abs(i), np.sign(i), np.sign(b), np.floor(i), np.round(i * 5, -1)

    same(program, (INTS, INTS[::-1].copy(), BYTES))


def test_functions_of_special_values():
    def program(x, y):
        one = [np.sqrt(x), np.cbrt(x), np.exp(x), np.exp2(x), np.expm1(x), np.log(x), np.log2(x), np.log10(x)]
        one += [np.log1p(x), np.sin(x), np.cos(x), np.tan(x), np.sinh(x), np.cosh(x), np.tanh(x), np.arcsin(x)]
        one += [np.arccos(x), np.arctan(x), np.arcsinh(x), np.arccosh(x), np.arctanh(x), np.floor(x), np.ceil(x)]
        one += [np.trunc(x), np.rint(x), np.sign(x), np.abs(x), np.fabs(x), np.square(x), np.deg2rad(x), np.degrees(x)]
        one += [np.nan_to_num(x), np.round(x, 1), np.clip(x, -1, 1), x.clip(max=0)]
        two = [x // y, x % y, x**y, np.maximum(x, y), np.minimum(x, y), np.fmax(x, y), np.fmin(x, y), np.hypot(x, y)]
        two += [np.arctan2(x, y), np.copysign(x, y), np.logaddexp(x, y), np.where(x > y, x, 0)]
        tests = [x < y, x <= y, x > y, x >= y, x == y, x != y, np.isclose(x, y), np.isclose(x, y, equal_nan=True)]
        tests += [np.logical_and(x, y), np.logical_or(x, y), np.logical_xor(x, y)]
        kinds = np.isnan(x), np.isinf(x), np.isfinite(x), np.logical_not(x)
        return one, two, tests, kinds, np.allclose(x, x), np.array_equal(x[:3], x[:3]), np.array_equal(x, y)

    same(program, (SPECIAL, SPECIAL[:, None]))


def test_reductions():
    def program(x, i, b):
        sums = x.sum(), np.sum(x, axis=1, keepdims=True), x.sum(()), i.sum(0), b.sum(), (x > 0).sum(), i.prod(axis=1)
        moments = x.mean(-1), i.mean(), x.var(axis=0, ddof=1), np.std(i), x.sum(dtype=np.float64)
        extremes = x.max(), np.amin(i, (0, 1)), x.argmax(), np.argmin(i, 1, keepdims=True), (x > 0).argmax(0)
        truths = b.all(), np.any(i, axis=0), np.count_nonzero(i), np.count_nonzero(i, axis=1)
        norms = np.linalg.norm(x), np.linalg.norm(i, 1, axis=1), np.linalg.norm(x[0], np.inf), np.linalg.norm(b, 3)
        running = x.cumsum(), np.cumsum(b), np.cumprod(i, axis=1), np.diff(i), np.diff(x, 2, axis=0)
        return sums, moments, extremes, truths, norms, running, np.sort(x), np.sort(i, None), x.argsort(0)

    same(program, (X, INTS, BYTES))


def test_statistics():
    def program(x, i, s):
        middles = np.median(x), np.median(i, 0, keepdims=True), np.median(x, 1), np.median(s), np.ptp(i, 1)
        distinct = np.unique(i, True, True, True), np.unique(np.append(s, s), return_counts=True), np.unique(i[:0])
        places = np.searchsorted(s, x), s.searchsorted(s, "right"), np.searchsorted(s, s), np.searchsorted([1, 3], 2)
        counts = np.bincount(abs(i[0])), np.bincount([1, 1, 3, 0], x[0], 6)
        return middles, distinct, places, counts, np.meshgrid(x[0], [1, 2]), np.meshgrid(i[0], s, indexing="ij")

    same(program, (X, INTS, SPECIAL))


def test_creation():
    def program(x, n):
        filled = np.zeros(n), np.ones((2, n), dtype=int), np.full(2, 1.5), np.full((2, 4), x[0]), np.empty(()).shape
        alike = np.zeros_like(x), np.ones_like(x, "int16"), np.full_like(x, 7, shape=(n,)), np.zeros(())
        ranges = np.arange(n), np.arange(5, n), np.arange(0, 1, 0.3), np.arange(n, 0, -2, dtype=np.float32)
        spaced = np.linspace(0, 1, 5), np.linspace(x[0], 2, n, endpoint=False), np.eye(2, n, 1), np.identity(2, bool)
        data = np.array([[1, 2.5], [n, True]]), np.array(n), np.array([x[0, 0], x[1, 1]]), np.asarray([x[0], x[1]])
        grown = np.array([0.1 * k for k in range(n)]), np.array([]), np.array(range(3))
        casts = np.float32(n), np.int8([1, 2]), np.int64(2.7), x.astype(np.int32), x[0, 0].astype(float), x.copy()
        facts = x.shape, x.ndim, x.size, x.itemsize, x.nbytes, x.dtype == np.dtype("float32"), len(x), np.shape([1])
        return filled, alike, ranges, spaced, data, grown, casts, facts, x.tolist(), x[0, 1].item(), np.pi

    same(program, (X, 3), (X, 4))


def test_shapes():
    def program(x, c):
        views = x.T, c.mT, c.transpose(1, 0, 2), np.swapaxes(c, 0, 2), np.moveaxis(c, 0, -1), x.reshape(2, -1)
        flat = x.T.ravel(), c.flatten(), np.reshape(x, 12), np.expand_dims(x, (0, -1)), x[None].squeeze(0)
        wider = np.broadcast_to(x, (2, 3, 4)), np.atleast_1d(2.0), np.atleast_2d(x[0]), np.tile(x, (2, 1, 2))
        joined = np.concatenate([x, c[0]], axis=1), np.stack((x, x), -1), np.vstack([x, x[0]]), np.hstack([x[0], 1])
        more = np.concatenate(c), np.append(x, [1, 2]), np.column_stack([x, x[:, 0]]), np.repeat(x, 2, axis=1)
        parts = np.split(x, 2, axis=1), np.array_split(x[0], 3), np.split(x, [1, 5]), x.repeat([1, 0, 2], 0)
        moved = np.roll(x, 5), np.roll(x, (1, -1), (0, 1)), np.flip(x), np.flip(c, 1), np.triu(x, 1), np.tril(x)
        padded = [np.pad(x[0], (2, 9), mode) for mode in ("edge", "wrap", "reflect", "symmetric")]
        padded += [np.pad(x, 1), np.pad(x, ((0, 1), (2, 0)), constant_values=3)]
        return views, flat, wider, joined, more, parts, moved, padded, np.diag(x, 1), np.diag(x[0], -1)

    same(program, (X, CUBE))


def test_products():
    def program(x, c, i):
        matrices = x @ x.T, i @ x.T, c @ x[0], x[0] @ x[1], (x > 0) @ (i.T > 0), np.dot(x, c.mT), x.dot(2)
        others = np.inner(x, x), np.outer(x[0], i[0]), np.vdot(x, i), np.trace(i), np.einsum("bij,ij->b", c, x)
        return matrices, others

    same(program, (X, CUBE, INTS))


def test_indexing():
    def program(c, rows, k):
        basic = c[0, 1, k], c[0, 1, k, ...], c[-1], c[:, None, 1:], c[..., k], [row[0] for row in c[0]]
        backwards = c[::-1], c[:, k::-1, ::-2], c[0, 0, -9:2:-1], c[0, 0, 9:-9:-3], c[::-1][::-1] + c[:, ::-1]
        advanced = c[:, rows], c[0, :, rows], c[[[0], [1]], rows], c[c > 0], c[:, rows.astype(np.uint8)], c[rows[0]]
        order = np.argsort(c)
        picked = np.take(c, rows, 2), c.take(5), np.take_along_axis(c, order[..., ::-1], -1), c[[]]
        return basic, backwards, advanced, picked, np.where(c > 1), np.argwhere(c > 1), np.flatnonzero(c > 0)

    same(program, (CUBE, np.array([0, 2]), 1), (CUBE[:, :, :3].copy(), np.array([1, 1, 0]), 2))


def test_writes_and_aliases():
    def program(x, i):
        kept, row, turned, copied = x[0, 0], x[0], x[::-1], np.array(x)
        x[0, 0] = 5
        row += 1
        kept += 1
        turned[0, ::-1] = [1, 2, 3, 4]
        x[1] = x[1, ::-1]
        i[i < 0] = 2.9
        i[[0, 2], 1] = x[0, :2]
        i //= 2
        np.multiply(x, 2, out=x)
        x @= np.eye(4)[::-1]
        np.asarray(i).T.reshape(4, 3)[3].fill(8)
        x.flatten()[0] = 9
        x[2].sort()
        return kept, row, turned * 1, copied

    same(program, (X, INTS))


def test_arrays_round_loops_and_branches():
    def program(x, limit):
        total, seen = 0.0, []
        while np.abs(x).max() < limit:
            x = x * 2 + 1
            total += x[0, 0]
            seen.append(x.sum(0))
        best = x.max() if total > 0 else x
        return total, best, np.stack(seen), np.concatenate(seen), np.array(seen), int(x.argmax())

    same(program, (X, 20.0), (-X - 5, 900.0))


def test_sizes_that_change_or_are_zero():
    def program(x):
        moved = np.roll(x, 1, 0), np.tile(x, 2), np.pad(x, 1), np.diag(x), x.ravel()
        return moved, x[:, ::-2].sum(0), x[::-1].reshape(-1), np.sort(x[:, ::-1]), x[::-1] @ x.T

    same(program, (CUBE[0, :0],), (CUBE[0],), (CUBE[1, :, 1:].T,))


def test_classes_and_limits_of_scalars():
    def program(x, i, b):
        classes = (np.ndarray, np.generic, np.floating, np.integer, np.float32, float, int, numbers.Real)
        values = x, x.sum(), i.sum(), np.float64(1), b.any(), 1.0, x.max() if x[0, 0] > 0 else x
        kinds = [[isinstance(value, cls) for cls in classes] for value in values]
        limits = np.finfo(x.dtype).eps, np.finfo(float).max, np.iinfo(i.dtype).min
        as_numbers = round(x.max(), 2), round(x.max()), [1, 2] * i[1, 0], max(x.max(), 1), [3, 4][i[1, 2]], sum(x)
        return kinds, limits, as_numbers, type(x.sum())(2), b.astype(np.uint64) > -1, np.array([-0.0, -np.inf]) ** -0.5

    same(program, (X, INTS, BYTES))


def test_corners_of_dtypes_and_axes():
    def program(x, c, b, h, n):
        point, wide, flags = np.array(2.5), np.zeros(2, np.uint64), x > 0
        wide.fill(~b.astype(np.uint64)[0])
        ranges = (
            np.arange(0, 1, 0.1, dtype=np.float16),
            np.arange(b[1], n),
            np.arange(wide[0] >> 62),
            np.arange(n, 0, -2),
        )
        points = point.cumsum(0), point.argsort(), point.repeat(2, 0), np.flip(point), np.kron(2, 3)
        weak = np.concatenate([x, 1.0], None), np.append(x, 1.0), x.std(dtype=int), np.round(h, 1), np.round(c, -400)
        sums = np.tensordot(flags, flags, (1, 1)), np.einsum("i->", b), np.average(x, 0, x[:, 0] ** 2)
        return wide, ranges, points, weak, sums, c[:, [0], ..., [1]], c[:, 0, ..., [1, 2, 0]], np.arange(0, n, 0.7)

    halves = np.array([0.14, 60000], np.float16)
    same(program, (X, CUBE, BYTES, halves, 5), (X[:2], CUBE[:1], BYTES, halves, 8))


@pytest.mark.parametrize(
    "program",
    [
        lambda x: np.average(x, weights=x[:1]),
        lambda x: np.average(x, 1, x[:1]),
        lambda x: np.average(x, 1, x[0, :1]),
        lambda x: np.tensordot(x, x[0, :1], 1),
        lambda x: x.sum(out=x[0]),
        lambda x: np.matmul(x, x.T[:, :1], out=x),
        lambda x: np.repeat(x[0], x[1]),
        lambda x: np.pad(x.astype(int), 1, constant_values=np.nan),
        lambda x: np.arange(3, dtype=bool),
        lambda x: np.linalg.inv(x[:, :3].astype(np.float16)),
    ],
)
def test_what_numpy_rejects_is_not_broadcast_or_cast(program):
    want = raised_by(program, X.copy())
    assert want is not None and isinstance(raised_by(ts.script(program), X.copy()), type(want))


def test_scalars_in_torch_programs():
    def program(x):
        return x / np.sqrt(x.shape[-1]), x.long() * np.float64(0.5), x.reshape(int(np.prod(x.shape)))

    agrees(program, (torch.randn(2, 4),))


def faulty(x, i, case):
    if case == 0:
        return x + x.T
    if case == 1:
        return x.reshape(5, -1)
    if case == 2:
        return x[3]
    if case == 3:
        i += 0.5
    if case == 4:
        return i.astype(np.uint8) + 300
    if case == 5:
        return x[:0].max()
    if case == 6:
        return i**i
    if case == 7:
        return x[x]
    if case == 8:
        return (x > 0) - (x > 1)
    if case == 9:
        return x @ x
    if case == 10:
        return np.concatenate([x, x.T])
    if case == 11:
        return bool(x)
    if case == 12:
        return x[::0]
    if case == 13:
        return np.array([[1, 2], [3]])
    if case == 14:
        return x[0, i]
    return x.sum(2)


def test_exceptions_have_numpys_types():
    def program(x, i, cases):
        caught = []
        for case in cases:
            try:
                faulty(x, i, case)
            except IndexError:
                caught.append("IndexError")
            except ValueError:
                caught.append("ValueError")
            except TypeError:
                caught.append("TypeError")
            except OverflowError:
                caught.append("OverflowError")
        return caught

    assert len(program(X, INTS, np.arange(16))) == 16
    same(program, (X, INTS, np.arange(16)))


def carries_a_reversed_view(x):
    y = x[::-1] if x[0, 0] > 0 else x
    y[0] = 1


def uses_fortran_order(x):
    return x.reshape(12, order="F")


def finds_eigenvalues(x):
    return np.linalg.eig(x)


def compares_with_none(x):
    return x == None  # noqa: E711


def compares_with_a_name(x):
    return x.dtype == "float32"


@pytest.mark.parametrize(
    "program, reason",
    [
        (compares_with_none, "is None"),
        (compares_with_a_name, "np.float32"),
        (carries_a_reversed_view, "use .copy()"),
        (uses_fortran_order, "order"),
        (finds_eigenvalues, "numpy.linalg.eig"),
        (lambda x: x.sum(0, out=np.zeros(4)), "dtype of the result"),
        (lambda x: np.full_like(x, None), "None"),
        (lambda x: np.cross(x[0, :2], x[1, :2]), "two elements"),
    ],
)
def test_refusals(program, reason):
    error = raised_by(ts.script(program), X.copy())
    assert isinstance(error, ts.CompileError) and reason in str(error)


def test_without_torch(tmp_path):
    source = """
        import numpy as np
        import tensorscript as ts

        def softmax(x):
            e = np.exp(x - x.max(axis=-1, keepdims=True))
            return e / e.sum(axis=-1, keepdims=True)

        x = np.linspace(-1, 1, 6).reshape(2, 3)
        print(np.allclose(ts.script(softmax)(x), softmax(x), rtol=1e-12, atol=0))
    """
    assert run_script(tmp_path, source, hide_torch=True).strip() == "True"


def test_the_manual_lists_every_function():
    listed = set(re.findall(r"`([\w.]+)`", (Path(__file__).parents[2] / "docs" / "numpy.md").read_text()))
    names = {name.removeprefix("numpy.") for name in all_operators() if name.startswith("numpy.")}
    wanted = {re.sub(r"^(tensor|property)\.", "", name) for name in names if not name.startswith("operator.")}
    assert wanted <= listed


def test_matrices_and_weights():
    def program(x, cube, i):
        square = x @ x.T + np.eye(3, dtype=np.float32)
        batch = cube @ cube.mT + np.eye(3)
        solved = np.linalg.solve(square, x[:, 0]), np.linalg.solve(batch, cube[:, :, 0].T), np.linalg.inv(i[:, :3])
        factors = np.linalg.det(square), np.linalg.cholesky(batch)
        products = np.tensordot(cube, x), np.tensordot(cube, i, (1, 0)), np.kron(x[0], i), np.cross(x.T, x[:, 0])
        means = np.average(i), np.average(x, 1, i[1]), np.average(cube[0], weights=cube[1] ** 2, keepdims=True)
        return solved, factors, products, means, np.isin(i, [0, 2.0]), np.unravel_index(cube.argmax(), cube.shape)

    same(program, (X, CUBE, INTS))


def test_a_singular_matrix_raises_numpys_error():
    def invert(x, catches):
        try:
            return np.linalg.inv(x)
        except np.linalg.LinAlgError:
            if not catches:
                raise

    same(invert, (np.ones((2, 2)), True))
    assert isinstance(raised_by(ts.script(invert), np.ones((2, 2)), False), np.linalg.LinAlgError)


def test_the_square_of_bools():
    same(lambda b: (b**2, np.power(b, 2), b**3, b[0] ** 2), (INTS[0] > 0,))


def test_results_that_are_laid_out_like_their_input():
    def program(x):
        joined = np.concatenate([x, x], 1), np.stack([x, x], 1), np.roll(x, 1, 0), np.roll(x, 1), np.pad(x, 1)
        return *joined, x.sum(1), np.median(x, -1), x.cumsum(1), np.linalg.inv(x[0] @ x[0].T + np.eye(x.shape[1]))

    compiled = ts.script(program)
    for x in (np.asfortranarray(CUBE), CUBE.transpose(1, 0, 2)):
        assert_same(compiled(x), program(x))
        assert [result.strides for result in compiled(x)] == [result.strides for result in program(x)]


def test_a_reversed_result_is_a_view():
    x, tensor = X.copy(), torch.from_numpy(X.copy())
    views = ts.script(lambda x, t: (x[::-1, 1::2], np.flip(x), t.numpy()[1:, ::-2]))(x, tensor)
    x += 1
    tensor += 1
    assert_same(views, (x[::-1, 1::2], np.flip(x), x[1:, ::-2]))


def test_read_only_results():
    def program(x):
        diagonal, spread, refused = np.diag(x), np.broadcast_to(x, x.shape), 0
        for view in (diagonal, diagonal[1:], spread.T, diagonal.copy(), spread * 1):
            try:
                view += 1
            except ValueError:
                refused += 1
        return refused, diagonal, spread, spread[0], diagonal.astype(int), x

    same(program, (X,))
    assert [result.flags.writeable for result in ts.script(program)(X.copy())[1:]] == [False] * 3 + [True] * 2


def test_dtypes_are_numpys():
    def program(x):
        values = x.dtype, np.float32, type(x.sum()), np.result_type(x, np.int64)
        return values, [f"{value} {value!r}" for value in values], x.dtype in (np.int8, np.float32), x.astype(values[3])

    same(program, (X,))


def test_an_axis_out_of_range():
    def program(x):
        try:
            x.sum(2)
        except ValueError:
            try:
                np.concatenate([x, x], 2)
            except np.exceptions.AxisError:
                return np.swapaxes(x, 0, 2)

    assert type(raised_by(ts.script(program), X)) is np.exceptions.AxisError
