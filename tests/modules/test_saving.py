import collections
import dataclasses
import datetime
import decimal
import fractions
import functools
import io
import json
import logging
import os
import pathlib
import pickle
import re
import sys
import threading
import tracemalloc
import zipfile

import numpy as np
import pytest
import safetensors
import torch
import torch.nn.functional as F
from oracle import assert_close, run_script
from records import Mode, Output
from torch import Tensor, nn

import tensorscript as ts

X = torch.linspace(-1, 1, 6).reshape(2, 3)
TABLE = torch.arange(3.0)


@dataclasses.dataclass
class Options:
    gain: float

    def apply(self, x):
        return x * self.gain


@ts.interface
class Stage(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        pass


class Model(nn.Module):
    stage: Stage

    def __init__(self):
        super().__init__()
        self.first, self.second, self.stage = nn.Linear(3, 3), nn.Linear(3, 3), nn.Tanh()
        self.second.weight = self.first.weight
        self.register_buffer("total", torch.zeros(2, 3), persistent=False)
        self.register_buffer("row", self.total[1])
        self.mode, self.options, self.calls, self.dtype = Mode.SCALED, Options(0.5), 0, torch.float64
        self.steps = [F.relu, functools.partial(F.softmax, dim=1), self.options.apply, lambda x: x + TABLE]
        self.last = Output(torch.ones(3), 0)
        self.stage.register_forward_hook(lambda module, args, result: result * 2)

    def forward(self, x):
        self.calls += 1
        x = self.stage(self.second(self.first(x)))
        for step in self.steps:
            x = step(x)
        self.total += x.sum(0)
        x = x * 3 if self.mode is Mode.SCALED else x
        self.last = Output((x + self.row).to(self.dtype) + self.last.value.sum(), self.calls)
        return self.last

    @ts.export
    def reset(self):
        self.calls = 0


def saved(module, **keywords):
    stream = io.BytesIO()
    ts.save(module, stream, **keywords)
    return stream.getvalue()


def reloaded(module):
    return ts.load(io.BytesIO(saved(module)))


@pytest.mark.parametrize(
    "again",
    [
        lambda m: reloaded(reloaded(m)),
        lambda m: pickle.loads(pickle.dumps(ts.freeze(m))),
        lambda m: reloaded(m).clone(),
    ],
    ids=["twice", "frozen and pickled", "cloned"],
)
@torch.no_grad()
def test_code_state_and_sharing_survive(again):
    model = Model().eval()
    loaded = again(ts.script(model))
    for x in (X, X[:1]):
        got = loaded(x)
        assert_close(got, model(x))
    assert got.calls == loaded.calls == 2 and isinstance(loaded, Model) and isinstance(loaded.first, nn.Linear)
    assert loaded.first.weight is loaded.second.weight and loaded.first.class_type == loaded.second.class_type
    assert_close(dict(loaded.state_dict()), dict(model.state_dict()))
    loaded.reset()
    assert loaded.calls == 0
    with pytest.raises(ts.CompileError, match="Stage"):
        loaded.stage = nn.Bilinear(1, 1, 1)


@torch.no_grad()
def test_a_loaded_module_is_a_child_of_a_new_one():
    inner = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3))
    compiled = ts.script(nn.Sequential(reloaded(ts.script(inner)), nn.ReLU()))
    for mode in (True, False):
        assert_close(compiled.train(mode)(X), inner.train(mode)(X).relu())


@torch.no_grad()
def test_it_runs_without_torch_or_source(tmp_path):
    model = Model()
    ts.script(model).save(tmp_path / "model.ts")
    source = """
        import json, pickle, numpy as np, tensorscript as ts
        model = ts.freeze(pickle.loads(pickle.dumps(ts.load(sys.argv[1]))).eval())
        x = np.linspace(-1, 1, 6, dtype=np.float32).reshape(2, 3)
        model(x)
        print(json.dumps([model(x).value.tolist(), model.calls, list(model.state_dict())]))
    """
    value, calls, names = json.loads(run_script(tmp_path, source, tmp_path / "model.ts", hide_torch=True))
    model(X)
    assert_close(np.array(value), model(X).value.numpy())
    assert (calls, names) == (2, list(model.state_dict()))


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale, self.counts, self.steps = np.sqrt(2.0), np.arange(3), torch.arange(3)

    def forward(self, x):
        self.counts = self.counts + 1
        return x * self.scale, self.counts / 2, self.steps / 2


