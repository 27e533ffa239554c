"""`trace`. What a saved trace must cover is tested on one that was saved, since that cannot be traced again."""

import collections
import copy
import dataclasses
import functools
import io
import json
import math
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from oracle import agrees, assert_close, run_script
from torch import nn

import tensorscript as ts

pytestmark = [
    pytest.mark.filterwarnings("error::torch.jit.TracerWarning"),
    pytest.mark.filterwarnings("ignore::FutureWarning"),
]


def reloaded(module):
    stream = io.BytesIO()
    ts.save(module, stream)
    return ts.load(io.BytesIO(stream.getvalue()))


def traced_on(*example, **options):
    return lambda program: ts.trace(program, example, **options)


def saved_after(*example, **options):
    return lambda program: reloaded(ts.trace(program, example, **options))


def rows(*counts):
    return [(torch.randn(count, 4),) for count in counts]


def in_place(x):
    y = x.new_zeros(x.shape[0] + 1, 4)
    y[1:, ::2] = x[:, :2]
    y[0] += 1
    y **= 2
    x.mul_(2)
    return y


def with_numbers_and_syntax(x):
    n = x.size(0)
    return (
        n,
        (1 - x) / n + 2**x,
        x**2 @ x.T,
        -n // 2,
        ~(x > 0),
        3 / (x + 9),
        abs(x) % 2,
        round(n / 2),
        math.ceil(n * 0.3),
    )


def with_old_constructors(x):
    total = torch.Tensor([1.0, 2, 3, 4])
    total += torch.autograd.Variable(x).data.sum(0) + torch.from_numpy(np.ones(4, "float32"))
    return total, torch.FloatTensor(2).zero_(), x.new(x.size(0), 2).fill_(1)


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 2


@functools.cache
def cached_double(size):
    return size * 2


def as_einops_does(x):
    try:
        return x.view(cached_double(x.size(0)), 2)
    except TypeError:
        return x.view(x.size(0) * 2, 2)


Pair = collections.namedtuple("Pair", "first second")
OFFSET = torch.arange(4.0)
SIZES = {
    "view": lambda x: x.view(x.shape[0] * 2, -1).view(*x.shape[:-1], 2, 2).reshape(x.shape + (1,)),
    "len": lambda x: x.reshape(len(x), 2, 2) / len(x),
    "factories": lambda x: torch.ones(x.shape) + torch.arange(x.size(0))[:, None] + torch.tensor(x.numel()),
    "isinstance": lambda x: x * x.size(0) if isinstance(x.size(0), int) else None,
    "item": lambda x: x / x.abs().max().item(),
    "data": lambda x: x[x > 0].sum() + x.nonzero().shape[0],
    "functional": lambda x: F.max_pool1d(F.pad(F.softmax(x, -1), (0, x.size(0))), 2),
    "interpolate": lambda x: F.interpolate(x[None, None], size=(x.size(0) * 2, 3), mode="bilinear"),
    "results": lambda x: {"top": x.max(1).values, "pair": Pair(x.shape, [*x.chunk(2, 1), None])},
    "captured": lambda x: x + OFFSET,
    "autograd": lambda x: Doubled.apply(x),
    "cache": as_einops_does,
    "key": lambda x: x * {4: 3}[x.size(1)],
    "in place": in_place,
    "numbers": with_numbers_and_syntax,
    "old": with_old_constructors,
}


@pytest.mark.parametrize("name", SIZES)
def test_a_trace_serves_other_sizes_even_if_the_example_had_size_one(name):
    agrees(SIZES[name], *rows(5), compile=saved_after(torch.randn(1, 4)))


def gate(x):
    x.add_(1)
    if x.sum() > 0:
        return x * 2
    return x - 1


def test_a_call_that_takes_another_branch_is_traced_and_has_its_effects_once():
    traced = agrees(gate, (torch.ones(3),), (-5 * torch.ones(3),), (torch.ones(3),), compile=traced_on(torch.ones(3)))
    agrees(gate, (-5 * torch.ones(3),), (torch.ones(3),), compile=lambda _: reloaded(traced))


