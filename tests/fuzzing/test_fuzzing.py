"""A short run of the fuzzer, and the faults that it has found."""

import itertools
import math
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import drawn_gradients
import hard_numbers
import pytest
import sessions
import torch
import torch.nn.functional as F
from fuzz import CONFIGURATIONS
from oracle import agrees, raised_by
from programs import PRELUDE, OnlyDefined, eager_error, generate
from shrinking import shrink

import tensorscript as ts


def fuzz(folder, *arguments):
    command = [sys.executable, Path(__file__).with_name("fuzz.py"), *map(str, arguments), "--failures", folder]
    return subprocess.run(command, capture_output=True, text=True, timeout=900)


def test_a_program_for_each_configuration(tmp_path):
    done = fuzz(tmp_path, 0, len(CONFIGURATIONS))
    assert done.returncode == 0 and f"{{'passed': {len(CONFIGURATIONS)}}}" in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize("family", ["numbers", "sessions"])
def test_a_few_programs_of_another_family(tmp_path, family):
    done = fuzz(tmp_path, 0, 8, "--family", family)
    assert done.returncode == 0 and "{'passed': 8}" in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize(
    "family, slip, message",
    [
        (hard_numbers, "out[0] = out[0] * (1 + 1e-3 * torch.jit.is_scripting())", "is inaccurate"),
        (
            sessions,
            "out.append(self.gain.detach() * 1 if torch.jit.is_scripting() else self.gain * 1)",
            "requires_grad",
        ),
    ],
)
def test_another_family_finds_a_planted_difference(tmp_path, family, slip, message):
    source = family.generate(0).replace("        return out\n", f"        {slip}\n        return out\n")
    source = source.replace("'r = ", "'with torch.enable_grad(): r = ")
    (tmp_path / "planted.py").write_text(source)
    done = fuzz(tmp_path, 0, 1, "--file", tmp_path / "planted.py", "--shrink", 0)
    assert done.returncode == 1 and message in done.stdout


def test_a_crash_is_reported_with_its_signal(tmp_path):
    (tmp_path / "dies.py").write_text(sessions.generate(0) + "import signal\nsignal.raise_signal(signal.SIGTERM)\n")
    done = fuzz(tmp_path, 0, 1, "--file", tmp_path / "dies.py", "--shrink", 0)
    assert done.returncode == 1 and "crash: SIGTERM killed the process" in done.stdout, done.stdout + done.stderr


def with_slip(source):
    return source.replace("n: int):\n", "n: int):\n        self.first.uses += 2 * (3 * torch.jit.is_scripting())\n")


def test_a_planted_difference_is_found(tmp_path):
    (tmp_path / "planted.py").write_text(with_slip(generate(0)))
    done = fuzz(tmp_path, 0, 1, "--file", tmp_path / "planted.py", "--shrink", 0)
    assert done.returncode == 1 and "wrong: state[4] is" in done.stdout and (tmp_path / "seed_0.py").exists()


@pytest.mark.parametrize(
    "result, order, message",
    [
        ("2 * w - w.detach() if ts.is_scripting() else w * 1", 1, "of order 1: Tensor-likes are not close"),
        ("w.detach() + 0 * self.second.weight if ts.is_scripting() else w + 0 * self.second.weight", 1, "is None"),
        ("w + ts.is_scripting() * (w - w.detach()) ** 2", 2, "of order 2"),
    ],
)
def test_a_planted_gradient_is_found(tmp_path, result, order, message):
    body = f"        w = self.first.weight\n        out.append({result})"
    calls = "(data(2, (2, C)), data(2, (C,)), data(2, (C,)), 1)"
    parts = {"channels": 3, "with_grad": True, "second": "Part(None)", "maybe": None, "layers": ""}
    source = PRELUDE.format(order=order, body=body, calls=calls, **parts)
    (tmp_path / "planted.py").write_text("import tensorscript as ts\n" + source)
    done = fuzz(tmp_path, 0, 1, "--file", tmp_path / "planted.py", "--shrink", 0)
    assert done.returncode == 1 and message in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize("x, is_met", [(0.0, False), (1e-9, True), (6 - 1e-7, True), (0.1, False), (math.nan, True)])
