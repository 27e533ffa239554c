"""The results of a compiled call have the edges in torch's graph that eager's have."""

import io
import threading

import pytest
import torch
from derivatives import leaf
from oracle import assert_close, run_script
from torch import nn
from torch.utils.checkpoint import checkpoint

import tensorscript as ts


@pytest.fixture(autouse=True)
def with_grad():
    with torch.enable_grad():
        yield


def as_in_eager(program, *uses):
    """Each use gets the program, and gives what it has found."""
    compiled = ts.script(program)
    for use in uses:
        found = []
        for each in (compiled, program):
            torch.manual_seed(0)
            found.append(use(each))
        assert_close(*found, 1e-8, use.__name__)


def test_the_history_of_an_input_that_is_only_detached_is_left_alone():
    def run(state, weight, count: int):
        state = state.detach()
        for _ in range(count):
            state = (state + weight).tanh()
        return state

    def truncated(program):
        state, weight = leaf(3).exp(), leaf(3)
        for count in (2, 2, 40):
            state = program(state, weight, count).sigmoid()
            state.sum().backward()
        return weight.grad

    as_in_eager(run, truncated)


def heads(x, a, b):
    shared = x.tanh()
    return (shared * a).sum(), (shared * b).sum()


def test_results_with_sources_of_their_own():
    def one_after_the_other(program):
        a, b, seen = leaf(3), leaf(3), []
        b.register_hook(lambda gradient: gradient.clamp(0, 0.5))
        b.register_post_accumulate_grad_hook(lambda _: seen.append("b"))
        first, second = program(leaf(3).detach(), a, b)
        first.backward()
        seen.append("between")
        second.backward()
        return seen, a.grad, b.grad

    def with_a_late_seed(program):
        x, a, b = leaf(3), leaf(3), leaf(3)
        results = list(program(x, a, b))
        # The nodes of a new thread count as the oldest, so they run after the first sweep.
        thread = threading.Thread(target=lambda: results.append(results.pop() * 2))
        thread.start()
        thread.join()
        sum(results).backward()
        return x.grad, a.grad, b.grad

    as_in_eager(heads, one_after_the_other, with_a_late_seed)


def test_the_tape_goes_with_the_last_result_that_could_use_it():
    compiled, arguments = ts.script(heads), (leaf(3), leaf(3), leaf(3))
    for argument in arguments:
        argument.grad = torch.zeros_like(argument)
    compiled(*arguments)[0].backward()
    before = ts.live_allocations()
    used, unused = compiled(*arguments)
    loss = used * 1
    loss.backward()
    del used, unused
    assert ts.live_allocations() == before


def features(x, weight):
    found = (x * weight).tanh()
    return (found * found * weight).sum(), found


def flat_features(x, weight):
    found = (x * weight).tanh().flatten()
    return (found * found).sum(), found


@pytest.mark.parametrize("program", [features, flat_features])
def test_a_result_gets_the_gradient_from_those_computed_from_it(program):
    def asked(program):
        loss, found = program(x := leaf(2, 2), leaf(2, 2))
        return torch.autograd.grad(loss + found.sum(), [found, x])

    def retained(program):
        loss, found = program(leaf(2, 2), leaf(2, 2))
        found.retain_grad()
        loss.backward()
        return found.grad

    def hooked(program):
        loss, found = program(x := leaf(2, 2), weight := leaf(2, 2))
        found.register_hook(torch.neg)
        del found
        loss.backward()
        return x.grad, weight.grad

    def penalized(program):
        loss, found = program(x := leaf(2, 2), leaf(2, 2))
        torch.autograd.grad(loss, found, create_graph=True)[0].square().sum().backward()
        return x.grad

    as_in_eager(program, asked, retained, hooked, penalized)
    loss, found = ts.script(program)(leaf(2, 2), leaf(2, 2))
    found.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("observer", ["asked", "hook", "retain_grad"])
@pytest.mark.parametrize("position", [0, 1])
def test_a_second_derivative_by_a_result_is_refused(observer, position):
    results = ts.script(features)(x := leaf(2, 2), leaf(2, 2))
    penalty = torch.autograd.grad(results[0], x, create_graph=True)[0].square().sum()
    if observer == "hook":
        results[position].register_hook(torch.neg)
    elif observer == "retain_grad":
        results[position].retain_grad()
    with pytest.raises(NotImplementedError, match="a second derivative cannot be taken by a result"):
        torch.autograd.grad(penalty + results[position].sum(), results[position] if observer == "asked" else x)


