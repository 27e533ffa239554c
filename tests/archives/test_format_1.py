"""A file of format 1 must load in every later release. Running this file writes it again: never do that after one."""

import enum
import io
import zipfile
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from oracle import assert_close
from torch import Tensor, nn

import tensorscript as ts

FILE = Path(__file__).with_name("format_1.ts")


class Mode(enum.Enum):
    PLAIN = 1
    SCALED = 2


class Output(NamedTuple):
    value: Tensor
    calls: int


@ts.interface
class Stage(nn.Module):
    def forward(self, x: Tensor) -> Tensor: ...


class Model(nn.Module):
    stage: Stage

    def __init__(self):
        super().__init__()
        self.first, self.second, self.stage = nn.Linear(3, 3), nn.Linear(3, 3, bias=False), nn.Tanh()
        self.first.load_state_dict({"weight": torch.arange(9.0).view(3, 3).cos(), "bias": torch.arange(3.0)})
        self.second.weight = self.first.weight
        self.register_buffer("total", torch.zeros(2, 3))
        self.register_buffer("row", self.total[1], persistent=False)
        self.mode, self.gains, self.calls = Mode.SCALED, {"größe": [0.5, 2.0]}, 0

    def forward(self, x):
        self.calls += 1
        x = self.stage(self.second(self.first(x)))
        self.total += x.sum(0)
        for gain in self.gains["größe"]:
            x = x * gain + self.row if self.mode is Mode.SCALED else x
        return Output(x, self.calls)

    @ts.export
    def reset(self):
        self.calls = 0


@torch.no_grad()
def test_it_loads_and_computes_what_it_did():
    extra, model = {"labels.txt": ""}, Model()
    loaded = ts.load(FILE, _extra_files=extra)
    for x in (torch.ones(2, 3), torch.linspace(-1, 1, 12).view(4, 3)):
        assert_close(loaded(x), model(x))
    assert_close(dict(loaded.state_dict()), dict(model.state_dict()))
    loaded.reset()
    assert loaded.calls == 0 and loaded.first.weight is loaded.second.weight and extra == {"labels.txt": b"cat"}


def test_no_gradient_passes_the_users_code_also_when_saved_again():
    loaded = ts.load(FILE)
    for model in (loaded, ts.load(io.BytesIO(loaded.save_to_buffer()))):
        with pytest.raises(NotImplementedError, match="Model.forward.*format 1.*save the model again from its source"):
            model(torch.ones(2, 3))[0].sum().backward()


def test_torchs_own_layers_have_lost_nothing():
    layers = ts.load(FILE).first, Model().first
    assert_close(*(torch.autograd.grad(each(torch.ones(3)).sin().sum(), each.weight) for each in layers))


class Passes(nn.Module):
    """What that format made of a gradient reversal."""

    def forward(self, x):
        return x.view_as(x)


class Clamps(nn.Linear):
    """And of an update under `no_grad`."""

    def forward(self, x):
        self.weight.clamp_(-0.1, 0.1)
        return super().forward(x) * (2 if x.requires_grad else 1)


def in_format_1(model):
    saved, edited = zipfile.ZipFile(io.BytesIO(ts.script(model).save_to_buffer())), io.BytesIO()
    with zipfile.ZipFile(edited, "w") as archive:
        for name in saved.namelist():
            archive.writestr(name, saved.read(name).replace(b'"format": 2', b'"format": 1'))
    return ts.load(io.BytesIO(edited.getvalue()))


@pytest.mark.parametrize("layers", [[Passes()], [nn.Tanh(), Passes()], [Clamps(2, 2)]], ids=["input", "view", "update"])
def test_with_grad_enabled_it_computes_what_it_did_and_lets_no_gradient_slip(layers):
    model, x = nn.Sequential(*layers), torch.ones(2, requires_grad=True)
    result = in_format_1(model)(x)
    with torch.no_grad():
        assert_close(result, model(x.detach()))
    with pytest.raises(NotImplementedError, match="format 1"):
        result.sum().backward()


if __name__ == "__main__":
    ts.save(ts.script(Model()), stream := io.BytesIO(), {"labels.txt": "cat"})
    FILE.write_bytes(stream.getvalue())
