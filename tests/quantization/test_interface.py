"""Configs, class types, errors, and what a quantized module can still do."""

import copy
import io

import pytest
import torch
from oracle import run_script
from quantized import calibrated, int8_layers, q, snr, with_statistics
from torch import nn
from torch.ao import quantization as ao
from torch.testing import assert_close

import tensorscript as ts

X = torch.randn(32, 16, generator=torch.Generator().manual_seed(0))


def perceptron():
    return nn.Sequential(nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 16)).eval()


def test_the_nearest_config_wins_and_parents_split_with_their_children():
    model = nn.Sequential(perceptron(), perceptron(), perceptron(), perceptron()).eval()
    configs = {"": q.default_qconfig, "1": None, "1.2": q.default_dynamic_qconfig, "2.0": None}
    prepared = calibrated(model, X, configs=configs)
    types = [block.class_type for block in prepared]
    assert types[0] == types[3] and len(set(types)) == 3 and ts.script(model)[0].class_type not in types
    converted = q.convert_jit(prepared)
    assert int8_layers(converted) == [f"{path}.weight" for path in ("0.0", "0.2", "1.2", "2.2", "3.0", "3.2")]
    assert converted[0].class_type == converted[3].class_type != types[0]
    assert converted[0][0].weight_input_levels != converted[3][0].weight_input_levels
    assert 25 < snr(converted(X), model(X)) < 70
    assert_close(prepared(X), model(X))


def test_in_place_reaches_code_of_a_parent_and_spares_the_eager_model():
    model = nn.Sequential(perceptron()).eval()
    whole, want = ts.script(model), model(X)
    whole(X)
    part = whole[0]
    assert q.prepare_jit(part, {"": q.default_qconfig}, inplace=True) is part
    whole(X)
    assert q.convert_jit(part, inplace=True) is part
    got = whole(X)
    assert 25 < snr(got, want) < 60
    assert list(model.state_dict()) == list(nn.Sequential(perceptron()).state_dict()) and model(X).equal(want)
    model[0][2].bias.data.add_(1)
    assert part(X).equal(got)


@pytest.mark.parametrize(
    ("given", "own"),
    [
        (ao.default_qconfig, q.default_qconfig),
        (ao.default_per_channel_qconfig, q.default_per_channel_qconfig),
        (ao.get_default_qconfig("x86"), q.default_histogram_qconfig),
        (ao.default_dynamic_qconfig, q.default_dynamic_qconfig),
        (ao.per_channel_dynamic_qconfig, q.per_channel_dynamic_qconfig),
    ],
)
def test_torchs_configs_mean_the_same(given, own):
    compiled = ts.script(perceptron())
    assert str(q.prepare_jit(compiled, {"": given}).graph) == str(q.prepare_jit(compiled, {"": own}).graph)


@pytest.mark.parametrize(
    ("configs", "error", "message"),
    [
        ({"0.weight": q.default_qconfig}, ValueError, "no submodule '0.weight'"),
        ({"2": ao.float16_dynamic_qconfig}, ValueError, "'2' has activation=.*float16"),
        ({"": ao.default_qat_qconfig}, ValueError, "FakeQuantize"),
        ({"": q.QConfig("max", "per_tensor")}, ValueError, "'max': expected one of minmax"),
        ({"": "int8"}, TypeError, "QConfig or None"),
        (q.default_qconfig, TypeError, "maps the paths"),
    ],
)
def test_a_bad_config_is_refused(configs, error, message):
    with pytest.raises(error, match=message):
        q.prepare_jit(ts.script(perceptron()), configs)


def test_steps_out_of_order_are_refused_and_lose_nothing():
    model, configs = perceptron(), {"": q.default_qconfig}
    with pytest.raises(TypeError, match="compiled module"):
        q.prepare_jit(model, configs)
    with pytest.raises(ValueError, match="prepare_jit"):
        q.convert_jit(ts.script(model))
    with pytest.raises(ts.CompileError, match=r"self\.0\.weight is float64"):
        q.prepare_jit(ts.script(perceptron().double()), configs)
    assert not int8_layers(q.convert_jit(q.prepare_jit(ts.script(model), {"": None})))
    prepared = q.prepare_jit(ts.script(model), configs)
    with pytest.raises(ValueError, match="prepared already"):
        q.prepare_jit(prepared, configs)
    with pytest.raises(RuntimeError, match="no data has reached '0', '2'"):
        q.convert_jit(prepared, inplace=True)
    assert_close(prepared(X), model(X))
    prepared[2].weight.data[0, 0] = torch.nan
    with pytest.raises(ValueError, match=r"'2\.weight' holds NaN"):
        q.convert_jit(prepared, inplace=True)
    assert not int8_layers(prepared)


def test_the_state_of_another_calibration_is_not_run_with_these_levels():
    model = perceptron()
    ours, other = (q.convert_jit(calibrated(model, data)) for data in (X, 3 * X))
    state, want = copy.deepcopy(ours.state_dict()), ours(X)
    ours.load_state_dict(other.state_dict())
    with pytest.raises(RuntimeError, match="another calibration"):
        ours(X)
    ours.load_state_dict(state)
    assert ours(X).equal(want)


class Routes(nn.Module):
    def __init__(self):
        super().__init__()
        self.usual, self.rare = nn.Linear(16, 16), nn.Linear(16, 16)

    def forward(self, x, is_rare: bool = False):
        return self.rare(x) if is_rare else self.usual(x)


