"""A result requires grad exactly where eager's does, and no gradient is dropped without a word."""

import copy
import io

import pytest
import torch
from oracle import agrees, assert_close, frozen, raised_by
from torch import nn
from torch.utils._pytree import tree_leaves

import tensorscript as ts


def leaf(*shape):
    return torch.randn(*shape, requires_grad=True)


def flags(*values):
    return [(t.requires_grad, t.is_leaf) for t in tree_leaves(values) if isinstance(t, torch.Tensor)]


def same_flags(program, *calls, compile=ts.script):
    """With grad enabled and without: the results, the arguments and the buffers."""
    eager, compiled = copy.deepcopy(program), compile(program)
    for arguments in calls:
        for mode in (True, False):
            seen = []
            for each in (compiled, eager):
                given = copy.deepcopy(arguments)
                with torch.set_grad_enabled(mode):
                    result = each(*given)
                seen.append((result, flags(result, given, list(getattr(each, "buffers", list)()))))
            assert_close(seen[0][0], seen[1][0])
            assert seen[0][1] == seen[1][1], f"with grad {'enabled' if mode else 'disabled'}"


@torch.no_grad()
def scale_of(x):
    x = x.abs()
    return x.max()


class Step(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        mask = (x > 0).float()
        ctx.mark_non_differentiable(mask)
        return mask * 1, mask


def straight(x, y):
    with torch.no_grad():
        inner = x * 2
        with torch.enable_grad():
            innermost = x * 3
    written = y * 1
    written[0] += x[0]
    plain = y * 2, x.argmax(), (x > 0).float(), torch.zeros_like(x), torch.tensor(x), scale_of(x)
    return x + y, inner, innermost, written, plain, x[:0].sum(), Step.apply(x), x.requires_grad, written.is_leaf


@pytest.mark.filterwarnings("ignore:To copy construct")
def test_operators_writes_and_modes():
    same_flags(straight, (leaf(2, 3), torch.ones(2, 3)), (torch.ones(2, 3), torch.ones(2, 3)))


def views(x):
    with torch.no_grad():
        unrecorded = x[0]
    return x[1:], (x * 2).t(), x.detach(), x.data[0], (x * 2).detach(), unrecorded * 2


def test_views():
    same_flags(views, (leaf(2, 3),))
    x = leaf(2, 3)
    ts.script(views)(x)[0].sum().backward()
    assert x.grad.tolist() == [[0] * 3, [1] * 3]


def wandering(xs, x, count):
    total, kept = torch.zeros(2), []
    for i in range(count):
        if i == 2:
            total += x
        kept.append(xs[i] * 2 if i % 2 else total.clone())
    h = x * 1
    while h.abs().sum() < 1e3:
        h = (h.detach() if count == 2 else h) * 7
    kept[0].add_(xs[-1])
    return total, kept, h, kept[-1].requires_grad


def test_flags_that_depend_on_the_path():
    calls = [([leaf(2) if i % 4 == 3 else torch.ones(2) for i in range(n)], leaf(2), n) for n in (1, 2, 3, 4, 5)]
    same_flags(wandering, *calls)


def makes_leaves(x, y):
    x.requires_grad_()
    own = y.detach().requires_grad_(True)
    row = (y * 2)[0]
    row.requires_grad = True
    y += torch.ones(2, 2, requires_grad=True)
    return x * 2, own, own.sum(), row * 2


def test_leaves_that_the_program_makes_and_arguments_that_it_writes():
    same_flags(makes_leaves, (torch.ones(2), torch.ones(2, 2)))


def test_parameters_count_and_running_statistics_do_not():
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.ReLU(inplace=True))
    same_flags(model, (torch.randn(4, 3),))
    compiled = ts.script(model)
    assert compiled(torch.randn(4, 3)).requires_grad
    assert not compiled.requires_grad_(False)(torch.randn(4, 3)).requires_grad


def test_a_frozen_module_has_constant_weights_and_still_follows_its_input():
    model = frozen(nn.Linear(3, 3).eval())
    assert not model(torch.ones(3)).requires_grad and model(leaf(3)).requires_grad


