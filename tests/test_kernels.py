"""The tuned kernels, on the schedules of every target. LLVM splits wide vectors, so each runs on any machine."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from accuracy import WINOGRAD_SLACK, assert_accurate
from oracle import agrees, assert_close, frozen
from torch import nn

import tensorscript as ts
from tensorscript.backend.runtime import threads
from tensorscript.passes.loops.linalg_to_loops import TASK_CYCLES
from tensorscript.passes.tensor import winograd_planning


@pytest.fixture(params=["avx512", "avx2"], autouse=True)
def schedule(request, monkeypatch):
    monkeypatch.setenv("TENSORSCRIPT_CPU", request.param)


def between_layers(layer, channels, dimensions=2):
    """So that the layer's input and output have the layout that they have inside a network."""
    conv = getattr(nn, f"Conv{dimensions}d")
    return nn.Sequential(conv(3, channels, 1), layer, nn.ReLU(), conv(getattr(layer, "out_channels", channels), 5, 1))


LAYERS = {
    "3x3": lambda: between_layers(nn.Conv2d(16, 64, 3, padding=1), 16),
    "ragged": lambda: between_layers(nn.Conv2d(13, 37, (3, 2), stride=2, padding=(1, 0), dilation=(1, 2)), 13),
    "1x1": lambda: between_layers(nn.Conv2d(24, 144, 1, bias=False), 24),
    "grouped": lambda: between_layers(nn.Conv2d(32, 48, 3, padding=1, groups=4), 32),
    "depthwise": lambda: between_layers(nn.Conv2d(40, 40, 3, stride=2, padding=1, groups=40), 40),
    "depthwise_7x7": lambda: between_layers(nn.Conv2d(32, 32, 7, padding=3, groups=32), 32),
    "depthwise_in_panels": lambda: between_layers(nn.Conv2d(96, 96, 5, padding=2, groups=96), 96),
    "groups_of_four": lambda: between_layers(nn.Conv2d(64, 64, 3, stride=2, padding=1, groups=16), 64),
    "dilated_groups": lambda: between_layers(nn.Conv2d(64, 64, 3, padding=2, dilation=2, groups=8), 64),
    "wide_groups": lambda: between_layers(nn.Conv2d(66, 120, (3, 5), padding=2, dilation=(1, 2), groups=3), 66),
    "dilated_beyond_the_image": lambda: between_layers(nn.Conv2d(24, 24, 3, padding=14, dilation=14), 24),
    "aliasing_rows": lambda: between_layers(nn.Conv2d(256, 256, 1), 256),
    "multiplier": lambda: between_layers(nn.Conv2d(8, 16, 3, padding="same", groups=8), 8),
    "stem": lambda: nn.Sequential(nn.Conv2d(3, 32, 7, 2, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
    "deep": lambda: between_layers(nn.Conv2d(320, 130, 3, stride=2, padding=1), 320),
    "one_output": lambda: between_layers(nn.Conv2d(19, 1, 3, padding=1), 19),
    "three_outputs": lambda: between_layers(nn.Conv2d(32, 3, 5, stride=2, padding=1), 32),
    "pool": lambda: between_layers(nn.MaxPool2d(3, 2, ceil_mode=True), 20),
    "average": lambda: between_layers(nn.AvgPool2d(3, 1, 1, count_include_pad=False), 20),
    "adaptive": lambda: between_layers(nn.AdaptiveAvgPool2d((3, 2)), 16),
}


@pytest.mark.parametrize("name", LAYERS)
def test_image_layer_at_fixed_and_then_any_size(name):
    calls = [(torch.randn(shape),) for shape in [(2, 3, 13, 17), (3, 3, 9, 6), (2, 3, 21, 30)]]
    agrees(LAYERS[name]().eval(), *calls, compile=frozen)


def test_weights_that_are_not_frozen_are_packed_in_each_call():
    model, x = LAYERS["3x3"]().eval(), torch.randn(1, 3, 9, 9)
    compiled = agrees(model, (x,))
    model[1].weight.data.normal_()
    assert_close(compiled(x), model(x))


@pytest.mark.parametrize(
    "layer, shape",
    [
        (lambda: nn.Conv1d(17, 9, 3, 2, 1), (1, 17, 4)),
        (lambda: nn.Conv2d(6, 20, (3, 2), padding=1, dilation=(1, 2)), (1, 6, 2, 3)),
        (lambda: nn.Conv2d(8, 8, 3, groups=2), (2, 8, 3, 4)),
    ],
)
def test_few_windows_under_weights_that_are_not_frozen(layer, shape):
    agrees(layer(), (torch.randn(shape),))


def test_convolution_in_one_and_three_dimensions():
    agrees(between_layers(nn.Conv1d(9, 20, 5, padding=2), 9, 1).eval(), (torch.randn(2, 3, 33),), compile=frozen)
    agrees(between_layers(nn.Conv3d(8, 16, 3, padding=1), 8, 3).eval(), (torch.randn(1, 3, 4, 5, 6),), compile=frozen)


WINOGRAD = {
    "blocked": (lambda: between_layers(nn.Conv2d(32, 48, 3, padding=1), 32), (2, 3, 30, 33)),
    "whole": (lambda: between_layers(nn.Conv2d(64, 40, 3), 64), (1, 3, 17, 20)),
    "video": (lambda: between_layers(nn.Conv3d(32, 32, 3, padding=1), 32, 3), (1, 3, 3, 24, 27)),
    "one_frame": (lambda: between_layers(nn.Conv3d(32, 32, 3, padding=1), 32, 3), (1, 3, 1, 24, 27)),
    "beyond_the_caches": (lambda: between_layers(nn.Conv2d(32, 32, 3, padding=1), 32), (3, 3, 99, 101)),
    "stem": (lambda: nn.Conv2d(3, 64, 7, 2, 3), (2, 3, 121, 118)),
    "stem_of_a_video": (lambda: nn.Conv3d(3, 40, (3, 7, 7), (1, 2, 2), (1, 3, 3)), (1, 3, 3, 70, 81)),
    "wide": (lambda: between_layers(nn.Conv2d(32, 48, 5, padding=2), 32), (1, 3, 30, 33)),
    "along_rows": (lambda: between_layers(nn.Conv2d(64, 64, (1, 9), padding=(0, 4)), 64), (2, 3, 20, 33)),
    "strided": (lambda: between_layers(nn.Conv2d(96, 128, 3, 2, 1), 96), (1, 3, 55, 56)),
}


@pytest.mark.parametrize("name", WINOGRAD)
def test_winograd_at_fixed_and_then_any_size(name):
    make, shape = WINOGRAD[name]
    model, x = make().eval(), torch.randn(shape)
    assert "winograd_product" in str(ts.lower(frozen(model), x, stage="tensor"))
    others = [torch.randn(*shape[:-2], *size) for size in [(21, 10), (3, 5)]]
    agrees(model, (x,), *[(other,) for other in others], compile=frozen, tolerance=2e-5)


@pytest.mark.parametrize("name", ["blocked", "stem", "wide"])
def test_winograd_serves_images_whose_size_is_not_known(name):
    make, shape = WINOGRAD[name]
    compiled, x = frozen(make().eval()), torch.randn(shape)
    compiled(x[..., 1:, 1:].contiguous())
    compiled(x)
    assert "winograd_product" in str(ts.profile(compiled, x))


class Cropped(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first, self.layer = nn.Conv2d(3, 64, 1), nn.Conv2d(64, 64, width, padding=width // 2)

    def forward(self, x, margin: int):
        y = self.first(x).relu()
        return self.layer(y[..., 2:-3, 1:-2]), self.layer(y[..., margin:-1, :-margin])


@pytest.mark.parametrize("width", [3, 5])
def test_winograd_pads_a_cropped_tensor_with_zeros_and_not_with_what_was_cut_off(width):
    model, x = Cropped(width).eval(), torch.randn(1, 3, 40, 37)
    assert str(ts.lower(frozen(model), x, 3, stage="tensor")).count("winograd_product") == 2
    agrees(model, (x, 3), (x, 4), (torch.randn(1, 3, 17, 22), 5), compile=frozen, tolerance=2e-5)


def test_winograd_on_one_image_that_stands_for_a_batch():
    class Repeated(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Conv2d(64, 64, 3, padding=1)

        def forward(self, x):
            return self.layer(x[1:]).relu(), self.layer(x[:1].expand(2, -1, -1, -1)) + x

    model, x = Repeated().eval(), torch.randn(2, 64, 40, 40, requires_grad=True)
    assert str(ts.lower(frozen(model), x.detach(), stage="tensor")).count("winograd_product") == 2
    agrees(model, (x.detach(),), compile=frozen, tolerance=2e-5)
    gradients = [torch.autograd.grad(each(x)[0].square().sum(), x)[0] for each in (ts.script(model), model)]
    assert_close(*gradients, 2e-5)


def test_a_tile_that_prefetches_may_start_with_a_window_in_the_padding():
    layer = nn.Conv2d(288, 160, (2, 3), (2, 1), (3, 1), dilation=(1, 2), bias=False).eval()
    agrees(layer, (torch.randn(2, 288, 7, 3),), (torch.randn(3, 288, 7, 3),), compile=frozen)


def test_a_transposed_convolution_of_no_images_may_have_no_pixels():
    agrees(nn.ConvTranspose1d(4, 6, 3).eval(), *[(torch.randn(shape),) for shape in [(0, 4, 0), (2, 4, 5), (0, 4, 0)]])


def outside_the_windows(x, weight):
    """Each of these is harmless to outputs whose window does not hold it, or whose filter skips it."""
    for irregular in (1e3, -1e6, 3e38, math.inf, math.nan):
        spoilt = x.clone()
        spoilt.view(-1)[torch.randint(x.numel(), (12,))] = irregular
        yield spoilt, weight
    yield x * torch.where(torch.rand(x.shape[2:]) < 0.15, 1e4, 1), weight
    causal = weight.clone()
    causal[..., 2, :] = causal[..., 1, 1:] = 0
    for corner in range(4, 8):
        loud = x.clone()
        loud[..., corner:, corner:] *= 3e3
        yield loud, causal


def with_zeros(x, weight):
    holes = x.clone()
    holes[..., 3:11, 2:9] = holes[..., -3:, -3:] = 0
    yield holes, weight
    yield (holes != 0).float(), torch.ones_like(weight)
    yield x * (torch.rand(x.shape[2:]) < 0.1) * 1e-30, weight
    one_channel = weight * (torch.arange(weight.shape[1]) == 3).view(-1, *[1] * (x.dim() - 2))
    yield torch.cat([x[:, :3], holes[:, 3:4], x[:, 4:]], 1), one_channel
    one_tap = F.one_hot(torch.randint(weight[0].numel(), weight.shape[:1]), weight[0].numel()).view_as(weight)
    yield (x.abs() + 1) * (torch.rand_like(x) < 0.97), weight * one_tap


def with_irregular_weights(x, weight):
    for irregular in (1e6, math.nan):
        spoilt = weight.clone()
        spoilt[5, 2].view(-1)[4] = irregular
        yield x.relu(), spoilt


UNFROZEN_WINOGRAD = {
    "padded": (lambda: nn.Conv2d(32, 21, 3, padding=(1, 3), bias=False), (2, 32, 30, 33)),
    "unpadded": (lambda: nn.Conv2d(48, 48, 3, bias=False), (1, 48, 34, 37)),
    "video": (lambda: nn.Conv3d(32, 32, 3, padding=1, bias=False), (1, 32, 3, 24, 27)),
    "line": (lambda: nn.Conv2d(24, 48, 5, padding=(2, 5), bias=False), (1, 24, 34, 37)),
    "line_in_parts": (lambda: nn.Conv2d(8, 48, 7, 2, 3, bias=False), (1, 8, 94, 87)),
    "line_of_few_channels": (lambda: nn.Conv2d(4, 48, 7, padding=3, bias=False), (1, 4, 64, 67)),
}


@pytest.mark.parametrize(("name", "side"), [*((name, 4) for name in UNFROZEN_WINOGRAD), ("padded", 2), ("padded", 3)])
def test_winograd_keeps_zeros_and_keeps_outliers_in_their_windows(name, side, monkeypatch):
    monkeypatch.setenv("TENSORSCRIPT_CHECKED", "1")
    monkeypatch.setenv("TENSORSCRIPT_CACHE_DIR", "")
    monkeypatch.setattr(winograd_planning, "SQUARE_OUTPUTS", (side,))
    monkeypatch.setattr(winograd_planning, "TRANSFORM_COST", 0)
    make, shape = UNFROZEN_WINOGRAD[name]
    layer, x = make().requires_grad_(False), torch.randn(shape)
    compiled, weight = ts.script(layer), layer.weight.clone()
    assert "winograd_product" in str(ts.lower(compiled, x, stage="tensor"))
    for given in (x, x[..., 1:, 2:].contiguous()):
        for cases in (outside_the_windows, with_zeros, with_irregular_weights):
            for case, layer.weight.data in cases(given, weight):
                assert_accurate(compiled(case), layer, case, slack=WINOGRAD_SLACK)


def test_a_filter_of_one_channel_is_not_rounded_by_the_neighbours_of_a_small_input():
    layer, x = nn.Conv1d(33, 48, 9, bias=False).eval(), torch.randn(2, 33, 1203)
    layer.weight.data *= torch.arange(33).view(-1, 1) == 3
    x[:, 3] = 0
    x[:, 3, ::10], x[:, 3, ::20] = 1e-3, 1
    assert "winograd_product" in str(ts.lower(frozen(layer), x, stage="tensor"))
    assert_accurate(frozen(layer)(x), layer, x)


def test_a_window_that_lies_wholly_in_the_padding_gives_zero():
    layer, x = nn.Conv2d(64, 48, (1, 7), padding=(0, 7), bias=False).eval(), 1000 + torch.randn(2, 64, 33, 37) / 100
    assert "winograd_product" in str(ts.lower(frozen(layer), x, stage="tensor"))
    assert not frozen(layer)(x)[..., [0, -1]].any()


@pytest.mark.parametrize("width", [3, 5])
def test_not_even_rounding_reaches_a_causal_filter_from_the_pixels_that_it_masks(width):
    layer, x = nn.Conv2d(32, 32, width, padding=width // 2).eval(), torch.randn(1, 32, 32, 32)
    layer.weight.data.flatten(2)[..., width**2 // 2 :] = 0
    compiled, other = frozen(layer), x.clone()
    other.flatten(2)[..., 461:] = torch.randn(1, 32, 563)
    assert "winograd_product" in str(ts.lower(compiled, x, stage="tensor"))
    assert compiled(other).flatten(2)[..., :462].equal(compiled(x).flatten(2)[..., :462])


def test_winograd_keeps_the_outlier_of_a_weight_from_outputs_that_it_does_not_enter():
    layer, x = nn.Conv2d(32, 32, 3, padding=1).eval(), torch.randn(1, 32, 32, 32).relu()
    layer.weight.data[5, 7, 1, 1] = 1e4
    untouched = x[0, 7] == 0
    assert_close(frozen(layer)(x)[0, 5][untouched], layer(x)[0, 5][untouched], 1e-5)


def test_a_nan_leaves_later_calls_to_winograd():
    make, shape = WINOGRAD["blocked"]
    model, x = make().eval(), torch.randn(shape)
    compiled = frozen(model)
    before = compiled(x)
    assert compiled(torch.full(shape, math.nan)).isnan().all()
    assert compiled(x).equal(before) and "winograd_product" in str(ts.lower(compiled, x, stage="tensor"))


class Attention(nn.Module):
    def forward(self, x):
        mask = x[:, :1, :, :1] * x[:, :1, None, :, 1] > -0.1
        return F.scaled_dot_product_attention(x, x.flip(2), x * 2, mask) + F.scaled_dot_product_attention(
            x, x, x, is_causal=True
        )


def bottleneck(**options):
    return between_layers(nn.Conv2d(96, 96, groups=96, **options), 96)


BLOCKED = {
    "overlapping": (lambda: bottleneck(kernel_size=3, padding=1), (3, 83, 70)),
    "strided": (lambda: bottleneck(kernel_size=5, stride=2, padding=(3, 0), dilation=(2, 1)), (3, 131, 75)),
    "pooled": (lambda: nn.Sequential(nn.Conv2d(3, 64, 3, padding=1), nn.MaxPool2d(3, 2, 1)), (3, 127, 101)),
    "mlp": (lambda: nn.Sequential(nn.Linear(20, 700), nn.GELU(), nn.Linear(700, 9)), (1013, 20)),
    "attention": (Attention, (3, 401, 8)),
}


@pytest.mark.parametrize("name", BLOCKED)
def test_a_chain_in_blocks_at_a_fixed_and_then_any_batch_size(name):
    make, shape = BLOCKED[name]
    calls = [(torch.randn(batch, *shape),) for batch in (1, 2, 3)]
    compiled = agrees(make().eval(), *calls, compile=frozen)
    assert "aten.launch_blocks" in str(ts.lower(compiled, *calls[0], stage="tensor"))


def test_attention_in_blocks_at_any_length(monkeypatch):
    monkeypatch.setenv("TENSORSCRIPT_CHECKED", "1")
    agrees(Attention(), *[(torch.randn(2, 3, length, 8),) for length in (5, 47, 48, 49, 97, 1, 0, 301)])


@pytest.mark.parametrize("length", [4096, 1 << 17])
def test_long_attention_never_holds_all_its_scores(length):
    x = torch.empty(1, 8, length, 64)
    text = str(ts.lower(ts.script(lambda x: F.scaled_dot_product_attention(x, x, x)), x, stage="tensor"))
    assert "aten.launch_blocks" in text and f"x{length}x{length}x" not in text


def test_attention_between_two_lengths(monkeypatch):
    def attend(query, memory, bias):
        return (query @ memory.mT + bias).softmax(-1) @ memory

    monkeypatch.setenv("TENSORSCRIPT_CHECKED", "1")
    lengths = [(5, 7), (50, 3), (2, 130), (145, 67), (0, 4), (4, 0)]
    agrees(attend, *[(torch.randn(6, m, 8), torch.randn(6, n, 8), torch.randn(m, n)) for m, n in lengths])


def test_a_chain_whose_reader_pads_the_batch(monkeypatch):
    def total(x, weight):
        return F.pad((x @ weight).relu(), (0, 0, 0, 0, 0, 2)).sum(-1)

    monkeypatch.setenv("TENSORSCRIPT_CHECKED", "1")
    agrees(total, *[(torch.randn(batch, 300, 8), torch.randn(8, 1024)) for batch in (8, 2)])


@pytest.mark.parametrize("groups", [1, 32])
def test_an_infinite_weight_on_the_padding_gives_one_of_the_results_of_eager(groups):
    """Eager's oneDNN kernels skip the padding. Its own kernels, which float64 takes, multiply it."""
    layer, x = nn.Conv2d(32, 32, 3, padding=1, groups=groups).eval(), torch.randn(2, 32, 30, 33)
    layer.weight.data[0, 0, 0, 0] = math.inf
    got, multiplied = frozen(layer)(x), copy.deepcopy(layer).double()(x.double()).float()
    layer.weight.data[0, 0, 0, 0] = 0
    assert_close(got, multiplied.where(~multiplied.isnan() | got.isnan(), layer(x)))


@pytest.mark.parametrize("zero", [0.0, -0.0, -1e-60])
def test_zeros_that_are_not_the_padding_of_a_convolution_are_multiplied(zero):
    def weighted(x, weight, given: float):
        sums = [(F.pad(x, (0, 0, 1, 1), value=value) * weight).sum((1, 2)) for value in (zero, given)]
        return sums, F.conv1d(F.pad(x, (1, 1), value=zero), weight[None, 1:-1, :3])

    weight = torch.randn(7, 64)
    weight[:2, 0] = math.nan
    agrees(weighted, (torch.randn(512, 5, 64), weight, zero))


def test_padding_is_not_multiplied_into_nan():
    model = LAYERS["3x3"]().eval()
    x = torch.randn(1, 3, 8, 8)
    x[0, 0, 7, 7] = math.nan
    agrees(model, (x,), compile=frozen)


@pytest.mark.parametrize("compile", [ts.script, frozen])
def test_linear_layers_of_any_number_of_rows(compile):
    model = nn.Sequential(nn.Linear(50, 130), nn.Tanh(), nn.Linear(130, 3)).eval()
    agrees(model, *[(torch.randn(rows, 50),) for rows in (1, 37, 200, *range(18))], compile=compile)


@pytest.mark.parametrize("compile", [ts.script, frozen])
def test_a_large_weight_under_no_rows(compile):
    agrees(nn.Linear(1024, 1024).eval(), (torch.randn(0, 1024),), compile=compile)


def test_a_task_is_estimated_alike_for_a_fixed_and_for_any_number_of_rows():
    compiled, estimates = frozen(nn.Linear(512, 512).eval()), []
    for rows in (600, 601):
        compiled(x := torch.randn(rows, 512))
        loops = ts.lower(compiled, x, stage="loops")
        tasks = [op for op in loops.walk() if TASK_CYCLES in op.attributes]
        estimates += [max(op.attributes[TASK_CYCLES].value.data for op in tasks)]
    assert 0.5 < estimates[0] / estimates[1] < 2


def test_one_row_of_any_number_through_a_small_layer_is_not_worth_threads():
    compiled, x = ts.freeze(ts.script(nn.Linear(64, 256).eval(), dynamic_sizes={"input": [0]})), torch.randn(1, 64)
    kernels = [op for op in ts.lower(compiled, x, stage="loops").walk() if TASK_CYCLES in op.attributes]
    (product,) = (op for op in kernels if any(inner.name == "math.fma" for inner in op.walk()))
    width = max(op.result.type.get_shape()[0] for op in product.walk() if op.name == "math.fma")
    assert 256 // width * product.attributes[TASK_CYCLES].value.data < threads.WORTH_THREADS


def test_a_deep_product_reads_a_flattened_image_without_dividing():
    model = nn.Sequential(nn.Conv2d(8, 64, 1), nn.Flatten(), nn.Linear(64 * 49, 130)).eval()
    compiled = agrees(model, *[(torch.randn(rows, 8, 7, 7),) for rows in (20, 31)], compile=frozen)
    loops = ts.lower(compiled, torch.randn(20, 8, 7, 7), stage="loops")
    sums = [op.parent for op in loops.walk() if op.name == "math.fma"]
    assert sums and not any("udiv" in str(op) for body in set(sums) for op in body.ops)


def test_small_tensors_of_any_number_of_rows_share_memory_safely(monkeypatch):
    def run(x, weight, picks):
        kept = (x @ weight).tanh()
        for _ in range(x.size(0)):
            x = ((x @ weight).softmax(1) + kept) @ weight.t()
        return (x @ weight)[picks] + kept.sum()

    monkeypatch.setenv("TENSORSCRIPT_CHECKED", "1")
    weight = torch.randn(9, 24) / 4
    calls = [(2, 0), (3, 1), (5, 7), (11, 2)]
    agrees(run, *[(torch.randn(rows, 9), weight, torch.tensor([pick])) for rows, pick in calls])


def test_an_arena_leaves_the_stack_when_it_outgrows_it(monkeypatch):
    monkeypatch.setenv("TENSORSCRIPT_CHECKED", "1")
    model = nn.Sequential(nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 2)).eval()
    counts = [2**power + offset for power in range(1, 15) for offset in (-1, 0)]
    agrees(model, *[(torch.randn(rows, 8),) for rows in counts], compile=frozen)


def test_products_of_views_and_other_dtypes():
    def products(a, b):
        return a @ b, b.transpose(-1, -2) @ a.transpose(-1, -2), a[0] @ b[0, :, 0], a[:, ::2] @ b[..., 1:]

    a, b = torch.randn(2, 19, 33), torch.randn(2, 33, 70)
    agrees(products, (a, b), (a.double(), b.double()), ((a * 9).long(), (b * 9).long()))


def test_rows_and_columns_are_reduced():
    def reductions(x):
        return x.softmax(-1), x.log_softmax(0), F.layer_norm(x, x.shape[-1:]), x.sum(), x.amax(0), x.argmin(1)

    agrees(reductions, *[(torch.randn(shape),) for shape in [(5, 17), (70, 300), (3, 2)]])


@pytest.mark.parametrize("rows", [2003, 2048])
def test_a_product_in_parts_adds_nothing_beyond_its_last_term(rows):
    def products(x, y, row):
        padded = F.pad(x[3:], (0, 0, 3, 0), value=2.0).t() @ F.pad(y[3:], (0, 0, 3, 0), value=3.0)
        scaled = (F.pad(x[3:], (0, 0, 3, 0), value=2.0) * F.pad(x[:-3], (0, 0, 0, 3), value=3.0)).sum(0)
        return padded, scaled, x.t() @ row.expand_as(y).flip(0), (x * row[:32]).sum(0), (x * row[5]).sum(0)

    x, y, row = torch.rand(rows, 32) + 0.1, torch.rand(rows, 48), torch.rand(48)
    row[5] = math.inf
    agrees(products, (x, y, row), (x[:1901], y[:1901], row))


def test_a_window_in_parts_keeps_nan_to_itself():
    class Flipped(nn.Conv2d):
        def forward(self, x):
            return self._conv_forward(x.flip([0, -1]), self.weight, self.bias)

    agrees(Flipped(96, 112, (5, 3), 2, (7, 5)).eval(), (torch.full((1, 96, 1, 1), math.nan),), compile=frozen)


def test_long_rows_and_whole_tensors_are_reduced():
    def statistics(x):
        return x.sum(), x.amax(), (x * x).mean((1, 2)), x.var(2), x.argmax(2), x[0].flatten().min()

    agrees(statistics, (torch.randn(2, 131, 1003),))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.uint8, torch.bool])
def test_loads_against_the_grain(dtype):
    def rearrange(x):
        return x.transpose(1, 2).contiguous(), x.flip(2), x[..., ::2].clone(), F.pad(x.mT, (3, 2)).contiguous()

    agrees(
        rearrange, *[((torch.rand(shape) * 3).floor().to(dtype),) for shape in [(2, 19, 63), (2, 35, 63), (3, 5, 63)]]
    )


@pytest.mark.parametrize("rows", [9, 70])
def test_a_deep_linear_layer_that_is_not_frozen(rows):
    agrees(nn.Linear(2100, 133), (torch.randn(rows, 2100),))


def test_a_transformer_that_is_not_frozen_packs_its_tokens(monkeypatch):
    monkeypatch.setenv("TENSORSCRIPT_CHECKED", "1")
    layer = nn.TransformerEncoderLayer(72, 2, 200, batch_first=True).eval()
    agrees(layer, *[(torch.randn(batch, length, 72),) for batch, length in [(2, 53), (1, 67), (1, 3)]])


def test_tiny_weights_of_attention_count_for_huge_values():
    def weigh(scores, values, projection):
        attended = F.scaled_dot_product_attention(scores[:, :1] * 0, values[:, :1] * 0, values, scores)
        return scores.softmax(-1) @ values @ projection, attended

    scores, values = torch.linspace(-85, 0, 48).repeat(9, 1), torch.randn(48, 20)
    values[2] *= 1e36
    agrees(weigh, (scores, values, torch.randn(20, 8)))


def test_polynomials_are_within_a_few_units_in_the_last_place():
    def functions(x):
        return x.exp(), x.tanh(), x.log(), x.log1p(), x.erf(), x.erfc(), x.abs().lgamma(), x.sigmoid(), x.exp() + 1

    magnitudes = torch.cat(
        [torch.logspace(-44, 38, 4000), torch.linspace(0, 110, 4000), torch.tensor([math.inf, math.nan])]
    )
    x = torch.cat([magnitudes, -magnitudes])
    for got, want in zip(ts.script(functions)(x), functions(x.double())):
        torch.testing.assert_close(got, want.float(), rtol=5e-7, atol=2e-38, equal_nan=True)


def test_a_quotient_by_one_plus_a_power_has_the_limits_of_its_parts():
    def functions(x, large):
        return F.silu(x), large / (1 + x.exp()), x.sigmoid().sigmoid()

    x = torch.tensor([-math.inf, -1e30, -88.5, -80, 0, 0.3, 17, 80, 88.7, 88.8, 3e38, math.inf, math.nan]).repeat(5)
    large = torch.full_like(x, 3.3e38)
    for got, want in zip(ts.script(functions)(x, large), functions(x, large)):
        torch.testing.assert_close(got, want, rtol=5e-7, atol=0, equal_nan=True)


def test_gelu_is_as_accurate_as_eager_and_exact_far_out():
    compiled, x = ts.script(lambda x: F.gelu(x)), torch.linspace(-7, 7, 200_000)
    errors = ((compiled(x) - F.gelu(x.double())) / x).abs()
    assert errors.max() < 2.6e-7 and errors[x < -2].max() < 6e-8
    far = torch.tensor([0, 6, 1e30, -6, -1e30, math.nan])
    torch.testing.assert_close(compiled(far), far.relu(), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_series_are_within_a_few_units_in_the_last_place(dtype):
    def functions(x, y):
        unary = x.exp(), x.exp2(), x.expm1(), x.tanh(), x.log(), x.log2(), x.sin(), x.cos(), x.atan()
        rare = x.log10(), x.log1p(), x.tan(), x.asin(), x.acos(), x.asinh(), x.acosh(), x.atanh(), x.hypot(y)
        # Eager's own overflow a little early.
        moderate = x.clamp(-709, 709)
        return *unary, *rare, moderate.sinh(), moderate.cosh(), torch.atan2(x, y), x**y, y**x

    info = torch.finfo(dtype)
    exponents = torch.linspace(math.log2(info.tiny * info.eps), math.log2(info.max), 4000, dtype=torch.float64)
    special = torch.tensor([0, 1, math.inf, math.nan] * 4)
    turns = torch.arange(2000, dtype=torch.float64) * (math.pi / 2)
    magnitudes = torch.cat([exponents.exp2(), torch.rand(4000) * 3, torch.rand(4000) * 1100, turns, special]).to(dtype)
    x = torch.cat([magnitudes, -magnitudes])
    compiled = ts.script(functions)
    for y in (torch.randn_like(x) * 3, x[torch.randperm(len(x))], x * 0):
        for got, want in zip(compiled(x, y), functions(x.double(), y.double())):
            torch.testing.assert_close(got, want.to(dtype), rtol=4 * info.eps, atol=info.tiny, equal_nan=True)
    whole = torch.arange(-100, 100, dtype=dtype)
    assert torch.equal(ts.script(lambda n: n.exp2().log2())(whole), whole)
    decades = range(math.ceil(math.log10(info.tiny)), int(math.log10(info.max)) + 1)
    powers = torch.tensor([float(f"1e{n}") for n in decades], dtype=dtype)
    assert ts.script(lambda x: x.log10())(powers).tolist() == list(decades)


def test_one_thread_gives_what_two_do():
    model, x, before = frozen(LAYERS["3x3"]().eval()), torch.randn(2, 3, 40, 40), ts.get_num_threads()
    try:
        results = [ts.set_num_threads(count) or model(x) for count in (1, 2, 5)]
    finally:
        ts.set_num_threads(before)
    assert results[0].equal(results[1]) and results[0].equal(results[2])
