"""The layers of torch.nn and torch.nn.functional, each at two sizes so that sizes become dynamic."""

import pytest
import torch
import torch.nn.functional as F
from oracle import agrees
from torch import nn

import tensorscript as ts

ROWS, IMAGES, VOLUMES = [(2, 4, 7), (1, 4, 10)], [(2, 4, 5, 6), (1, 4, 7, 9)], [(1, 4, 3, 4, 5)]


def activations(x):
    x = torch.cat([x * 10, torch.tensor([float("nan"), float("inf"), -100.0, 100.0, 0.0])])
    smooth = F.elu(x, 0.5), F.selu(x), F.celu(x, 2.0), F.softplus(x, 2.0), F.mish(x), F.logsigmoid(x), F.softsign(x)
    return smooth, F.hardshrink(x), F.softshrink(x), F.threshold(x, 0.1, 3.0), F.rrelu(x), F.elu_(x.clone())


def test_activations():
    agrees(activations, (torch.randn(20),))


class WeightNorm(nn.Conv1d):
    def __init__(self):
        super().__init__(4, 3, 2)

    def forward(self, x):
        return F.conv1d(x, torch._weight_norm(self.weight, self.bias.view(3, 1, 1), 0))


def case(layer, shapes):
    return pytest.param(layer, shapes, id=" ".join(repr(layer).split())[:70])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("layer", "shapes"),
    [
        case(nn.Sequential(nn.PReLU(4), nn.GLU(1), nn.PReLU(), nn.Softmin(1)), IMAGES),
        case(nn.ConstantPad2d((1, -2, 0, 3), 1.5), IMAGES),
        case(nn.ReflectionPad2d((3, -1, 2, 4)), [*IMAGES, (1, 1, 2, 2)]),
        case(nn.ReplicationPad3d((1, 2, 0, 5, -1, 1)), VOLUMES),
        case(nn.CircularPad2d((2, -1, 1, 3)), IMAGES),
        case(nn.Conv1d(4, 3, 3, padding=2, padding_mode="reflect"), ROWS),
        case(nn.GroupNorm(2, 4), IMAGES),
        case(nn.InstanceNorm2d(4, affine=True, track_running_stats=True), IMAGES),
        case(nn.RMSNorm(7), ROWS),
        case(nn.Sequential(nn.Dropout2d(), nn.AlphaDropout(), nn.FeatureAlphaDropout()).eval(), IMAGES[:1]),
        case(nn.ConvTranspose1d(4, 6, 2, 3, 1, 2, groups=2), ROWS),
        case(nn.ConvTranspose2d(4, 3, 2, 2), IMAGES),
        case(nn.ConvTranspose2d(4, 3, (3, 4), 2, (1, 3), 1), IMAGES),
        case(nn.ConvTranspose2d(4, 4, 3, (4, 1), 2, 1, 4, False, 2), IMAGES[:1]),
        case(nn.ConvTranspose3d(4, 2, 3, (1, 2, 3), dilation=(1, 1, 2)), VOLUMES),
        case(nn.Upsample(scale_factor=2), IMAGES),
        case(nn.Upsample(scale_factor=(1.1, 2.7)), IMAGES),
        case(nn.Upsample(13, mode="nearest-exact"), ROWS),
        case(nn.Upsample(3, mode="area"), ROWS),
        case(nn.Upsample(scale_factor=1.7, mode="linear", recompute_scale_factor=True), ROWS),
        case(nn.Upsample((7, 4), mode="bilinear"), IMAGES),
        case(nn.UpsamplingBilinear2d(scale_factor=2), IMAGES),
        case(nn.Upsample(scale_factor=1.5, mode="bicubic"), IMAGES),
        case(nn.Upsample(scale_factor=1.5, mode="trilinear"), VOLUMES),
        case(nn.Sequential(nn.PixelShuffle(2), nn.PixelUnshuffle(2), nn.ChannelShuffle(2)), IMAGES),
        case(nn.Unfold((2, 3), (2, 1), 1, (1, 2)), IMAGES),
        case(nn.Fold((4, 5), 2, 1, 1, 2), [(2, 8, 9), (1, 4, 9), (1, 4, 8)]),
        case(nn.LPPool2d(2, 2), IMAGES[:1]),
        case(nn.FractionalMaxPool2d(2, 3, return_indices=True, _random_samples=torch.rand(2, 4, 2)), IMAGES),
        case(nn.LSTMCell(4, 5), [(2, 4), (3, 4)]),
        case(nn.GRUCell(4, 5, bias=False), [(2, 4), (4,)]),
        case(nn.RNNCell(4, 5, nonlinearity="relu"), [(2, 4)]),
        case(nn.LSTM(4, 5, 2, bidirectional=True, proj_size=3, batch_first=True), [(2, 3, 4), (3, 6, 4)]),
        case(nn.GRU(4, 5, bias=False), [(3, 2, 4), (40, 4)]),
        case(nn.RNN(4, 5), [(3, 2, 4), (3, 2, 5)]),
        case(WeightNorm(), ROWS[:1]),
        case(nn.TransformerEncoderLayer(4, 2, 8).eval(), [(3, 2, 4), (5, 1, 4)]),
    ],
)
def test_layer(layer, shapes):
    for parameter in layer.parameters():
        nn.init.uniform_(parameter, -1, 1)
    agrees(layer, *[(torch.randn(shape),) for shape in shapes])