class Cut(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(2, 2), nn.Linear(2, 2)

    def forward(self, x):
        with torch.no_grad():
            y = self.a(x)
        return y, self.b(y), self.b(y).detach()


def saved(module):
    return ts.load(io.BytesIO(module.save_to_buffer()))


@pytest.mark.parametrize(
    "way", [lambda m: saved(ts.script(m)), lambda m: saved(torch.jit.script(m))], ids=["ours", "torch's"]
)
def test_a_file_keeps_no_grad(way):
    same_flags(Cut(), (torch.ones(2),), compile=way)


WEIGHT = leaf(2)


@ts.ignore
def weighted(x):
    return x * WEIGHT, x.requires_grad


def calls_python(x):
    with torch.no_grad():
        cut = weighted(x)
    return cut, weighted(x * 2), weighted(x.detach())[0] + 1


def test_a_function_that_is_left_to_python():
    same_flags(calls_python, (leaf(2),))


def test_a_gradient_takes_every_path_through_compiled_code():
    def gate(x):
        return x * x.sigmoid()

    x = leaf(2)
    assert_close(*(torch.autograd.grad((x + each(x)).sum(), x) for each in (ts.script(gate), gate)))


@pytest.mark.parametrize("is_added_later", [False, True])
@pytest.mark.parametrize("register", ["register_full_backward_hook", "register_full_backward_pre_hook"])
def test_no_gradient_slips_past_the_backward_hook_of_a_module_that_returns_its_input(register, is_added_later):
    model, x = nn.Sequential(nn.Identity()), leaf(2)
    if is_added_later:
        model = ts.script(model)
        assert model(x) is x
    getattr(model[0], register)(lambda module, gradients, *_: (gradients[0] * 0,))
    compiled = ts.script(model)
    for each in (compiled, ts.load(io.BytesIO(compiled.save_to_buffer()))):
        assert each(x).equal(x)
        with pytest.raises(RuntimeError, match="backward hooks"):
            each(x).sum().backward()


def test_a_backward_hook_that_is_removed_leaves_nothing_behind():
    model, x = ts.script(nn.Sequential(nn.Tanh())), leaf(2)
    first, second = (model[0].register_full_backward_hook(print) for _ in range(2))
    first.remove()
    with pytest.raises(RuntimeError, match="backward hooks"):
        model(x).sum().backward()
    second.remove()
    assert not model[0]._forward_hooks
    assert_close(torch.autograd.grad(model(x).sum(), x), torch.autograd.grad(x.tanh().sum(), x))


@pytest.mark.parametrize("kind", ["full_backward_hook", "full_backward_pre_hook"])
def test_a_global_backward_hook_is_refused_where_it_would_run(kind, monkeypatch):
    monkeypatch.setattr(nn.modules.module, "_global_is_full_backward_hook", None)
    model = ts.script(nn.Linear(2, 2))
    model(torch.ones(2))
    with getattr(nn.modules.module, f"register_module_{kind}")(print):
        with pytest.raises(ts.CompileError, match="global module hooks"):
            model(torch.ones(2))
        with torch.no_grad():
            model(torch.ones(2))


FORBIDDEN = [lambda x: x[0].add_(1), lambda x: x.numpy(), lambda x: torch.add(x, 1, out=torch.empty(2))]


@pytest.mark.parametrize("function", FORBIDDEN)
def test_what_autograd_forbids_raises_and_changes_nothing(function):
    x = torch.ones(2, requires_grad=True)
    assert type(raised_by(ts.script(function), x)) is type(raised_by(function, x)) is RuntimeError
    assert x.tolist() == [1, 1]


def turns_grad_off(x):
    torch.set_grad_enabled(False)
    return x * 2


def test_a_mode_that_is_set_outlasts_the_call():
    assert not ts.script(turns_grad_off)(leaf(2)).requires_grad and not torch.is_grad_enabled()


def asks_autograd(x):
    scale = 2 if torch.is_grad_enabled() else 3
    leaf = (x * 1).detach().requires_grad_()
    return (
        x * scale if x.requires_grad else -x,
        leaf * 2,
        Step.apply(x)[0],
        nn.Parameter(x),
        x.as_subclass(torch.Tensor) * 1,
    )


def test_a_trace_follows_what_python_asked_of_autograd():
    same_flags(asks_autograd, (leaf(2),), (torch.ones(2),), compile=lambda f: ts.trace(f, torch.ones(2)))


def test_tracing_gives_no_history_to_a_buffer():
    class Accumulates(nn.Linear):
        def forward(self, x):
            return self.total.add_(super().forward(x))

    model = Accumulates(2, 2)
    model.register_buffer("total", torch.zeros(2))
    ts.trace(model, torch.ones(2))
    assert not model.total.requires_grad and not model.total.any()


def test_statistics_and_renormalised_rows_have_no_history():
    norm = nn.InstanceNorm1d(2, affine=True, track_running_stats=True)
    same_flags(nn.Sequential(nn.Embedding(5, 3, max_norm=1.0), norm), (torch.tensor([[0, 4]]),))


def test_a_detached_input_of_any_size_beside_kernels_that_read_it():
    calls = [(torch.randn(4, rows).t(),) for rows in (3, 5, 6)]
    agrees(lambda x: (x * 2, x.detach()), *calls)