def test_a_slope_within_rounding_of_a_kink_is_not_compared(x, is_met):
    with drawn_gradients.Kinks() as kinks:
        torch.nn.ReLU6()(torch.tensor([x, 1], dtype=torch.float64, requires_grad=True))
    assert kinks.is_met == is_met


def test_shrinking_leaves_what_matters():
    small = shrink(with_slip(generate(0)), lambda text: "is_scripting" in text and eager_error(text) is None)
    body = small.split("n: int):\n")[1].split("\n\n")[0].splitlines()
    assert len(body) == 3 and body[0].strip() == "self.first.uses += torch.jit.is_scripting()"


@pytest.mark.parametrize(
    "line, is_defined",
    [
        ("a = torch.arange(6.0).view(2, 3); a[:, :2] += a[:, 2:]", True),
        ("a = torch.arange(6.0).view(3, 2)[:2]; a += a[:, -1].expand(2, 2)", False),
        ("a = torch.arange(8.0)[:1].expand(2, 5).median(-1).values", False),
    ],
)
def test_a_program_is_unfit_if_eager_leaves_its_result_open(line, is_defined):
    with OnlyDefined(), nullcontext() if is_defined else pytest.raises(ValueError):
        exec(line, {"torch": torch})


def test_a_reduction_over_a_mask_of_more_than_64_lanes(monkeypatch):
    monkeypatch.setenv("TENSORSCRIPT_CPU", "avx512")
    agrees(lambda x: (x.isnan().all(), (x > 0).all(), (x > 0).any()), (torch.ones(700, 7, dtype=torch.int16),))


@pytest.mark.parametrize("shape", [(0, 1), (1, 0), (1, 1)])
def test_an_index_that_selects_no_elements_may_be_out_of_range(shape):
    agrees(lambda x, index: x[:, index], (torch.ones(shape), torch.tensor([0, 1])))


def ramp(*shape):
    return torch.arange(math.prod(shape), dtype=torch.float32).reshape(shape)


def agrees_on_shapes(program, *calls):
    """With static sizes, and then with dynamic ones. An argument's size of 0 or 1 would be static, so these are views."""

    def on_views(rows, shapes):
        return program(*[rows[i, : math.prod(shapes[i])].view(shapes[i]) for i in range(len(shapes))])

    for shapes in calls:
        agrees(program, tuple(ramp(*shape) for shape in shapes))
    widening = [[(size,) * len(shape) for shape in calls[0]] for size in (4, 6)]
    agrees(on_views, *[(ramp(2, 216), tuple(shapes)) for shapes in (*widening, *calls)])


def test_nothing_is_read_of_an_empty_tensor_ahead_of_a_loop(monkeypatch):
    monkeypatch.setenv("TENSORSCRIPT_CHECKED", "1")
    agrees(lambda x: x.unique().nansum(-1), (ramp(0, 4),))


def stores_to_reshaped(x):
    x.t().reshape(-1, 2).add_(1)


def stores_to_contiguous(x):
    y = x + 1
    y.t().contiguous().add_(1)
    return y


def stores_under_reshaped(x):
    y = x[:, :2].flatten()
    x.add_(1)
    return y + 1


def stores_through_two_reshapes(x):
    x.t().flatten().view(2, -1).t().flatten().add_(1)


@pytest.mark.parametrize(
    "program", [stores_to_reshaped, stores_to_contiguous, stores_under_reshaped, stores_through_two_reshapes]
)
def test_dynamic_sizes_decide_between_a_view_and_a_copy(program):
    agrees_on_shapes(program, [(1, 4)], [(4, 1)], [(2, 3)], [(3, 2)])