def antialiased(x):
    return [F.interpolate(x, (3, 11), mode=mode, antialias=True) for mode in ("bilinear", "bicubic")]


def resized_by_data(x, size):
    return F.interpolate(x, (size[0], int(size[1])), mode="bilinear", align_corners=False)


def test_interpolation_options():
    agrees(antialiased, (torch.randn(1, 2, 10, 6),))
    agrees(resized_by_data, *[(torch.randn(1, 1, 4, 4), torch.tensor(size)) for size in ([3, 9], [4, 1], [0, 2])])


@pytest.mark.parametrize(
    ("mode", "padding", "corners"),
    [("bilinear", "zeros", False), ("nearest", "border", True), ("bicubic", "reflection", False)],
)
def test_warping(mode, padding, corners):
    def warp(x, theta):
        return F.grid_sample(x, F.affine_grid(theta, [x.size(0), 1, 3, 4], corners), mode, padding, corners)

    agrees(warp, *[(torch.randn(shape), torch.randn(shape[0], 2, 3)) for shape in IMAGES])


def unpooled(x):
    values, indices = F.max_pool2d(x, 2, return_indices=True)
    return F.max_unpool2d(values, indices, 2), F.max_unpool2d(values, indices, 2, output_size=x.size())


def test_unpooling():
    agrees(unpooled, *[(torch.randn(shape),) for shape in IMAGES])


@pytest.mark.parametrize("options", [{"mode": "mean", "padding_idx": 2}, {"mode": "max", "max_norm": 1.0}])
def test_bags_of_embeddings(options):
    labels = torch.tensor([1, 2, 4, 2, 0])
    agrees(nn.EmbeddingBag(6, 3, **options), (labels, torch.tensor([0, 3, 3])), (labels[:4].view(2, 2),))


def attend(q, k, mask):
    grouped = F.scaled_dot_product_attention(q, k, k, is_causal=True, enable_gqa=True, scale=0.3)
    return grouped, F.scaled_dot_product_attention(q, q, q, mask), F.scaled_dot_product_attention(q, q, q, mask.float())


def test_attention_with_a_row_that_is_all_masked():
    calls = [(torch.randn(2, 4, n, 8), torch.randn(2, 2, 6, 8), torch.ones(n, n).tril(-1).bool()) for n in (3, 7)]
    agrees(attend, *calls)


class Packed(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 4, bidirectional=True)

    def forward(self, x, lengths):
        packed, state = self.lstm(nn.utils.rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=False))
        return nn.utils.rnn.pad_packed_sequence(packed, True, -1.0), state


def test_packed_sequences():
    agrees(Packed(), *[(torch.randn(3, 5, 3), torch.tensor(n)) for n in ([2, 5, 3], [1, 1, 4], [2, 0, 1])])


def random_layers(x):
    return F.dropout2d(x, 0.25), F.alpha_dropout(x, 0.25, True), F.rrelu(-x.abs(), 0.2, 0.4, True) / -x.abs()


def test_random_layers_have_the_right_distribution():
    channels, normal, slopes = ts.script(random_layers)(torch.randn(40, 50, 3, 3))
    dropped = (channels == 0).float().mean((2, 3))
    assert set(dropped.unique().tolist()) == {0, 1} and abs(dropped.mean() - 0.25) < 0.05
    assert abs(normal.mean()) < 0.05 and abs(normal.std() - 1) < 0.05
    assert 0.199 < slopes.min() < 0.21 and 0.39 < slopes.max() < 0.401


def aten_spellings(x, weight):
    aten = torch.ops.aten
    convolved = torch.convolution(x, weight, None, [2, 2], [1, 1], [1, 1], True, [0, 0], 1)
    resized = aten.upsample_nearest2d(x, None, [1.5, 2.0]), aten.upsample_bilinear2d(x, [7, 9], False, 1.5, 1.6)
    rows = torch.embedding(x[0, 0], (x[0, 1] > 0).long())
    return (
        convolved,
        resized,
        rows,
        aten.reflection_pad2d(x, [1, 2, 0, 1]),
        F.conv_tbc(x[0, :, :, :3], weight[0], x[0, 0, 0, :3]),
    )


def test_aten_spellings():
    agrees(aten_spellings, (torch.randn(IMAGES[0]), torch.randn(4, 2, 3, 3)))


def test_random_operators_follow_the_seed():
    compiled = ts.script(lambda x: F.dropout(x) + torch.randn_like(x) + torch.randperm(len(x)))

    def draws(seed):
        torch.manual_seed(seed)
        return torch.stack([compiled(torch.ones(50)) for _ in range(2)])

    first = draws(1)
    assert torch.equal(first, draws(1))
    assert not torch.equal(first, draws(2)) and not torch.equal(*first)


def test_one_error_names_every_missing_operator():
    recurrent = torch.nn.GRU(2, 2)

    def exotic(x):
        y = torch.special.airy_ai(recurrent(x)[0])
        return torch.linalg.eig(y.to_sparse()), {"key": y}.values()

    with pytest.raises(ts.CompileError, match="lacks: Tensor.to_sparse, linalg_eig, special_airy_ai\n"):
        ts.script(exotic)(torch.eye(2))


@pytest.mark.parametrize("training", [False, True])
def test_batch_norm_of_an_empty_vector(training):
    agrees(lambda x: F.batch_norm(x, x, x, training=training), (torch.ones(0),))
