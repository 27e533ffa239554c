"""Programs of `torch.export`, as objects and as `.pt2` files."""

import collections
import copy
import io
import json
import zipfile

import pytest
import torch
from oracle import assert_close, run_script
from torch import nn
from torch.export import Dim, export

import tensorscript as ts

pytestmark = pytest.mark.filterwarnings("ignore")
Pair = collections.namedtuple("Pair", "first rest")
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="test_exported.Pair")


def saved(program, **options):
    torch.export.save(program, stream := io.BytesIO(), **options)
    stream.seek(0)
    return stream


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers, self.plain = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.LayerNorm(4)), torch.randn(4)
        self.tied = self.layers[0].weight
        self.register_buffer("calls", torch.zeros(()))
        self.register_buffer("gaps", torch.randn(8)[::2], persistent=False)

    def forward(self, x, extra, factor, *, shift=None):
        self.calls.add_(1), extra["y"].mul_(2)
        h = torch.cond(x.sum() > 0, torch.sin, torch.cos, (self.layers(x) @ self.tied,))
        with torch.no_grad():
            best = h.max(1).values
        _, grown = torch.while_loop(lambda i, v: i < 3, lambda i, v: (i + 1, v * 2), (torch.tensor(0), x))
        rest = [best, grown + self.plain + self.gaps + shift, None, len(x.shape), x.shape[0] // 2, (x > 0).nonzero()]
        return Pair(h.view(x.shape[0] * 2, -1).half() * factor, [*rest, {"z": x.masked_fill(x > 0, -torch.inf)}])


def arguments(rows, sign=1):
    return sign * torch.rand(rows, 4), {"y": torch.randn(2 * rows)}, 3


@pytest.fixture(scope="module")
def everything():
    rows = Dim("rows", min=4, max=9)
    sizes = ({0: rows}, {"y": {0: 2 * rows}}, None, None)
    return export(Everything(), arguments(5), {"shift": torch.ones(4)}, dynamic_shapes=sizes)


@pytest.mark.parametrize("is_decomposed", [False, True])
@torch.no_grad()
def test_a_file_gives_what_torch_gives(everything, is_decomposed):
    file, note = (
        saved(everything.run_decompositions() if is_decomposed else everything, extra_files={"a": "b"}),
        {"a": ""},
    )
    ours, theirs = ts.load(copy.copy(file), _extra_files=note), torch.export.load(file).module()
    assert note == {"a": b"b"} and ours.tied is ours.get_submodule("layers.0").weight
    for given in (arguments(4), arguments(7, -1)):
        twin, shift = copy.deepcopy(given), torch.randn(4)
        got, want = ours(*given, shift=shift), theirs(*twin, shift=shift)
        assert_close(got.first, want.first, 2e-3)
        assert_close((got.rest, given), (want.rest, twin))
    assert_close(dict(sorted(ours.state_dict().items())), dict(sorted(theirs.state_dict().items())))
    x, extra, factor = arguments(5)
    for given, reason in [
        (arguments(3), r"x.size\(0\) >= 4"),
        ((x, {"y": torch.ones(11)}, factor), r"extra\['y'\].size\(0\) to match"),
        ((x, extra, 4), "factor == 3"),
    ]:
        with pytest.raises(AssertionError, match=reason):
            ours(*given, shift=shift)


def test_a_program_shares_its_weights_trains_and_saves(tmp_path):
    model, x = nn.Sequential(nn.Conv1d(2, 4, 3), nn.GroupNorm(2, 4), nn.Dropout(0.0)), torch.randn(3, 2, 8)
    program = export(model, (x,))
    compiled, weights = ts.script(program.run_decompositions()), list(model.parameters())
    assert_close(*(torch.autograd.grad(each(x).sin().sum(), weights) for each in (compiled, model)), 1e-3)
    ts.save(ts.freeze(compiled.eval()), tmp_path / "a.ts")
    torch.export.save(program, tmp_path / "a.pt2")
    source = """
        import sys, numpy as np, tensorscript as ts
        print(*(ts.load(file)(np.linspace(0, 1, 48, dtype=np.float32).reshape(3, 2, 8))[1, 2, 3] for file in sys.argv[1:]))
    """
    printed = run_script(tmp_path, source, tmp_path / "a.ts", tmp_path / "a.pt2", hide_torch=True)
    want = model(torch.linspace(0, 1, 48).view(3, 2, 8))[1, 2, 3].item()
    assert list(map(float, printed.split())) == pytest.approx([want] * 2, abs=1e-4)


class Halves(nn.Module):
    def forward(self, x):
        return x.view(2, -1).sum(0)


def test_a_guard_in_python_is_kept():
    compiled = ts.script(export(Halves(), (torch.ones(8),), dynamic_shapes=({0: Dim.DYNAMIC},)))
    assert compiled(torch.ones(6)).tolist() == [2] * 3
    with pytest.raises(AssertionError, match="Guard failed"):
        compiled(torch.ones(7))


def edited(file, ending, change):
    with zipfile.ZipFile(file) as old, zipfile.ZipFile(stream := io.BytesIO(), "w") as new:
        for name in old.namelist():
            content = old.read(name)
            if name.endswith(ending):
                change(parsed := json.loads(content))
                content = json.dumps(parsed)
            new.writestr(name, content)
    return io.BytesIO(stream.getvalue())


def test_a_file_runs_nothing_that_it_names():
    file = saved(export(nn.Linear(2, 2), (torch.ones(2),)))
    for ending, change, reason in [
        ("weights_config.json", lambda j: j["config"]["bias"].update(use_pickle=True), "bias is kept as a pickle"),
        ("weights_config.json", lambda j: j["config"]["bias"]["tensor_meta"].update(sizes=[{"as_int": 9}]), "outside"),
        ("model.json", lambda j: j.update(guards_code=["__import__('os').getpid()"]), "guard that is not supported"),
        ("model.json", lambda j: j["schema_version"].update(major=9), "schema 9"),
    ]:
        with pytest.raises(ts.LoadError, match=reason):
            ts.load(edited(file, ending, change))
    renamed = edited(file, "model.json", lambda j: j["graph_module"]["graph"]["nodes"][0].update(target="os.system"))
    with pytest.raises(ts.CompileError, match="os.system is not supported"):
        ts.load(renamed)(torch.ones(2))
