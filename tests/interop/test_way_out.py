"""torch's own tools see through compiled code that has its source."""

import copy
import io

import pytest
import torch
from onnx.reference import ReferenceEvaluator
from oracle import assert_close
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

import tensorscript as ts

pytestmark = pytest.mark.filterwarnings("ignore")


def bend(x):
    return x.sin() * 2


class Outer(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return x + self.inner(x)


def with_a_hook():
    model = nn.Sequential(nn.Linear(3, 3), Outer(nn.Tanh())).eval()
    model[0].register_forward_hook(lambda module, args, result: result * 3)
    return model


def whole_graph(model, x):
    torch._dynamo.reset()
    return torch.compile(model, backend="eager", fullgraph=True)


TOOLS = {
    "torch.jit.trace": torch.jit.trace,
    "make_fx": lambda model, x: make_fx(model)(x),
    "export": lambda model, x: torch.export.export(model, (x,)).module(),
    "Dynamo": whole_graph,
    "vmap": lambda model, x: torch.vmap(model),
    "jvp": lambda model, x: lambda y: torch.func.jvp(model, (y,), (x,)),
}
KINDS = {
    "function": lambda: (bend, ts.script(bend)),
    "module": lambda: (model := with_a_hook(), ts.script(model)),
    "frozen": lambda: (model := with_a_hook(), ts.freeze(ts.script(model))),
    "trace": lambda: (model := Outer(Outer(nn.Linear(3, 3))), ts.trace(model, torch.ones(2, 3))),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_tool_gets_the_right_graph(kind):
    (eager, compiled), x, y = KINDS[kind](), torch.randn(2, 3), torch.randn(2, 3)
    compiled(x)
    for name, tool in TOOLS.items():
        assert_close(tool(Outer(compiled), x)(y), tool(Outer(eager), x)(y), where=name)


def test_another_device_and_autocast_run_as_eager_and_say_so(monkeypatch):
    monkeypatch.setattr("tensorscript.jit.compile_log._warned_of", set())
    compiled, x = ts.script(nn.Linear(3, 2)), torch.ones(4, 3)
    elsewhere = copy.deepcopy(compiled).to("meta")
    with pytest.warns(RuntimeWarning, match="runs as eager") as caught:
        assert elsewhere(x.to("meta")).is_meta and elsewhere(input=x.to("meta")).shape == (4, 2)
        with torch.autocast("cpu"):
            assert compiled(x).dtype == torch.bfloat16
    assert len(caught) == 2


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv1d(2, 4, 3, padding=1), nn.BatchNorm1d(4), nn.ELU(), nn.MaxPool1d(2))
        self.blocks = nn.ModuleList([nn.Linear(12, 12), nn.LayerNorm(12)])

    def forward(self, x, scale: float = 2.0):
        h = self.stem(x).view(x.size(0), -1)
        for block in self.blocks:
            h = block(h).relu() + h
        first, second = h.to(torch.float64).chunk(2, 1)
        return torch.cat([first * scale, second[:, 1:].softmax(-1)], 1) if x.dim() == 3 else h


def reopened(save, made):
    save(made, file := io.BytesIO())
    return ts.load(io.BytesIO(file.getvalue()))


WITHOUT_SOURCE = {
    "saved": lambda model, x: reopened(ts.save, ts.script(model)),
    "saved trace": lambda model, x: reopened(ts.save, ts.trace(model, x)),
    "scripted archive": lambda model, x: reopened(torch.jit.save, torch.jit.script(model)),
    "traced archive": lambda model, x: reopened(torch.jit.save, torch.jit.trace(model, x)),
    "pt2": lambda model, x: ts.script(torch.export.export(model, (x,), dynamic_shapes=({0: torch.export.Dim.AUTO},))),
}


@pytest.mark.parametrize("kind", WITHOUT_SOURCE)
def test_the_tools_see_through_code_without_source_too(kind):
    model, x, y = Gated().eval(), torch.randn(2, 2, 6), torch.randn(5, 2, 6)
    loaded = WITHOUT_SOURCE[kind](model, x)
    loaded(x)
    assert_close(torch.jit.trace(loaded, x)(y), model(y))
    for name in ("make_fx", "export", "jvp"):
        assert_close(TOOLS[name](loaded, x)(y[:2]), TOOLS[name](model, x)(y[:2]), where=name)
    assert_close(torch.vmap(loaded)(y.expand(3, -1, -1, -1)), model(y).expand(3, -1, -1))


class Prying(nn.Module):
    def forward(self, x):
        return x.__class__.__init__


def test_code_without_source_reaches_only_what_the_compiler_knows():
    with pytest.raises(ts.CompileError, match="Tensor.__class__"):
        torch.vmap(reopened(ts.save, ts.script(Prying())))(torch.ones(2))


def test_code_without_source_says_that_it_cannot_leave_the_cpu():
    loaded, x = reopened(ts.save, ts.script(nn.Linear(3, 3))), torch.ones(2, 3)
    want = loaded(x)
    with torch.autocast("cpu"), pytest.raises(ts.CompileError, match="lacks its source"):
        loaded(x)
    with pytest.raises(ts.CompileError, match="is on meta"):
        loaded(x.to("meta"))
    torch._dynamo.reset()
    assert_close(torch.compile(Outer(loaded), backend="eager")(x), x + want)


def test_dynamo_keeps_the_hooks_of_a_trace():
    model, x = Outer(Outer(nn.Tanh())), torch.ones(2)
    model.inner.register_forward_hook(lambda module, args, result: result * 3)
    torch._dynamo.reset()
    assert_close(torch.compile(Outer(ts.trace(model, x)), backend="eager")(x), x + model(x))


class Patched(nn.Module):
    def forward(self, x):
        y = x * 2
        row, halves = y[1], y.chunk(2, 1)
        y[:, 0] = 1.0
        y[:, 1:] += x[:, :1]
        halves[1].t()[0].mul_(3)
        return y + row, halves[0]


@pytest.mark.parametrize("kind", WITHOUT_SOURCE)
def test_onnx_keeps_writes_through_views(kind):
    x, y, file = torch.randn(2, 4), torch.randn(5, 4), io.BytesIO()
    loaded = WITHOUT_SOURCE[kind](Patched(), x)
    torch.onnx.export(loaded, (x,), file, dynamo=False, input_names=["x"], dynamic_axes={"x": [0]})
    results = ReferenceEvaluator(file.getvalue()).run(None, {"x": y.numpy()})
    assert_close(tuple(map(torch.from_numpy, results)), Patched()(y))


@pytest.mark.parametrize("kind", WITHOUT_SOURCE)
def test_export_finds_the_parameters_of_code_without_source(kind):
    loaded, y = WITHOUT_SOURCE[kind](Patched(), torch.randn(2, 4)), torch.randn(5, 4)
    for shapes in (({0: torch.export.Dim.AUTO},), {"x": {0: torch.export.Dim.AUTO}}):
        assert_close(torch.export.export(loaded, (y[:3],), dynamic_shapes=shapes).module()(y), Patched()(y))
