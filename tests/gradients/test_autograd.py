"""A compiled call is a node of torch's graph like any other."""

import gc
import weakref

import pytest
import torch
from derivatives import leaf, same_derivatives
from oracle import assert_close
from torch import nn

import tensorscript as ts


@pytest.fixture(autouse=True)
def with_grad():
    with torch.enable_grad():
        yield


def gate(x):
    return (x * x.sigmoid()).exp()


def test_a_graph_is_freed_unless_it_is_retained():
    x = leaf(3)
    loss = ts.script(gate)(x).sum()
    assert_close(torch.autograd.grad(loss, x, retain_graph=True), torch.autograd.grad(loss, x))
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


@pytest.mark.parametrize("changed", ["input", "result"])
def test_a_saved_tensor_that_was_changed_is_an_error(changed):
    x = leaf(3) * 1
    y = ts.script(gate)(x)
    {"input": x, "result": y}[changed].mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_an_input_whose_memory_is_moved_before_backward():
    x = leaf(300)
    (want,), y = torch.autograd.grad(gate(x).sum(), x), ts.script(gate)(x)
    x.share_memory_()
    litter = [torch.ones_like(x) for _ in range(8)]
    assert_close(torch.autograd.grad(y, x, litter[0])[0], want)


def test_an_input_that_the_call_changes_in_place():
    def through(scale):
        def program(x, y):
            z = x * 1
            return scale(z[1:], y), z

        return program

    def scale(z, y):
        z.mul_(y)
        return z.sin()

    same_derivatives(through(scale), (leaf(4), leaf(3)), orders=(1,), compile=lambda _: through(ts.script(scale)))


def test_a_module_in_eval_mode_replays_once_and_then_keeps_a_tape():
    model = nn.Sequential(nn.Linear(3, 2), nn.Tanh()).double().eval()
    same_derivatives(model, (leaf(2, 3),), orders=(1, 1, 2))


def test_a_replay_draws_the_same_random_numbers():
    x = torch.ones(200, requires_grad=True)
    y = ts.script(lambda x: nn.functional.dropout(x) ** 2)(x)
    assert_close(torch.autograd.grad(y.sum(), x, create_graph=True)[0], 2 * y)


def test_a_leaf_that_the_program_makes_and_returns():
    def start(x):
        x = x.clone().requires_grad_()
        return x.sin(), x

    y, x = ts.script(start)(torch.ones(2))
    y.sum().backward()
    assert_close(x.grad, torch.ones(2).cos())


@ts.ignore
def in_python(x):
    return x.cos()


def test_through_a_function_that_is_left_to_python():
    same_derivatives(lambda x: in_python(x * x) * x, (leaf(3),), orders=(1,))


def test_an_expanded_input_in_a_list():
    def total(xs, count: int):
        return sum([xs[i].sin() for i in range(count)])

    def through(function):
        return lambda x, count: function([x.expand(2, 3)] * 40, count)

    compiled = through(ts.script(total))
    same_derivatives(through(total), (leaf(3), 2), (leaf(3), 35), orders=(1,), compile=lambda _: compiled)


def test_nothing_is_left_once_the_results_are_gone():
    compiled, x = ts.script(gate), leaf(3)

    def step():
        compiled(x)
        torch.autograd.grad(compiled(x).sum(), x, create_graph=True)[0].sum().backward()

    step()
    gc.collect()
    gc.disable()
    try:
        before = ts.live_allocations()
        step()
        assert ts.live_allocations() == before
    finally:
        gc.enable()


def test_a_view_of_an_expanded_input_that_passes_a_loop_is_refused():
    def pick(x, count: int):
        row = x[0]
        for i in range(count):
            row = x[i % 2]
        return row * 2

    compiled, x = ts.script(pick), leaf(3).expand(2, 3)
    compiled(x, 100)
    with pytest.raises(NotImplementedError, match="expanded input"):
        compiled(x, 101).sum().backward()


def test_an_expanded_state_has_a_gradient_for_each_of_its_rows():
    def run(state, xs):
        for x in xs:
            state = (state * x).sin()
        return state

    compiled, state = ts.script(run), leaf(3).expand(2, 3)
    for xs in (leaf(4, 2, 3), leaf(60, 2, 3), leaf(0, 2, 3)):
        got, want = (torch.autograd.grad(f(state, xs).square().sum(), state) for f in (compiled, run))
        assert_close(got, want)


def test_a_profile_shows_the_reverse_sweep_and_leaves_no_gradient():
    model = ts.script(nn.Sequential(nn.Linear(3, 4), nn.Tanh()))
    kernels = ts.profile(model, torch.randn(2, 3), repeat=1).kernels
    assert any("linear_backward" in kernel.operators for kernel in kernels) and all(
        kernel.runs == 1 for kernel in kernels
    )
    assert all(parameter.grad is None for parameter in model.parameters())


class Remembers(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.memory = nn.Parameter(torch.ones(3)), torch.ones(3)

    def forward(self, x):
        self.memory = (self.memory * self.weight + x).sin()
        return self.memory


def test_a_module_whose_state_has_a_history_is_freed():
    compiled = ts.script(Remembers())
    compiled(leaf(3).float())
    compiled(leaf(3).float())
    weight = weakref.ref(compiled.weight)
    del compiled
    gc.collect()
    assert weight() is None


def test_backward_outlives_the_compiled_function():
    x = leaf(3)
    y = ts.script(lambda x: gate(x))(x)
    gc.collect()
    assert_close(*(torch.autograd.grad(result.sum(), x, create_graph=True) for result in (y, gate(x))))


def test_a_result_that_depends_only_on_a_leaf_of_the_program():
    def apart(x, y, count: int):
        own = x.detach().clone().requires_grad_()
        for _ in range(count):
            y = y[1:] * 2
        return own * 2, y

    same_derivatives(apart, *[(leaf(2), leaf(5), count) for count in (1, 2)], orders=(1,))


def test_the_gradient_of_an_empty_tensor_has_a_history():
    def slope(x):
        x = x.detach().requires_grad_()
        return torch.autograd.grad((x * x).sum(), x, create_graph=True)[0]

    assert ts.script(slope)(torch.ones(0, 3)).requires_grad


def test_a_call_that_raises_leaves_nothing():
    def fails(x):
        x.mul_(2)
        assert x.sum() > 100

    compiled, source = ts.script(fails), leaf(3)
    with pytest.raises(AssertionError):
        compiled(source * 1)
    source = leaf(3)
    with pytest.raises(AssertionError):
        compiled(source * 1)
    reference = weakref.ref(source)
    del source
    gc.collect()
    assert reference() is None