def test_a_copy_that_is_only_read_serves_all_sizes():
    compiled = agrees(lambda x: x.t().flatten() + 1, (ramp(4, 6),), (ramp(6, 4),))
    assert "rt.assume" not in str(ts.lower(compiled, ramp(6, 4), stage="aten"))


def assigns(x, value):
    x[::2] = value
    x[torch.tensor([0, -1])] = value


def adds_to_expanded(x, y):
    return x[None].expand(len(y), -1).add_(1)


def normalizes(x):
    return F.batch_norm(x, torch.ones(3), torch.ones(3))


@pytest.mark.parametrize(
    ("program", "calls"),
    [
        (lambda x: x.t().view(-1, 3), [[(3, 2)], [(2, 3)], [(6, 1)], [(0, 2)]]),
        (lambda x: x[:, :2].view(2, -1), [[(3, 2)], [(3, 3)], [(2, 3)]]),
        (assigns, [[(3,), (1, 2)], [(3,), (2, 2)], [(3,), (1, 1)]]),
        (adds_to_expanded, [[(3,), (1,)], [(3,), (2,)]]),
        (lambda x, y: x.scatter(0, y.long(), 1), [[(3,), (0, 2)], [(3,), (1, 2)]]),
        (lambda x, y: x.gather(0, y.long()), [[(3,), (0, 2)], [(3,), (1, 2)]]),
        (lambda x, y: x.gather(0, y.long()), [[(3, 1), (0, 2)], [(3, 1), (1, 2)]]),
        (lambda x, y: x.index_add(0, torch.tensor([0]), y), [[(0, 2), (1, 2)], [(0, 2), (1, 3)]]),
        (lambda x, y: torch.cat([x, y], 1), [[(0,), (2, 2)], [(1,), (2, 2)]]),
        (lambda x, y: torch.cat([x if i else y for i in range(len(y))], 1), [[(0,), (2, 2)], [(1,), (2, 2)]]),
        (lambda x, y: torch.cat([x if i else y for i in range(len(x))]), [[(2,), ()]]),
        (lambda x, y: x.index_add(0, torch.tensor([0]), y), [[(2,), ()]]),
        (lambda x, y: x.index_select(0, y.long()), [[(), (2,)], [(), (1,)]]),
        (lambda x, y: torch.stack([x, y], 1), [[(2,), ()]]),
        (lambda x, y: torch.einsum("i,i", 1 / x, y - 0.5), [[(1,), (3,)], [(3,), (1,)], [(3,), (3,)]]),
        (lambda x, y: torch.tensordot(1 / x, y - 0.5, 1), [[(1,), (3,)]]),
        (lambda x: x.roll(1, 1), [[(0,)], [(2,)]]),
        (normalizes, [[(2, 0)], [(0, 2)], [(2, 2)], [(2, 3)]]),
        (lambda x, y: F.conv1d(x, y), [[(2, 0, 3), (3, 0, 2)], [(2, 1, 3), (3, 1, 2)]]),
        (lambda x: F.pixel_unshuffle(x, 2), [[(0, 2, 2)], [(1, 2, 0)]]),
        (lambda x: F.pad(x, (1, 1), "reflect"), [[(1, 0, 2)], [(0, 1, 2)]]),
        (lambda x: F.unfold(x, 2), [[(3, 3)], [(3, 0)]]),
        (lambda x: F.avg_pool2d(x, 2), [[(3, 3)]]),
        (lambda x: F.adaptive_avg_pool2d(x, (2, 2)), [[(3, 3)]]),
        (lambda x: F.interpolate(x, scale_factor=2.0), [[(3,)]]),
    ],
)
def test_sizes_of_0_and_1_and_wrong_ranks(program, calls):
    agrees_on_shapes(program, *calls)


def leaves_a_product_unused(x, flag):
    if flag:
        _ = x.size(0), x.size(1)
        return x + 1
    _ = x.size(0) * x.size(1) * 2
    return x.size(1) - 1


