"""`autograd.Function` as libraries write it, and gradients through traces."""

import io

import pytest
import torch
from derivatives import leaf, same_derivatives
from oracle import assert_close
from torch import nn
from torch.autograd.function import once_differentiable
from torch.utils.checkpoint import checkpoint

import tensorscript as ts


def traced_on(*example):
    return lambda program: ts.trace(program, example)


def saved(module):
    return ts.load(io.BytesIO(module.save_to_buffer()))


class Scaled(torch.autograd.Function):
    """Its rule is not the true one."""

    @staticmethod
    @torch.amp.custom_fwd(device_type="cuda", cast_inputs=torch.float32)
    def forward(ctx, x, weight, factor=3.0):
        ctx.set_materialize_grads(False)
        ctx.factor, ctx.shape, ctx.arguments = factor, x.shape, None
        if ctx.needs_input_grad[1]:
            ctx.x = x
        result, mask = (x * weight).exp(), (x > 0).double()
        ctx.mark_non_differentiable(mask)
        ctx.save_for_backward(weight, result)
        return result, mask

    @staticmethod
    @torch.amp.custom_bwd(device_type="cuda")
    def backward(ctx, gradient, of_mask):
        assert of_mask is None
        weight, result = ctx.saved_tensors
        of_weight = (gradient * ctx.x).sum() if ctx.needs_input_grad[1] else None
        return (gradient * result * weight * ctx.factor).view(ctx.shape), of_weight, None


def scaled(x, weight):
    result, mask = Scaled.apply(x, weight, 2.0)
    return result * mask + x


def test_the_context_of_a_scripted_function():
    same_derivatives(scaled, (leaf(3), leaf(())), orders=(1,))


def test_a_traced_function_has_its_own_backward_for_any_size_also_when_saved():
    compile = traced_on(leaf(2), leaf(()).detach())
    traced = same_derivatives(scaled, (leaf(3), leaf(())), orders=(1, 2), compile=compile)
    same_derivatives(scaled, (leaf(5), leaf(())), orders=(1,), compile=lambda _: saved(traced))


class Once(torch.autograd.Function):
    @staticmethod
    def forward(x):
        return x.sin()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

    @staticmethod
    @once_differentiable
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0]


@pytest.mark.parametrize("compile", [ts.script, traced_on(torch.ones(2))], ids=["script", "trace"])
def test_once_differentiable(compile):
    compiled, x = same_derivatives(lambda x: Once.apply(x) ** 2, (leaf(2),), orders=(1,), compile=compile), leaf(2)
    (gradient,) = torch.autograd.grad(compiled(x).sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="once_differentiable"):
        gradient.sum().backward()


class ThroughPython(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, state):
        ctx.state = state
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * id(ctx.state), None


@pytest.mark.parametrize(("state", "message"), [(object(), "ThroughPython.*ctx.state"), (1, "'id' is not supported")])
def test_a_backward_that_cannot_be_compiled_raises_only_if_it_is_reached(state, message):
    result = ts.trace(lambda x: ThroughPython.apply(x, state), torch.ones(2))(x := leaf(2))
    assert_close(result, x * 2)
    with pytest.raises(RuntimeError, match=message):
        result.sum().backward()


class Mapped(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, function):
        ctx.function = function
        return x * 2

    @staticmethod
    def vjp(ctx, gradient):
        return ctx.function(gradient), None


def test_a_function_in_a_traced_context_is_compiled_unless_it_holds_a_tensor_of_the_run():
    compile = traced_on(torch.ones(2))
    same_derivatives(lambda x: Mapped.apply(x, lambda g: g**3).sin(), (leaf(2),), orders=(1,), compile=compile)
    with pytest.raises(NotImplementedError, match=r"ctx\.function"):
        compile(lambda x: Mapped.apply(x, lambda g: g * x))(leaf(2)).sum().backward()


class Potential(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(2, 2).double()

    def energy(self, x):
        with torch.no_grad():
            scale = self.layer(x).abs().max()
        return (self.layer(x).tanh() * scale).sum()

    def forward(self, x):
        (force,) = torch.autograd.grad(self.energy(x), x, create_graph=True)
        return checkpoint(self.energy, force, use_reentrant=False) + checkpoint(self.energy, x, use_reentrant=True)


def test_modes_checkpoints_and_an_inner_gradient_in_a_trace():
    model, x = Potential(), leaf(3, 2)
    traced, seen = ts.trace(model, leaf(2, 2)), []
    for each in (traced, saved(traced), model):
        each.zero_grad()
        x.grad = None
        each(x).backward()
        seen.append([tensor.grad for tensor in (x, *each.parameters())])
    assert_close(seen[:2], [seen[2]] * 2)


def test_a_trace_reads_the_grad_of_each_call_and_cannot_change_one():
    x = leaf(2)
    traced = ts.trace(lambda x: -x if x.grad is None else x.grad * 2, x)
    for grad in (torch.ones(2).double(), torch.zeros(2).double(), None):
        x.grad = grad
        assert_close(traced(x), -x if grad is None else grad * 2)
    for change in (lambda x: torch.autograd.backward(x.sum()), lambda x: setattr(x, "grad", None)):
        with pytest.raises(ts.CompileError, match="changes the `grad`"):
            ts.trace(change, x)
