"""What the `forward` of published models does besides calling layers."""

import types

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from oracle import agrees
from torch import distributions, nn

import tensorscript as ts

pytestmark = pytest.mark.filterwarnings("ignore")


class MakesLayers(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.pool = nn.Linear(4, 4), None

    def forward(self, x):
        self.pool = nn.AvgPool1d(x.size(2))
        steps = nn.Sequential(self.linear.to(x.device), nn.LayerNorm(4).to(x), nn.BatchNorm1d(3), nn.Sigmoid())
        return self.pool(steps(x)), nn.Dropout().eval()(x), nn.MSELoss(reduce=False)(x, -x)


def test_layers_that_are_made_in_forward():
    compiled = agrees(MakesLayers(), *[(torch.randn(2, 3, 4),)] * 2)
    assert repr(dict(compiled.named_children())["pool"].kernel_size) == "(4,)"


class KeepsWeights(nn.Module):
    def forward(self, x):
        self.norm = nn.LayerNorm(len(x))
        return self.norm(x)


def test_new_weights_cannot_be_kept():
    with pytest.raises(ts.CompileError, match="cannot be kept"):
        ts.script(KeepsWeights())(torch.ones(2))


class Masked(nn.Linear):
    def __init__(self):
        super().__init__(2, 2)
        self.unmasked = super().forward
        self.doubled = types.MethodType(lambda self, x: 2 * self.bias * x, self)

    def forward(self, x):
        return self.doubled(self.unmasked(x * (x > 0)))


def test_a_bound_method_is_not_looked_up_by_its_name():
    agrees(Masked(), (torch.randn(3, 2),))


class Swish(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cuda")
    def forward(ctx, x, slope):
        ctx.save_for_backward(x)
        ctx.slope = slope
        return x * (ctx.slope * x).sigmoid()


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(x):
        return 2 * x

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass


doubled = Doubled.apply
BACKEND = nn.attention.SDPBackend.MATH


def custom_functions(x):
    return Swish.apply(x, 2.0), doubled(x)


@torch.autocast("cpu", enabled=False)
def full_precision(x):
    with torch.cuda.amp.autocast(), torch.autocast(x.device.type, enabled=False):
        with nn.attention.sdpa_kernel(BACKEND):
            return x @ x.T, BACKEND is None


def likelihoods(x):
    normal, choice = distributions.Normal(x, x[0]), distributions.Categorical(logits=x)
    return (
        normal.log_prob(-x),
        distributions.kl_divergence(normal, distributions.Normal(0.0, 1.0)),
        choice.entropy(),
        normal.rsample((2,)).shape,
    )


def by_name(x, name="ReLU"):
    return getattr(F, name.lower())(x), getattr(torch, "tanh")(x), hasattr(F, "silu"), getattr(F, "absent", None)


def ufuncs(x):
    return np.exp(x), np.greater(x, 0)


@pytest.mark.parametrize("program", [custom_functions, full_precision, likelihoods, by_name, ufuncs])
def test_programs(program):
    agrees(program, (torch.rand(2, 3) + 0.1,), (-torch.rand(2, 3),))


def test_autocast_that_would_change_the_result_is_refused():
    def mixed(x):
        with torch.autocast("cpu"):
            return x @ x

    with pytest.raises(ts.CompileError, match="autocast on the CPU"):
        ts.script(mixed)(torch.eye(2))