def test_a_layer_that_calibration_missed_stays_float():
    model = Routes().eval()
    with pytest.warns(UserWarning, match="stay float.*'rare'") as caught:
        converted = q.convert_jit(calibrated(model, X))
    assert caught[0].filename == __file__ and int8_layers(converted) == ["usual.weight"]
    assert_close(converted(X, True), model(X, True))


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.head, self.clamped = nn.Linear(16, 16), nn.Linear(16, 16)

    def forward(self, x):
        self.clamped.weight.data.clamp_(-0.1, 0.1)
        return self.head(self.clamped(x).to(self.head.weight.dtype)) @ self.head.weight


def test_other_code_reads_a_weight_dequantized_and_one_that_it_changes_stays_float():
    model = Tied().eval()
    converted = q.quantize_dynamic_jit(ts.script(model), {"": q.default_dynamic_qconfig})
    assert int8_layers(converted) == ["head.weight"] and 25 < snr(converted(X), model(X)) < 60


class Tapped(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv1d(4, 4, 1), nn.BatchNorm1d(4, affine=False)
        self.steps = nn.Sequential(nn.Conv1d(4, 4, 3, padding=1, padding_mode="reflect"), nn.BatchNorm1d(4))

    def forward(self, x):
        return self.norm(self.conv(x)), self.conv(x), self.steps(x), self.steps[0](x), self.steps[1](x)


def test_folding_a_norm_leaves_other_uses_of_both_modules_as_they_were():
    model, x = with_statistics(Tapped()), torch.randn(8, 4, 4)
    prepared = calibrated(model, x)
    assert str(prepared.graph).count('call_method "_forward_normalized"') == 2
    converted = q.convert_jit(prepared)
    assert all(snr(got, want) > 25 for got, want in zip(converted(x), model(x)))
    assert_close(prepared(x[0]), model(x[0]))
    for module in (prepared, model):
        module.steps.append(nn.ReLU())
    assert_close(prepared.train()(x), model.train()(x))


def test_a_folded_pair_can_be_given_a_hook_or_lose_its_norm():
    model, x = with_statistics(Tapped()), torch.randn(8, 4, 4)
    converted = q.convert_jit(calibrated(model, x))
    converted(x)
    for module in (converted, model):
        module.conv.register_forward_hook(lambda _, given, result: -result)
        module.steps[1] = nn.Tanh()
    assert all(snr(got, want) > 25 for got, want in zip(converted(x), model(x)))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("source", ["trace", "torchscript"])
def test_traces_and_archives_are_quantized_too(source):
    model, x = nn.Sequential(nn.Conv1d(4, 4, 3), nn.Linear(2, 8)).eval(), torch.randn(8, 4, 4)
    torch.jit.save(torch.jit.trace(model, x), file := io.BytesIO())
    compiled = ts.trace(model, x) if source == "trace" else ts.load(io.BytesIO(file.getvalue()))
    converted = q.quantize_jit(compiled, {"": q.default_qconfig}, lambda m, data: m(data), [x])
    assert len(int8_layers(converted)) == 2 and 25 < snr(converted(x), model(x)) < 60


def test_a_histogram_clips_a_rare_outlier_and_observers_skip_what_is_not_finite():
    model, x = nn.Linear(16, 16).eval(), torch.randn(1 << 16, 16)
    x[0, :3] = torch.tensor([30, torch.nan, torch.inf])
    configs = (q.default_per_channel_qconfig, q.default_histogram_qconfig)
    plain, clipped = (calibrated(model, x, configs={"": config}) for config in configs)
    assert plain.weight_input_extremes.tolist() == [x[1:].min(), 30]
    assert clipped.weight_input_histogram.sum() == x.numel() - 2
    assert snr(q.convert_jit(clipped)(X), model(X)) > snr(q.convert_jit(plain)(X), model(X)) + 1


def test_the_report_names_the_worst_layer_first():
    model = nn.Sequential(nn.Linear(16, 16), nn.Linear(16, 16), nn.Linear(16, 16)).eval()
    model[0].bias.data[0], model[1].weight.data[:, 0] = 100, 0
    prepared = calibrated(model, X)
    found = q.report(prepared, X)
    assert next(iter(found)) == "1" and sorted(found) == ["0", "1", "2"] and str(found).splitlines()[1].endswith(" 1")
    inner = model[0](X).detach()
    assert found["1"] == pytest.approx(snr(q.convert_jit(prepared)[1](inner), model[1](inner)), abs=0.01)


def test_it_copies_freezes_and_loads_without_torch(tmp_path):
    model, x = with_statistics(nn.Sequential(nn.Conv2d(4, 8, 3), nn.BatchNorm2d(8))), torch.randn(1, 4, 6, 6)
    file = io.BytesIO()
    ts.save(calibrated(model, x), file)
    converted = q.convert_jit(ts.load(io.BytesIO(file.getvalue())))
    want = converted(x)
    assert snr(want, model(x)) > 30
    assert ts.freeze(converted)(x).equal(want)
    assert_close(copy.deepcopy(converted)(x), want)
    converted.save(tmp_path / "int8.ts")
    source = f"""
        import numpy as np, tensorscript as ts
        got = ts.load({str(tmp_path / "int8.ts")!r})(np.array({x.tolist()}, np.float32))
        print(np.array_equal(got, np.array({want.tolist()}, np.float32)))
    """
    assert run_script(tmp_path, source, hide_torch=True).strip() == "True"
