"""torch's own tools see through compiled code that has its source."""

import copy
import io

import pytest
import torch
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
    monkeypatch.setattr("tensorscript.jit.eager._warned_of", set())
    compiled, x = ts.script(nn.Linear(3, 2)), torch.ones(4, 3)
    elsewhere = copy.deepcopy(compiled).to("meta")
    with pytest.warns(RuntimeWarning, match="runs as eager") as caught:
        assert elsewhere(x.to("meta")).is_meta and elsewhere(input=x.to("meta")).shape == (4, 2)
        with torch.autocast("cpu"):
            assert compiled(x).dtype == torch.bfloat16
    assert len(caught) == 2


def test_code_without_source_says_that_it_cannot():
    loaded, x = ts.load(io.BytesIO(ts.script(nn.Linear(3, 3)).save_to_buffer())), torch.ones(2, 3)
    want = loaded(x)
    for name in ("torch.jit.trace", "make_fx", "vmap", "jvp"):
        with pytest.raises(ts.CompileError, match="lacks its source"):
            TOOLS[name](Outer(loaded), x)(x)
    with pytest.raises(ts.CompileError, match="is on meta"):
        loaded(x.to("meta"))
    torch._dynamo.reset()
    assert_close(torch.compile(Outer(loaded), backend="eager")(x), x + want)


def test_dynamo_keeps_the_hooks_of_a_trace():
    model, x = Outer(Outer(nn.Tanh())), torch.ones(2)
    model.inner.register_forward_hook(lambda module, args, result: result * 3)
    torch._dynamo.reset()
    assert_close(torch.compile(Outer(ts.trace(model, x)), backend="eager")(x), x + model(x))
