"""Random statistics, norms and convolutions, on large means, constants, outliers and holes of zeros.

Each program is the text of a file that defines `make()` and `calls()`. `accuracy.py` judges its results.
"""

import random
import textwrap

import torch
from accuracy import SLACK, WINOGRAD_SLACK, assert_accurate
from drawn_gradients import draw_order, naming_refusals

PRELUDE = """\
import math

import torch
import torch.nn.functional as F
from torch import nn

FAMILY, SLACK, WITH_GRADIENT = "numbers", {slack}, {with_gradient}


def data(seed, shape, mean, spread, flaws, layout):
    numbers = torch.Generator().manual_seed(seed)
    x = (mean + spread * torch.randn(shape, generator=numbers, dtype=torch.float64)).float()
    for flaw in flaws:
        start = [int(torch.randint(size, (), generator=numbers)) for size in shape]
        patch = (..., *[slice(first, first + size // 3 + 1) for first, size in zip(start[-2:], shape[-2:])])
        if flaw == "relu":
            x.relu_()
        elif flaw == "mask":
            x.fill_(1)[patch] = 0
        elif flaw == "hole":
            x[patch] = 0
        elif flaw == "loud patch":
            x[patch] *= 1e5
        elif flaw == "sparse":
            x *= torch.rand(shape[-2:], generator=numbers) < 0.1
        elif flaw == "constant channel":
            x[:, start[1]] = mean + 0.1
        else:
            x.view(-1)[torch.randint(x.numel(), (3,), generator=numbers)] = float(flaw)
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if layout == "transposed" else x


def filters(kind, conv):
    weight = conv.weight.data
    if kind == "ones":
        weight.fill_(1)
    elif kind == "pruned":
        weight *= torch.rand_like(weight) < 0.02
    elif kind == "causal":
        weight.flatten(max(2, weight.dim() - 2))[..., math.prod(weight.shape[2:][-2:]) // 2 :] = 0
    elif kind == "tapered":
        for dim, width in enumerate(weight.shape[2:], 2):
            weight.movedim(dim, -1).mul_(torch.exp(-3 * torch.linspace(-1, 1, width) ** 2))
    elif kind == "one channel":
        weight[:, 1:] = 0
    elif kind == "dead":
        weight[::3] = 0
    elif kind == "outlier":
        weight[1, 2].view(-1)[weight[1, 2].numel() // 2] = 1e6
    return conv


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = {layer}

    def forward(self, x):
        out = []
{body}
        return out


def make():
    torch.manual_seed(0)
    return Model().eval()


def calls():
    return [{calls}]
"""
STATISTICS = [
    *("x.sum({dims})", "x.mean({dims})", "x.nanmean({dims})", "x.cumsum({dim})", "x.norm(dim={dim})"),
    *("x.std({dims})", "x.var({dims}, correction=0, keepdim=True)", "torch.var_mean(x, {dims})[1]"),
    "(x - torch.std_mean(x, {dim}, keepdim=True)[1]) / (x.std({dim}, keepdim=True) + 1e-3)",
    *("x.logsumexp({dims})", "x.softmax({dim})", "x.log_softmax({dim})", "(x * x.abs()).sum({dims})"),
    *("F.layer_norm(x, x.shape[-1:])", "F.layer_norm(x, x.shape[1:])", "F.rms_norm(x, x.shape[-1:])"),
    *("F.group_norm(x, 2)", "F.batch_norm(x, None, None, training=True)", "F.normalize(x, dim={dim})", "self.layer(x)"),
]
OF_TABLES = ["torch.cov(x[:, :20].t())", "x[:, :20].t() @ x.abs()", "torch.cdist(x[:20], x[:9] / 2)"]
OF_IMAGES = ["F.instance_norm(x)", "F.adaptive_avg_pool2d(x, 1)", "F.avg_pool2d(x, 5)"]
SCALES = [(0, 1), (0, 1), (0, 1), (0, 1e-12), (0, 1e9), (1000, 0.01), (1.7e9, 3600), (0.1, 0), (2024.3, 0)]
"""Means and spreads."""
FLAWS = ["relu", "mask", "hole", "loud patch", "sparse", "constant channel", "1e3", "-1e6", "1e9", "inf", "nan"]
LINES = [
    ((3, 150, 141), (7, 7), 2),
    ((3, 4, 70, 66), (3, 7, 7), (1, 2, 2)),
    ((4, 200, 190), (11, 11), 4),
    ((24, 31, 28), (5, 5), 1),
    ((64, 33, 37), (1, 7), 1),
    ((96, 70, 61), (3, 3), 2),
    ((40, 2500), (3,), 1),
    ((33, 1203), (9,), 1),
]
"""Inputs, windows and strides that get tiles along one axis."""
GRADIENT_SHARE = 0.1
FILTERS = ["dense", "dense", "dense", "ones", "pruned", "causal", "one channel", "dead", "outlier", "tapered"]
CROPS = ["x", "x", "x", "x.relu()", "x[..., 2:-1]", "x.relu()[..., 1:, :-3]"]