def test_arrays_among_the_tensors_keep_numpys_rules_without_torch(tmp_path):
    model = Mixed().eval()
    ts.script(model).save(tmp_path / "model.ts")
    source = """
        import numpy as np, tensorscript as ts
        model = ts.load(sys.argv[1])
        for each in (model, model, ts.freeze(model)):
            print(*[part.dtype for part in each(np.ones(np.random.randint(2, 99), np.float32))])
    """
    assert run_script(tmp_path, source, tmp_path / "model.ts", hide_torch=True) == "float32 float64 float32\n" * 3


class Rotates(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("phase", torch.polar(torch.ones(3), TABLE))
        self.register_buffer("tail", self.phase[1:])
        self.gain = self.tied = nn.Parameter(torch.tensor(2 + 1j))
        self.shift, self.last = 0.5j, torch.zeros(3, dtype=torch.complex64)

    def forward(self, x):
        self.phase.mul_(self.gain)
        self.last = self.last + self.phase * x[0] + self.shift
        return torch.view_as_real(self.last + self.tail.sum())


@torch.no_grad()
def test_complex_tensors_and_numbers_survive_with_and_without_torch(tmp_path):
    model = Rotates()
    ts.script(model).save(tmp_path / "model.ts")
    loaded, wanted = reloaded(ts.load(tmp_path / "model.ts")), [model(X), model(X)]
    assert_close([loaded(X), loaded(X)], wanted)
    assert_close(dict(loaded.state_dict()), dict(model.state_dict()))
    assert loaded.gain is loaded.tied and isinstance(loaded.gain, nn.Parameter) and loaded.gain.requires_grad
    source = """
        import pickle, numpy as np, tensorscript as ts
        model = ts.freeze(pickle.loads(pickle.dumps(ts.load(sys.argv[1]))).eval())
        print([model(np.linspace(-1, 1, 6, dtype=np.float32).reshape(2, 3)).tolist() for _ in range(2)])
    """
    printed = run_script(tmp_path, source, tmp_path / "model.ts", hide_torch=True)
    assert_close(torch.tensor(json.loads(printed)), torch.stack(wanted))


class Pair(tuple):
    pass


def test_attributes_come_back_as_python_can_use_them():
    model = nn.Identity()
    model.best, model.pair, model.groups = X.max(0), Pair((1, 2)), collections.defaultdict(list)
    model.constants = (torch.complex64, torch.channels_last, torch.strided)
    loaded = reloaded(ts.script(model))
    assert_close(loaded.best.indices, model.best.indices)
    assert (loaded.pair, loaded.groups["new"], loaded.constants) == ((1, 2), [], model.constants)


@pytest.mark.parametrize(
    "again",
    [reloaded, ts.freeze, lambda m: m.clone(), lambda m: ts.freeze(reloaded(m))],
    ids=["saved", "frozen", "cloned", "both"],
)
@pytest.mark.parametrize(
    "pair",
    [
        lambda memory: (torch.from_numpy(memory), memory),
        lambda memory: (memory[1:], torch.from_numpy(memory)),
        lambda memory: (torch.from_numpy(memory[:1]), torch.from_numpy(memory)),
        lambda memory: (torch.from_numpy(memory), torch.from_numpy(memory[1:])),
        lambda memory: (nn.Parameter(tensor := torch.tensor(memory), False), tensor[1]),
        lambda memory: (turned := memory.T.copy(order="F"), turned[1]),
    ],
)
def test_memory_stays_shared_however_it_came_to_be(pair, again):
    model = nn.Identity().eval()
    model.one, model.other = pair(np.arange(6.0).reshape(2, 3))
    loaded = again(ts.script(model))
    for each in (model, loaded):
        each.one[...] += 10
    assert_close((loaded.one, loaded.other), (model.one, model.other))


def test_a_tensor_keeps_its_order_in_memory_its_repeats_and_its_gaps():
    model = nn.Conv2d(3, 4, 2).to(memory_format=torch.channels_last)
    model.register_buffer("turned", (X > 0).T)
    model.register_buffer("expanded", TABLE.clone().expand(5, 3))
    model.register_buffer("gaps", X.clone()[:, ::2])
    got, want = reloaded(ts.script(model)).state_dict(), model.state_dict()
    assert_close(dict(got), dict(want))
    assert [tensor.stride() for tensor in got.values()] == [tensor.stride() for tensor in want.values()]


@pytest.mark.parametrize("file", [None, io.StringIO(), b"model.ts"])
def test_save_names_what_it_takes_for_a_file(file):
    with pytest.raises(TypeError, match="a path or a file that is open in binary mode"):
        ts.save(ts.script(nn.ReLU()), file)


@pytest.mark.parametrize("tensor", [torch.eye(2).to_sparse(1), X.to(torch.float8_e5m2), (X * 1j).conj().imag])
def test_a_buffer_that_the_format_cannot_hold_is_not_dropped(tensor):
    model = nn.Identity()
    model.register_buffer("table", tensor)
    with pytest.raises(RuntimeError, match=r"without one of its parameters or buffers: self\.table"):
        saved(ts.script(model))


def test_a_call_from_another_thread_waits_for_the_save():
    compiled = ts.script(Mixed())
    compiled(X)
    caller = threading.Thread(target=compiled, args=(X,))

    class Slow(io.BytesIO):
        def write(self, data):
            if caller.ident is None:
                caller.start()
                caller.join(0.5)
            assert compiled.counts[0] == 1
            return super().write(data)

    ts.save(compiled, Slow())
    caller.join()
    assert compiled.counts[0] == 2


def test_extra_files():
    wanted = {"labels": ""}
    ts.load(io.BytesIO(saved(ts.script(nn.ReLU()), _extra_files={"labels": "cat"})), _extra_files=wanted)
    assert wanted == {"labels": b"cat"}


class Asks(nn.Module):
    @ts.ignore
    def ask(self, x):
        return x

    def forward(self, x):
        return self.ask(x)


def test_a_failed_save_leaves_the_old_file(tmp_path):
    (tmp_path / "model.ts").write_text("old")
    with pytest.raises(ts.CompileError, match=r"Asks\.ask, which is marked `ignore`"):
        ts.save(ts.script(Asks()), tmp_path / "model.ts")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_saving_keeps_links_and_permissions(tmp_path):
    (tmp_path / "real.ts").touch(0o600)
    (tmp_path / "link.ts").symlink_to("real.ts")
    ts.save(ts.script(nn.ReLU()), tmp_path / "link.ts")
    assert (tmp_path / "link.ts").is_symlink() and (tmp_path / "real.ts").stat().st_mode & 0o777 == 0o600
    assert_close(ts.load(tmp_path / "real.ts")(X), X.relu())
    with pytest.raises(FileNotFoundError, match="folder to save to"):
        ts.save(ts.script(nn.ReLU()), tmp_path / "absent" / "model.ts")


def test_a_pipe_is_a_file_too():
    ours, theirs = os.pipe()
    with open(ours, "rb") as source:
        with open(theirs, "wb") as target:
            ts.save(ts.script(nn.ReLU()), target)
        assert_close(ts.load(source)(X), X.relu())


def test_an_ignored_method_that_compiled_code_does_not_need():
    class Shows(Asks):
        def forward(self, x):
            return x + 1 if ts.is_scripting() else self.ask(x)

    assert_close(reloaded(ts.script(Shows()))(X), X + 1)


def test_a_function_is_saved_as_a_module(monkeypatch):
    def scaled(x, gain=2):
        return x.relu() * gain

    loaded = reloaded(ts.script(scaled))
    assert_close((loaded(X), loaded(X, gain=3)), (scaled(X), scaled(X, 3)))
    monkeypatch.setattr("tensorscript.frontend.program.EAGER_FUNCTIONS", 0)
    with pytest.raises(TypeError, match="NumPy"):
        saved(ts.script(lambda x: np.exp(x)))


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int64, torch.float16, torch.bfloat16, torch.float64])
def test_the_weights_are_safetensors(dtype):
    model = nn.Identity()
    for name, tensor in {"empty": X[:0], "one": X[0, 0].clone(), "turned": X.clone().T}.items():
        model.register_buffer(name, tensor.to(dtype))
    data = saved(ts.script(model))
    assert_close(dict(ts.load(io.BytesIO(data)).state_dict()), dict(model.state_dict()))
    found = safetensors.deserialize(zipfile.ZipFile(io.BytesIO(data)).read("weights.safetensors"))
    assert {name: entry["shape"] for name, entry in found} == {
        "self.empty": [0, 3],
        "self.one": [],
        "self.turned": [3, 2],
    }