def test_a_saved_trace_names_the_branch_that_it_lacks_and_changes_nothing():
    loaded, x = saved_after(torch.ones(3))(gate), -5 * torch.ones(3)
    line = gate.__code__.co_firstlineno + 2
    with pytest.raises(RuntimeError, match=rf"does not cover this call(.|\n)*test_tracing.py:{line}"):
        loaded(x)
    assert x.tolist() == [-5] * 3
    agrees(gate, (x,), compile=saved_after(torch.ones(3), check_inputs=[(x,)]))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: sum(x[i] * i for i in range(x.size(0))),
        lambda x: torch.stack([row.flip(0) for row in x]),
        lambda x: x * math.sqrt(x.shape[0]) * np.log(x.shape[0]) + x.shape.numel(),
        lambda x: x + {2: 1, 3: 7}[x.size(0)] + len(f"{x.size(0) * 4}"),
        lambda x: x + torch.from_numpy(np.sort(x.numpy())),
        lambda x: torch.Tensor(x.size(0), 4).fill_(1),
        lambda x: x + len(json.dumps([x.size(0) * 4])),
        lambda x: x.view(cached_double(x.size(0)), 2),
    ],
)
def test_a_value_that_python_consumed_is_never_stale(function):
    agrees(function, *rows(3), compile=traced_on(torch.randn(2, 4)))


def falls_back(x, divisor):
    try:
        x = x.view(2, 3)
    except RuntimeError:
        x = -x
    try:
        return x * (1 / divisor)
    except ZeroDivisionError:
        return x


def factors_if_possible(x):
    try:
        return torch.linalg.cholesky(x)
    except torch.linalg.LinAlgError:
        return x


@ts.script_if_tracing
def note_if_positive(found, table, x):
    if x.sum() > 0:
        found.append(x * 2)
        table["x"], table["count"] = -x, len(found)
        return None
    return x


def lends_containers(x):
    found, table = [x], {"x": x, "count": len(x), "pair": (x, None)}
    rest = note_if_positive(found, table=table, x=x)
    return torch.cat(found), table["x"] * table["count"], rest is None


def doubles_integers(x):
    return x * (2 if isinstance(x[0].item(), int) else 3)


ONES = torch.ones(2)
Forward, Backward = collections.namedtuple("Forward", "a b"), collections.namedtuple("Backward", "b a")


@pytest.mark.parametrize(
    ("function", "calls"),
    [
        (falls_back, [(torch.ones(5), 0), (torch.ones(5), 2), (torch.ones(6), 2)]),
        (factors_if_possible, [(-torch.eye(2),), (4 * torch.eye(2),)]),
        (lends_containers, [(-ONES,), (ONES,), (-torch.ones(3),)]),
        (doubles_integers, [(ONES,), (ONES.long(),)]),
        (lambda x, sign: x * math.copysign(1, sign), [(ONES, 0.0), (ONES, -0.0)]),
        (lambda x: torch.from_numpy(x.numpy() / 2), [(ONES,), (ONES.double(),), (ONES * math.nan,)]),
        (lambda x: nn.Parameter(x) + x.as_subclass(torch.Tensor), [(ONES,), (-ONES,)]),
        (lambda pair: pair.a, [(Forward(ONES, -ONES),), (Backward(ONES, -ONES),)]),
    ],
    ids=["caught", "caught for its elements", "whole call", "item", "zero", "numpy", "another object", "fields"],
)
def test_what_python_learnt_in_passing_is_checked_too(function, calls):
    agrees(function, *calls, compile=traced_on(*calls[0]))


def test_a_saved_trace_keeps_what_a_scripted_function_did_to_a_list():
    compile = saved_after(ONES, check_inputs=[(-ONES,)])
    agrees(lends_containers, (torch.rand(3),), (-torch.rand(4),), compile=compile)


@dataclasses.dataclass
class Twice:
    value: torch.Tensor
    label: str = dataclasses.field(init=False, default="none")

    def __post_init__(self):
        self.value = self.value * 2


class Halved(Forward):
    def __new__(cls, a, b):
        return super().__new__(cls, a / 2, b)


def test_the_constructor_of_a_result_runs_once():
    def function(x):
        made = Twice(x)
        made.label = "made"
        return made, Halved(x, x)

    for traced in (ts.trace(function, -ONES), reloaded(ts.trace(function, -ONES))):
        made, pair = traced(ONES)
        assert_close((made.value, made.label, pair.a), (2 * ONES, "made", ONES / 2))


def test_rank_dtype_and_the_kinds_of_arguments_are_checked_where_they_mattered():
    def function(x, scale=None, flip=False):
        y = x.float().add_(1) if x.dim() == 1 else x.to(x.dtype).sum(0)
        return (y if scale is None else y * scale).flip(0) if flip else y

    x = torch.randn(3)
    calls = [(torch.arange(3),), (torch.randn(2, 3).double(),), (x, 2, True), (x, 0.5, True), (x, x, True)]
    agrees(function, *calls, compile=traced_on(x))


