"""`torch.compile`, modules of `torch.fx`, and `torch.ops.aten` in source."""

import copy
import importlib.metadata

import pytest
import torch
from oracle import agrees, assert_close
from torch import nn
from torch.utils.checkpoint import checkpoint

import tensorscript as ts
from tensorscript.dialects.terms import Opaque
from tensorscript.dynamo import backend
from tensorscript.frontend import library
from tensorscript.frontend.python.wrappers import unwrap

aten = torch.ops.aten


class Steep(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.tanh()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0]


class Broken(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4)), nn.Linear(4, 2)

    def forward(self, x, total):
        h = Steep.apply(self.first(x))
        with torch.no_grad():
            total += h.sum()
        torch._dynamo.graph_break()
        return checkpoint(self.last, h, use_reentrant=False).view(max(x.shape[0], 2) * 2)


def test_the_backend_trains_with_any_size_across_a_graph_break():
    (entry,) = importlib.metadata.entry_points(group="torch_dynamo_backends", name="tensorscript")
    assert entry.load() is backend
    eager = Broken()
    twin = copy.deepcopy(eager)
    compiled, totals = torch.compile(twin, backend="tensorscript", dynamic=True), torch.zeros(2)
    for rows in (5, 6):
        x = torch.randn(rows, 3)
        results = [each(x, total) for each, total in ((compiled, totals[0]), (eager, totals[1]))]
        assert_close(*results)
        sum(result.square().sum() for result in results).backward()
    assert_close(totals[0], totals[1])
    assert_close(*((dict(each.state_dict()), each.first[0].weight.grad) for each in (twin, eager)), 1e-3)


def test_a_graph_module_as_a_submodule_follows_its_graph():
    graph = torch.fx.symbolic_trace(nn.Sequential(nn.Linear(3, 3), nn.ReLU()))
    model, x = nn.Sequential(graph, nn.Tanh()), torch.randn(2, 3)
    compiled = ts.script(model)
    assert_close(compiled(x), model(x))
    output = graph.graph.output_node()
    with graph.graph.inserting_before(output):
        output.args = (graph.graph.call_function(torch.neg, output.args),)
    graph.recompile()
    for each in (compiled, ts.freeze(compiled.eval())):
        assert_close(each(x), model(x))


def test_all_of_core_aten_has_a_definition():
    names = (
        name.removeprefix("aten::").partition(".") for name in torch._C._dispatch_get_all_op_names() if "aten::" in name
    )
    overloads = [getattr(getattr(aten, name), overload or "default") for name, _, overload in names]
    core = [each for each in overloads if torch.Tag.core in each.tags]
    assert len(core) > 150
    assert [each for each in core if isinstance(library.builtin_term(unwrap(each)), Opaque)] == []


def by_schema(x, w):
    spectrum = aten._fft_r2c(x, [2, 3], 1, True)
    return (
        aten.elu(x, 2.0, 3.0, 0.5),
        aten.split.Tensor(x, 3, 1),
        aten.mse_loss(x, x * 2, 2),
        aten._to_copy(x, dtype=torch.float64),
        aten.to.dtype(aten.mT(x), torch.half, False, False, torch.contiguous_format),
        aten.copy(x, x[0]),
        aten.sym_size(x, 1),
        aten.native_dropout(x, 0.5, False),
        aten._native_batch_norm_legit.no_stats(x, w, None, True, 0.1, 1e-5),
        aten._safe_softmax(x.masked_fill(x[..., :1] > 0, -torch.inf), -1),
        aten._cdist_forward(x, x + 1, 1.0, None),
        aten._fft_c2r(aten._fft_c2c(spectrum, [1], 2, False), [2, 3], 0, 6),
        aten.empty_strided([2, 3], [1, 2]).stride(),
    )


def backward_operators(x, w):
    g, everything = x.cos(), [True, True, True]
    layer, group = (
        aten.native_layer_norm(x, [6], x[0, 0, 0], x[0, 0, 1], 1e-5),
        aten.native_group_norm(x, w, w, 2, 4, 30, 2, 1e-5),
    )
    pooled, places = aten.max_pool2d_with_indices(x, [2, 2], [1, 1])
    tokens = torch.tensor([[1, 0, 1, 3], [2, 2, 2, 0]])
    return (
        layer,
        group,
        aten.native_layer_norm_backward(g, x, [6], layer[1], layer[2], x[0, 0, 0], x[0, 0, 1], everything),
        aten.native_group_norm_backward(g, x, group[1], group[2], w, 2, 4, 30, 2, everything),
        aten.convolution_backward(
            g[:, :2], x, g[..., :3, :3], [2], [1, 1], [1, 1], [1, 1], False, [0, 0], 1, everything
        ),
        aten.max_pool2d_with_indices_backward(pooled, x, [2, 2], [1, 1], [0, 0], [1, 1], False, places),
        aten.avg_pool2d_backward(g, x, [3, 3], [1, 1], [1, 1], False, False, None),
        aten._adaptive_avg_pool2d_backward(g[..., :2, :4], x),
        aten.embedding_dense_backward(g[:, :, 0], tokens, 5, 0, True),
    )


@pytest.mark.parametrize("program", [by_schema, backward_operators])
def test_operators_take_their_arguments_by_schema(program):
    agrees(program, (torch.randn(2, 4, 5, 6), torch.randn(4)))


def doubled_until(x, limit):
    torch._assert_async(x.isfinite().all(), "not finite")
    torch._check(limit > 0)
    (x,) = torch.while_loop(lambda v: v.sum() < limit, lambda v: (v * 2,), (x,))
    return torch.cond(x[0] > 3, torch.neg, torch.exp, (x,))


def test_control_flow_and_assertions():
    compiled = ts.script(doubled_until)
    assert compiled(torch.ones(2), 7).tolist() == [-4, -4]
    with pytest.raises(RuntimeError, match="not finite"):
        compiled(torch.full((2,), torch.nan), 7)


def test_a_device_as_dynamo_spells_it():
    def program(x):
        return x + torch.ones(2, device=torch.device(type="cpu")), torch.device("cpu", 0).index

    assert_close(ts.script(program)(torch.ones(2)), program(torch.ones(2)))


def test_a_graph_that_cannot_be_compiled_runs_as_eager_and_says_so(monkeypatch):
    def step(weights):
        weights[0].mul_(2)
        torch._foreach_add_(weights, 1.0)

    monkeypatch.delenv("TENSORSCRIPT_CALL_TORCH")
    compiled, weights = torch.compile(step, backend="tensorscript"), [torch.ones(2), torch.ones(3)]
    with pytest.warns(Warning, match="runs as eager PyTorch: .*_foreach_add_"):
        compiled(weights)
    compiled(weights)
    assert_close(weights, [torch.full((2,), 7.0), torch.full((3,), 3.0)])


@torch.no_grad()
def test_the_fast_paths_of_attention_through_the_backend():
    layer, x = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval(), torch.randn(2, 5, 8)
    padding = torch.arange(5) >= torch.tensor([[5], [3]])

    def program(x):
        return layer(x), layer(x, src_key_padding_mask=padding), layer.self_attn(x, x, x)

    assert_close(torch.compile(program, backend="tensorscript")(x), program(x))