class Checks(nn.Module):
    def forward(self, x):
        if x.sum() > 100:
            raise ValueError("too large")
        return x


def test_no_folder_of_this_machine_leaves_it_and_errors_keep_their_lines():
    compiled = ts.script(nn.Sequential(Checks(), nn.Linear(3, 3)).eval())
    line = Checks.forward.__code__.co_firstlineno + 2
    contents = [saved(compiled), saved(ts.trace(Checks(), X)), pickle.dumps(compiled)]
    for folder in (pathlib.Path(__file__).parents[2], pathlib.Path(torch.__file__).parents[2], sys.prefix):
        assert not any(os.fsencode(f"{folder}/") in content for content in contents)
    loaded = reloaded(reloaded(compiled))
    with pytest.raises(ValueError) as caught:
        loaded(X + 100)
    assert f"at test_saving.py:{line}" in "".join([str(caught.value), *getattr(caught.value, "__notes__", ())])
    assert b'"site-packages/torch/nn/modules/linear.py"' in saved(loaded)


VALUES = {
    "raw": (b"\0\xff", bytearray(b"ab"), {b"key": [pathlib.PurePosixPath("data")]}),
    "folder": pathlib.Path("größe/1"),
    "exact": [decimal.Decimal("0.10"), fractions.Fraction(-1, 3)],
    "when": (datetime.date(2020, 1, 2), datetime.datetime(2020, 1, 2, 3, tzinfo=datetime.UTC)),
    "ordered": collections.OrderedDict(b=frozenset({1}), a=np.dtype("float32"), c=np.int16),
    "__version__": "1.0",
}