def test_one_tensor_as_two_examples_stays_two_parameters():
    x = torch.randn(2, 4)
    agrees(lambda a, b: a - 2 * b, (x, x + 1), compile=saved_after(x, x))


def test_containers_and_numbers_as_arguments():
    def function(batch, found, scale):
        found.append(batch["x"][0] * scale)
        return batch["x"][1]

    example, call = [({"x": (torch.randn(n), torch.randn(2))}, [], n / 2) for n in (2, 3)]
    agrees(function, call, compile=saved_after(*example))
    assert example[1] == []


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm, self.extra = nn.Linear(4, 4), nn.BatchNorm1d(4), None
        self.weight, self.scale, self.activation = nn.Parameter(torch.randn(4)), 2.0, torch.tanh

    def forward(self, x):
        y = self.activation(self.norm(self.linear(x))) * self.weight * self.scale
        return y if self.extra is None else self.extra(y)

    def embed(self, x):
        return self.linear(x)


def test_a_trace_keeps_the_tree_and_shares_the_weights():
    model = nn.Sequential(Block(), nn.ReLU(), Block()).eval()
    traced, (x,) = ts.trace(model, rows(2)[0]), rows(3)[0]
    assert isinstance(traced, ts.ScriptModule) and isinstance(traced[0], Block) and traced[0].activation is torch.tanh
    assert list(traced.state_dict()) == list(model.state_dict())
    traced.graph.verify()
    model[0].weight.data.add_(1)
    for compiled in (traced, ts.freeze(traced), copy.deepcopy(traced), traced.clone(), reloaded(traced)):
        assert_close(compiled(x), model(x))
    assert_close(traced[2](x), model[2](x))


class Sliced(nn.Sequential):
    def forward(self, x):
        assert type(self) is Sliced and type(self[-1]) is nn.Tanh
        return nn.Sequential.forward(self[1:], x) + nn.Softmax(1)(x)


def test_a_run_sees_the_original_classes_and_may_make_modules():
    agrees(Sliced(Block(), Block(), nn.Tanh()).eval(), *rows(3), compile=saved_after(torch.randn(2, 4)))
    traced = ts.trace(nn.Sequential(Block(), nn.Tanh()).eval(), rows(2)[0])
    assert_close(traced[:1](*(call := rows(3)[0])), traced[0](*call))


def test_changes_to_a_traced_module_are_seen():
    model, (x,) = nn.Sequential(Block()).eval(), rows(3)[0]
    traced = ts.trace(copy.deepcopy(model), x)
    frozen = ts.freeze(traced)
    changes = [("scale", 3.0), ("activation", torch.sigmoid), ("extra", nn.Linear(4, 2)), ("linear", nn.Identity())]
    for name, value in changes:
        for module in (model, traced, frozen):
            setattr(module[0], name, value)
        assert_close([traced(x), frozen(x)], [model(x)] * 2)
    model[0] = traced[0] = Block().eval()
    assert_close(traced(x), model(x))


def test_a_child_that_was_put_into_the_registry_is_traced_too():
    model, (x,) = Block().eval(), rows(3)[0]
    traced = ts.trace(model, x)
    for module in (model, traced):
        module._modules["norm"], module.scale = nn.Tanh(), 3.0
    assert_close(traced(x), model(x))


def test_torchs_layers_follow_the_mode_after_saving():
    model = Block()
    loaded, (x,) = saved_after(torch.randn(2, 4))(model), rows(3)[0]
    assert model.norm.num_batches_tracked == 0 and not model.norm.running_mean.any()
    assert_close(loaded(x), model(x))
    assert_close(loaded.eval()(x), model.eval()(x))


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls, self.hidden, self.cell = 0, None, nn.LSTMCell(4, 4)
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x):
        self.calls += 1
        self.total += x.sum(0)
        self.hidden = self.cell(x, self.hidden)
        return self.hidden[0] * self.calls + self.total


def test_state_is_left_alone_by_tracing_and_then_follows_the_calls():
    assert agrees(Stateful(), *rows(2, 2, 2, 2), compile=traced_on(torch.randn(2, 4))).calls == 4


def test_hooks_are_traced_with_their_modules():
    model = nn.Sequential(Block(), nn.Linear(4, 4)).eval()
    for module in (model, model[0], model[1]):
        module.register_forward_hook(lambda module, arguments, result: result * 2 + arguments[0])
    traced = agrees(model, *rows(3), compile=traced_on(torch.randn(2, 4)))
    with pytest.raises(RuntimeError, match="before tracing"):
        traced[0].register_forward_hook(print)
    with pytest.raises(RuntimeError, match="before tracing"):
        traced[0].register_full_backward_hook(print)


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x

    @staticmethod
    def backward(context, gradient):
        return -gradient