def test_a_traced_branch_needs_only_its_own_steps():
    def traced(program):
        return ts.trace(program, (ramp(2, 3), True), check_trace=False)

    agrees(leaves_a_product_unused, (ramp(2, 3), True), (ramp(2, 3), False), compile=traced)


def strides_of_results(x):
    part = x[..., ::2]
    results = [torch.cat([part, part], 2), torch.stack([x[:, :, 0]] * 2, -1), F.avg_pool2d(part, 2), x.roll(1, 2)]
    return [result.stride() for result in [*results, torch.stack([x, x]), x[torch.tensor([0, 1])], x.nonzero()]]


def test_results_have_the_layout_that_decides_between_a_view_and_a_copy():
    agrees(strides_of_results, (ramp(2, 3, 4, 8).contiguous(memory_format=torch.channels_last),))


@pytest.mark.parametrize("dim", [0, 1, 2])
def test_which_error_index_select_raises(dim):
    shapes = [(2, 3, 2), (3, 2, 4), (0, 3, 2), (2, 0, 2), (2, 3, 0)]
    agrees(lambda x, index: x.index_select(dim, index), *[(torch.ones(shape), torch.tensor([5])) for shape in shapes])


def assigns_at(x, index):
    x[index] = 1.0


@pytest.mark.parametrize(
    "store",
    [
        assigns_at,
        lambda x, index: x.index_put_((index,), torch.tensor(1.0), accumulate=True),
        lambda x, index: x.index_fill_(0, index, 1.0),
        lambda x, index: x.index_add_(0, index, torch.ones_like(x)),
        lambda x, index: x.index_copy_(0, index, torch.ones_like(x)),
        lambda x, index: x.scatter_(0, index[:, None], 1.0),
        lambda x, index: x.scatter_add_(0, index[:, None], torch.ones_like(x)),
    ],
)
def test_a_store_with_an_index_out_of_range_writes_nothing(store):
    compiled = ts.script(store)
    for rows in (4, 50_000):
        x, index = torch.zeros(rows, 3), torch.arange(1, rows + 1)
        error = raised_by(store, x.clone(), index)
        assert error and type(raised_by(compiled, x, index)) is type(error) and not x.any()


def test_an_empty_view_past_the_end_of_a_tensor_is_never_read(monkeypatch):
    def update(x, start):
        x[2:1].view(-1)[..., 2:1] -= 2
        x[start:].view(-1)[:1] -= 2

    monkeypatch.setenv("TENSORSCRIPT_CHECKED", "1")
    agrees(update, *[(torch.ones(1, 16), start) for start in (1, 0, 2)])


@pytest.mark.parametrize(
    "program",
    [
        lambda a, b: a & b,
        lambda a, b: a.bitwise_left_shift_(b),
        lambda a, b: a.remainder_(b),
        lambda a, b: a.pow_(b),
        lambda a, b: a.hypot_(b),
        lambda a, b: a.lcm_(b),
        lambda a, b: a.addcmul_(b, b),
        lambda a, b: a.lerp(b, 0.5),
        lambda a, b: a @ b,
        lambda a, b: F.mse_loss(a, b),
        lambda a, b: F.l1_loss(a, b),
        lambda a, b: F.smooth_l1_loss(a, b),
        lambda a, b: F.huber_loss(a, b),
        lambda a, b: F.kl_div(a, b, reduction="sum"),
    ],
)
@pytest.mark.filterwarnings("ignore:Using a target size")
def test_a_missing_dtype_is_reported_after_shapes_and_casts(program):
    dtypes = [(torch.bool, torch.bool), (torch.int64, torch.int64), (torch.int64, torch.float32)]
    for (first, second), size in itertools.product(dtypes, (1, 2, 3)):
        if error := raised_by(program, torch.ones(size, dtype=first), torch.ones(3, dtype=second)):
            ours = raised_by(ts.script(program), torch.ones(size, dtype=first), torch.ones(3, dtype=second))
            assert type(ours) is type(error), (first, second, size)