def unpickled(module):
    return pickle.loads(pickle.dumps(module))


@pytest.mark.parametrize("again", [reloaded, unpickled])
def test_pythons_own_values_come_back_as_they_were(again):
    model = nn.Identity()
    vars(model).update(VALUES, same=VALUES["ordered"])
    loaded = again(again(ts.script(model)))
    assert repr({name: getattr(loaded, name) for name in VALUES}) == repr(VALUES) and loaded.same is loaded.ordered


def test_a_value_that_a_file_cannot_hold_is_never_mistaken_for_it():
    model = nn.ReLU().eval()
    model.log, model.patterns = logging.getLogger("model"), [re.compile("a")]
    loaded = ts.freeze(unpickled(reloaded(ts.script(model))))
    assert_close(loaded(X), X.relu())
    for use in (bool, str, "{}".format, lambda v: v == model.log, lambda v: v != 1, lambda v: v.info):
        for value in (loaded.log, loaded.patterns[0]):
            with pytest.raises((TypeError, AttributeError), match=r"not saved with the module.*self\.(log|patterns)"):
                use(value)


GAIN = [1.0]


def amplified(x):
    return x * GAIN[0]


class Tokenizer:
    def __init__(self, seen):
        self.pattern, self.seen = re.compile(r"\w+"), seen

    def __call__(self, text):
        return self.pattern.findall(text) * len(GAIN)