class ReversalInPlace(Reversal):
    @staticmethod
    def forward(context, x):
        context.mark_dirty(x)
        return x.mul_(1)


class ReversalByAnotherName(Reversal):
    forward = staticmethod(lambda x: x[:])
    setup_context = staticmethod(lambda context, inputs, output: None)


def hooked(tensor, method="register_hook"):
    if tensor.requires_grad:
        getattr(tensor, method)(*([] if method == "retain_grad" else [torch.neg]))
    return tensor


class Passes(nn.Module):
    def forward(self, x):
        return x


def with_backward_hook(module):
    module.register_full_backward_hook(lambda module, inputs, outputs: (-inputs[0],))
    return nn.Sequential(module)


@pytest.mark.parametrize("function", [Reversal, ReversalInPlace, ReversalByAnotherName])
def test_a_function_that_returns_its_argument_keeps_its_backward(function):
    with torch.no_grad():
        traced = ts.trace(lambda x: function.apply(x), torch.ones(2))
    x = torch.ones(2, requires_grad=True)
    result = traced(x * 2)
    result.sum().backward()
    assert result.tolist() == [2, 2] and x.grad.tolist() == [-2, -2]


def hooked_after_use(x):
    hidden = x * 1
    result = hidden * 1
    hooked(hidden)
    return result


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda x: hooked(x.view(-1)), "register_hook"),
        (hooked_after_use, "register_hook"),
        (lambda x: hooked(x * 1, "retain_grad"), "retain_grad"),
        (with_backward_hook(nn.Identity()), "backward hooks"),
        (with_backward_hook(Passes()), "backward hooks"),
    ],
    ids=["view", "after use", "retain_grad", "layer", "module"],
)
def test_a_gradient_does_not_slip_past_a_hook(program, message):
    with torch.no_grad():
        traced = ts.trace(program, torch.ones(2))
    result = traced(torch.ones(2, requires_grad=True) * 2)
    assert result.tolist() == [2, 2]
    with pytest.raises(NotImplementedError, match=message):
        result.sum().backward()


@pytest.mark.parametrize(
    "function",
    [hooked, lambda x: hooked(x.float(), "retain_grad"), lambda x: x.grad_fn.register_prehook(print) and x],
    ids=["hook", "retain_grad", "grad_fn"],
)
def test_a_hook_on_an_argument_is_refused(function):
    with pytest.raises(ts.CompileError, match=r"\(\) on an argument or a weight(.|\n)*test_tracing.py"):
        ts.trace(function, torch.ones(2, requires_grad=True) * 2)


def test_a_method_can_be_overridden_on_the_instance_and_restored():
    class Outer(Passes):
        def forward(self, x):
            return self.step(x) + 1

        def step(self, x):
            return x

    traced = ts.trace(Outer(), ONES)
    traced.step = torch.neg
    assert_close([traced(ONES), traced.step(ONES)], [0 * ONES, -ONES])
    del traced.step
    assert_close([traced(ONES), traced.step(ONES)], [2 * ONES, ONES])
    with pytest.raises(AttributeError):
        del traced.step


def test_trace_module_and_keywords():
    model, (x,) = Block().eval(), rows(3)[0]
    loaded = reloaded(
        ts.trace_module(model, {"forward": {"x": x[:2]}, "embed": {"x": x}}, example_inputs_is_kwarg=True)
    )
    assert_close([loaded(x), loaded.embed(x=x)], [model(x), model.embed(x)])


class Exporting(Block):
    @ts.export
    def embed_often(self, x, times: int):
        for _ in range(times):
            x = self.embed(x)
        return x


def test_an_exported_method_is_scripted():
    model, (x,) = Exporting().eval(), rows(3)[0]
    with torch.inference_mode():
        assert_close(reloaded(ts.trace(model, x + 1)).embed_often(x, 2), model.embed_often(x, 2))


def halve(x):
    while x.abs().max() > 1:
        x = x / 2
    return x


class Halver(nn.Module):
    def forward(self, x):
        return halve(x)


@pytest.mark.parametrize("mark", [ts.script, ts.script_if_tracing, torch.jit.script, torch.jit.script_if_tracing])
def test_a_scripted_function_keeps_its_control_flow_in_a_trace(mark):
    callee = mark(halve)
    agrees(lambda x: callee(x + 1) * 3, (torch.randn(3) * 99,), compile=saved_after(torch.zeros(3)))