def test_a_gradient_that_no_one_observes_needs_no_replay():
    compiled, x = ts.script(lambda x, count: (found := x.sin(), found.sum() * count.add_(x.sum()))), leaf(3)
    found, loss = compiled(x, torch.zeros((), dtype=torch.float64))
    assert torch.autograd.grad(loss + found.sum(), x, retain_graph=True)[0].shape == (3,)
    with pytest.raises(ts.CompileError, match="a result that others are computed from"):
        torch.autograd.grad(loss, found)


def test_the_states_of_a_loop():
    def states(state, weight, count: int):
        found = []
        for _ in range(count):
            found.append(state := (state * weight).sin())
        return found, state.square().sum()

    def observed(program):
        for count in (2, 40, 4):
            found, loss = program(start := leaf(3), weight := leaf(3), count)
        found[0].retain_grad()
        found[2].register_hook(lambda gradient: 2 * gradient)
        (loss + found[1].sum()).backward()
        return found[0].grad, start.grad, weight.grad

    as_in_eager(states, observed)


@pytest.mark.parametrize("layer", [lambda: nn.BatchNorm1d(3), lambda: nn.utils.spectral_norm(nn.Linear(3, 2))])
def test_a_penalty_after_a_second_call_has_changed_the_state(layer):
    found = []
    for compile in (ts.script, lambda model: model):
        torch.manual_seed(0)
        critic, x = compile(layer().double()), leaf(4, 3)
        real, fake = critic(x).sin(), critic(leaf(4, 3)).sin()
        (slope,) = torch.autograd.grad(real.sum(), x, create_graph=True)
        (real.sum() - fake.sum() + slope.square().sum()).backward()
        found.append(([parameter.grad for parameter in critic.parameters()], list(critic.buffers())))
    assert_close(*found, 1e-8)


def test_a_checkpoint_around_a_call_keeps_no_tape():
    def layers(x):
        return ((x @ x).tanh() @ x).tanh().sum()

    compiled, x = ts.script(layers), leaf(20, 20)
    compiled(x)
    before = ts.live_allocations()
    taped = compiled(x)
    with_tape = ts.live_allocations() - before
    checkpointed = checkpoint(compiled, x, use_reentrant=False)
    assert ts.live_allocations() - before - with_tape < with_tape
    assert_close(torch.autograd.grad(checkpointed, x), torch.autograd.grad(taped, x))


def test_what_cannot_pass_a_call_is_named():
    compiled = ts.script(lambda x: x.sin())
    with pytest.raises(NotImplementedError, match="a batch of gradients"):
        torch.autograd.functional.jacobian(compiled, leaf(3), vectorize=True)
    compiled = ts.load(io.BytesIO(ts.script(torch.nn.Tanh()).save_to_buffer()))
    compiled(leaf(3))
    weight = leaf(3)
    with pytest.raises(ts.CompileError, match=r"under a transform of torch\.func"):
        torch.func.grad(lambda x: (x * compiled(weight)).sum())(leaf(3))


def test_a_write_with_a_history_into_overlapping_inputs_is_refused():
    compiled, whole = ts.script(lambda part, other, weight: (part.add_(weight), other * other)), leaf(4) * 1
    compiled(whole[:2], whole[2:], leaf(2))
    _, squares = compiled(whole[:2], whole[1:3], leaf(2))
    with pytest.raises(NotImplementedError, match="overlaps another"):
        squares.sum().backward()


def test_training_after_the_machinery_was_imported_in_inference_mode(tmp_path):
    script = """
        import torch, tensorscript as ts

        with torch.inference_mode():
            import tensorscript.jit.autograd
        x = torch.ones(2, requires_grad=True)
        with torch.enable_grad():
            ts.script(torch.nn.Softsign())(x).sum().backward()
        print(x.grad.tolist())
    """
    assert run_script(tmp_path, script).strip() == "[0.25, 0.25]"


def test_a_detached_tensor_that_gets_a_history_from_an_empty_write_is_no_leaf():
    def write(x, y):
        cut = x.detach()
        cut[2:1] -= y
        cut[:2] *= 2
        return cut.sum() + y

    def gradients(program):
        y = leaf(1)
        return torch.autograd.grad(program(leaf(3), y), y)

    as_in_eager(write, gradients)


def test_an_unused_input_may_be_a_view_that_torch_cannot_differentiate():
    def two(x, unused):
        return x.sin(), x.cos()

    def gradients(program):
        x, base = leaf(3), leaf(2, 3)
        with torch.no_grad():
            stale = base[0].neg_()
        return torch.autograd.grad(sum(program(x, stale)).sum(), x)

    as_in_eager(two, gradients)