def _statistics(draw):
    channels = draw.choice([2, 6, 16, 34])
    tables = [(draw.choice([3, 100, 1500, 4100]), channels), (draw.choice([2, 9]), draw.choice([96, 900, 5000]))]
    shape = draw.choice([*tables, (draw.choice([1, 3]), channels, draw.choice([5, 20]), draw.choice([7, 33]))])
    forms = STATISTICS + (OF_TABLES if len(shape) == 2 else OF_IMAGES)
    results = [
        form.format(dim=draw.choice([0, 1, -1]), dims=draw.choice([0, 1, -1, (0, -1), tuple(range(len(shape)))]))
        for form in draw.sample(forms, 3)
    ]
    layer = f"nn.LayerNorm({shape[1]})" if len(shape) == 2 else f"nn.GroupNorm(1, {channels})"
    return shape, layer, results, 0, SLACK


def _square_layer(draw):
    channels, made = draw.choice([32, 35, 64]), draw.choice([24, 32, 50])
    rank = draw.choice([2, 2, 2, 3])
    shape = (draw.choice([1, 2]), channels, *[3] * (rank - 2), draw.choice([14, 24, 27]), draw.choice([20, 29]))
    return shape, made, f"3, padding={draw.choice([0, 1, 1, 1, 2])}"


def _line_layer(draw):
    made, (shape, window, stride) = draw.choice([48, 70]), draw.choice(LINES)
    padding = tuple(draw.choice([0, width // 2, width // 2, width]) for width in window)
    return (draw.choice([1, 2]), *shape), made, f"{window}, {stride}, {padding}"


def _convolution(draw):
    """Large enough for Winograd's method."""
    shape, made, window = draw.choice([_square_layer, _line_layer])(draw)
    rank = len(shape) - 2
    conv = f"nn.Conv{rank}d({shape[1]}, {made}, {window}, bias={draw.random() < 0.3})"
    layer = f"filters({draw.choice(FILTERS)!r}, {conv})"
    if draw.random() < 0.3:
        layer = f"nn.Sequential({layer}, nn.BatchNorm{rank}d({made}))"
    crop = draw.choice(CROPS if rank > 1 else CROPS[:-1])
    return shape, layer, [f"self.layer({crop})"], -1, WINOGRAD_SLACK


def _rectified(draw):
    """Large enough for the product to skip the zeros."""
    channels, made = draw.choice([64, 100, 128, 200]), draw.choice([128, 150, 192])
    shape = (draw.choice([1, 3]), channels, draw.choice([1, 4, 9]), draw.choice([3, 14]))
    window = draw.choice(["1", "1", "1, 2", "3, 3, 1", "(1, 2), 2, 1"])
    layer = f"filters({draw.choice(FILTERS)!r}, nn.Conv2d({channels}, {made}, {window}, bias={draw.random() < 0.3}))"
    given = draw.choice(["x.relu()", "F.relu6(x)", "(x + x.flip(1)).relu()", "x.relu()[..., 1:]"])
    return shape, layer, [f"self.layer({given})"], draw.choice([0, -1]), SLACK


def generate(seed, with_gradients=False):
    draw = random.Random(seed)
    shape, layer, results, growing, slack = draw.choice([_statistics, _convolution] * 2 + [_rectified])(draw)
    shapes, layout = [shape] * 3, draw.choice(["dense", "dense", "transposed"])
    if draw.random() < 0.3:
        grown = list(shape)
        grown[growing] += draw.choice([1, 2, 3])
        shapes[-1] = tuple(grown)
    calls = []
    for each in shapes:
        (mean, spread), flaws = draw.choice(SCALES), draw.sample(FLAWS, draw.randrange(3))
        calls.append(f"(data({draw.randrange(99)}, {each}, {mean}, {spread}, {flaws}, {layout!r}),)")
    body = textwrap.indent("\n".join(f"out.append({result})" for result in results), " " * 8)
    with_gradient = with_gradients or draw_order(seed, GRADIENT_SHARE) > 0
    return PRELUDE.format(slack=slack, with_gradient=with_gradient, layer=layer, body=body, calls=", ".join(calls))


def eager_error(source):
    """None if a program is fit to compare; else what it raises."""
    names = {}
    try:
        exec(source, names)
        for call in names["calls"]():
            [result.dtype for result in names["make"]()(*call)]
    except Exception as error:
        return error
    return None


class Gradient(torch.nn.Module):
    """Gives the gradient of a model's results by its argument. The seeds are inputs too, and round like any."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    @torch.enable_grad()
    def forward(self, x, *seeds):
        x = x.detach().requires_grad_()
        seeded = [(result, seed) for result, seed in zip(self.model(x), seeds) if result.requires_grad]
        if not seeded:
            return []
        results = [result for result, _ in seeded]
        with naming_refusals():
            return list(torch.autograd.grad(results, x, [seed.to(result.dtype) for result, seed in seeded]))


def compare(names, compile):
    eager, compiled = names["make"](), compile(names["make"](), names["calls"]()[0])
    for call in names["calls"]():
        assert_accurate(compiled(*call), eager, *call, slack=names["SLACK"])
    for call in names["calls"]() if names["WITH_GRADIENT"] else ():
        if call[0].isfinite().all():
            numbers = torch.Generator().manual_seed(0)
            given = (*call, *(torch.randn(result.shape, generator=numbers) for result in eager(*call)))
            assert_accurate(Gradient(compiled)(*given), Gradient(eager), *given, slack=names["SLACK"])