def test_compiled_submodules_are_called_whole():
    model = nn.Sequential(ts.script(Halver()), Block(), ts.trace(gate, torch.ones(2, 4))).eval()
    traced = ts.trace(model, torch.zeros(2, 4))
    with torch.no_grad():
        for x in (torch.randn(3, 4) * 99, torch.randn(3, 4)):
            assert_close(traced(x), gate(model[1](halve(x))))


def test_a_trace_inside_scripted_code_is_extended_too():
    inner = ts.trace(gate, torch.ones(3))

    def repeated(x, times: int):
        for _ in range(times):
            x = inner(x * -3)
        return x

    assert_close(ts.script(repeated)(torch.ones(3), 2), gate(gate(torch.ones(3) * -3) * -3))


def test_is_tracing_is_true_in_the_traced_thread_alone():
    def function(x):
        with ThreadPoolExecutor(1) as pool:
            elsewhere = pool.submit(lambda: (ts.is_tracing(), torch.jit.is_tracing(), type(len(x)) is int)).result()
        return x, ts.is_tracing(), torch.jit.is_tracing(), ts.is_scripting(), elsewhere

    assert ts.trace(function, torch.ones(2))(torch.ones(2))[1:] == (True, True, False, (False, False, True))
    assert not ts.is_tracing()


def test_tracing_leaves_the_random_stream_and_a_trace_draws_anew():
    before = torch.get_rng_state()
    traced = ts.trace(lambda x: x + torch.rand_like(x), torch.zeros(8))
    assert torch.equal(before, torch.get_rng_state())
    assert not torch.equal(traced(torch.zeros(8)), traced(torch.zeros(8)))


class Remembers(nn.Module):
    def __init__(self, history, change=lambda self, x: self.history.append(x)):
        super().__init__()
        self.history, self.change = history, change
        self.layers = nn.ModuleList([nn.Tanh()])
        self.register_buffer("last", torch.zeros(2))

    def forward(self, x):
        self.change(self, x)
        for layer in self.layers:
            x = layer(x)
        return x


@pytest.mark.parametrize(
    ("history", "change"),
    [
        (collections.deque([1]), lambda self, x: self.history.append(x)),
        (list(range(100)), lambda self, x: self.history.pop()),
        (types.SimpleNamespace(last=None), lambda self, x: setattr(self.history, "last", x)),
        (1, lambda self, x: delattr(self, "history")),
        (1, lambda self, x: self._buffers.update(last=x)),
    ],
)
def test_a_change_that_a_trace_cannot_repeat_is_refused_and_undone(history, change):
    model = Remembers(copy.copy(history), change)
    with pytest.raises(ts.CompileError, match="(changes|change to the attribute) (history|last)"):
        ts.trace(model, ONES)
    assert model.history == history


def test_lists_of_values_and_of_layers_may_grow():
    model = Remembers([None] * 64, lambda self, x: self.history.append(None))
    eager, traced = copy.deepcopy(model), ts.trace(model, ONES)
    for _ in range(2):
        assert_close(traced(ONES), eager(ONES))
        for each in (eager, traced):
            each.eval().layers.append(nn.Sigmoid())
    assert traced.history == eager.history


def test_refusals_name_the_line_and_leave_python_as_it_was():
    length = len
    with pytest.raises(ts.CompileError, match=r"data_ptr(.|\n)*test_tracing.py"):
        ts.trace(lambda x: x + x.data_ptr(), torch.ones(2))
    with pytest.raises(ts.CompileError, match="the argument gains"):
        ts.trace(lambda x, gains: x * max(gains), (torch.ones(2), {2, 3}))
    with pytest.raises(ts.CompileError, match="from C\\+\\+"):
        theirs = torch.jit.script(nn.ReLU())
        ts.trace(lambda x: theirs(x), torch.ones(2))
    with pytest.raises(ts.CompileError, match=r"vmap(.|\n)*test_tracing.py"):
        ts.trace(lambda x: torch.vmap(torch.sum)(x), torch.ones(2, 2))
    with pytest.raises(RuntimeError, match="example_inputs"):
        ts.trace(gate)
    assert len is length and not torch.jit.is_tracing()


def test_a_saved_trace_runs_without_torch(tmp_path):
    model, (x,) = Block().eval(), rows(3)[0]
    ts.trace(model, x[:2]).save(tmp_path / "model.ts")
    source = f"""
        import numpy as np, tensorscript as ts
        print(ts.load({str(tmp_path / "model.ts")!r})(np.array({x.tolist()}, "float32")).tolist())
    """
    assert_close(torch.tensor(eval(run_script(tmp_path, source, hide_torch=True))), model(x))