def renames(module, state, prefix, metadata):
    state[f"{prefix}renamed"] = state.pop(f"{prefix}linear.bias")


class Equipped(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.rnn, self.options, self.step = nn.Linear(3, 3), nn.GRU(3, 3), Options(0.5), amplified
        self.seen, self.log, self.library = [1], logging.getLogger("model"), json
        self.tokenizer, self.optimizer = Tokenizer(self.seen), torch.optim.SGD(self.parameters())
        self.register_state_dict_post_hook(renames)

    def forward(self, x):
        return self.step(self.options.apply(self.linear(x)))


@pytest.mark.parametrize("compile", [ts.script, lambda model: ts.trace(model, X)], ids=["scripted", "traced"])
@torch.no_grad()
def test_a_pickle_keeps_every_attribute(compile, monkeypatch):
    model = Equipped()
    wanted, message = model(X), pickle.dumps(compile(model))
    monkeypatch.setitem(globals(), "GAIN", [2.0])
    back = unpickled(pickle.loads(message))
    assert_close(back(X), wanted)
    assert back.options == model.options and back.log is model.log and back.library is json
    assert back.tokenizer("a b") == ["a", "b"] and back.tokenizer.seen is back.seen
    assert back.optimizer.param_groups[0]["params"][0] is back.linear.weight
    assert list(back.state_dict()) == list(model.state_dict())


@pytest.mark.parametrize("compile", [ts.script, lambda model: ts.freeze(ts.script(model))], ids=["scripted", "frozen"])
def test_a_pickle_keeps_the_attributes_of_tensors(compile):
    model = nn.Sequential(nn.Linear(3, 3), nn.Tanh()).eval()
    model.register_buffer("phases", torch.ones(2, dtype=torch.complex64))
    compiled = compile(model)
    compiled[0].weight.tag, compiled[0].weight.partner, compiled.phases.unit = "kept", compiled[0].bias, ["rad"]
    back = unpickled(unpickled(compiled))
    assert (back[0].weight.tag, back.phases.unit) == ("kept", ["rad"])
    assert back[0].weight.partner is back[0].bias
    assert not hasattr(back[0].bias, "tag")


@torch.no_grad()
def test_a_pickle_needs_no_source_and_names_what_it_cannot_hold(monkeypatch):
    model = Equipped()
    wanted, message = model(X), pickle.dumps(ts.script(model))
    model.lock = threading.Lock()
    with pytest.raises(TypeError, match=r"cannot pickle self\.lock"):
        pickle.dumps(ts.script(model))
    monkeypatch.delitem(globals(), "Tokenizer")
    assert_close(pickle.loads(message)(X), wanted)


def test_saving_takes_no_second_copy_of_a_tensor(tmp_path):
    model = nn.Identity()
    model.register_buffer("table", torch.rand(2000, 2000))
    model.register_buffer("turned", torch.rand(2000, 2000).T)
    compiled = ts.script(model)
    saved(ts.script(nn.Identity()))
    tracemalloc.start()
    try:
        ts.save(compiled, tmp_path / "model.ts")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    loaded = ts.load(tmp_path / "model.ts")
    assert peak < model.table.nbytes / 2 and all(map(torch.equal, loaded.buffers(), model.buffers()))


def test_what_a_trace_has_no_use_for_stays_out_of_its_unpickled_code():
    model = Checks().eval()
    model.tokenizer = Tokenizer([])
    back = ts.freeze(unpickled(ts.trace(model, X)))
    assert back.tokenizer("a") == ["a"] and "Tokenizer" not in str(back.graph)
