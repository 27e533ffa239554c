"""Archives that torch.jit.save wrote. TorchScript itself is the oracle."""

import collections
import copy
import enum
import io
import json
import math
import pickle
import pickletools
import warnings
from typing import Any, Dict, Final, List, Optional, Tuple, Union

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from mutations import members_of, zipped
from oracle import assert_close, run_script
from records import Output
from torch import Tensor, nn

import tensorscript as ts
from tensorscript.dialects.terms import Builtin, Ref
from tensorscript.frontend.python.program import PythonProgram
from tensorscript.frontend.torchscript import builtins as tables
from tensorscript.passes.specialize.builtins import BUILTINS as IMPLEMENTED

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::torch.jit.TracerWarning")
X = torch.linspace(-1, 1, 6).reshape(2, 3)


def archived(module, **keywords):
    stream = io.BytesIO()
    torch.jit.save(module, stream, **keywords)
    return stream.getvalue()


def both(module):
    """Ours and TorchScript's, from one archive."""
    data = module if isinstance(module, bytes) else archived(module)
    return ts.load(io.BytesIO(data)), torch.jit.load(io.BytesIO(data))


@torch.no_grad()
def agree(module, *calls):
    ours, theirs = module if isinstance(module, tuple) else both(module)
    for arguments in calls:
        assert_close(ours(*copy.deepcopy(arguments)), theirs(*copy.deepcopy(arguments)))
    return ours


class Color(enum.Enum):
    RED = 1
    GREEN = 2


class Counter:
    def __init__(self, start: int):
        self.total = start

    def add(self, step: int) -> int:
        self.total += step
        return self.total

    @property
    def double(self) -> int:
        return self.total * 2

    def __enter__(self):
        self.total += 100

    def __exit__(self, kind: Any, value: Any, traceback: Any):
        self.total -= 99


with warnings.catch_warnings(action="ignore"):

    @torch.jit.interface
    class Stage(nn.Module):
        def forward(self, input: Tensor) -> Tensor:
            pass


def shift(module, inputs: Tuple[Tensor]) -> Tuple[Tensor]:
    return (inputs[0] + 1,)


def halve(x):
    return x / 2


class Model(nn.Module):
    stage: Stage
    last: Output
    gain: Final[float]

    def __init__(self):
        super().__init__()
        torch.jit.script(Counter)
        self.first, self.second, self.stage = nn.Linear(3, 3), nn.Linear(3, 3, bias=False), nn.Tanh()
        self.second.weight = self.first.weight
        self.second.register_forward_pre_hook(shift)
        self.choices = nn.ModuleList([nn.ReLU(), nn.Sigmoid()])
        self.register_buffer("total", torch.zeros(2, 3))
        self.register_buffer("row", self.total[1])
        self.color, self.counter, self.gain, self.dtype = Color.GREEN, Counter(2), 0.5, torch.float64
        self.last, self.table, self.calls = Output(torch.ones(3), 0), {"größe": [1.5, 2.5]}, 0

    def forward(self, x, which: int = 0, color: Color = Color.RED):
        self.calls += 1
        chosen: Stage = self.choices[which]
        x = chosen.forward(self.stage(self.second(self.first(x))))
        self.total += x.sum(0)
        with self.counter:
            x = x + self.counter.double / 100 + Counter(1).add(2)
        with torch.no_grad():
            x = torch.jit.wait(torch.jit.fork(halve, x)) * self.table["größe"][which]
        x = x * color.value if color == self.color else x * self.gain
        self.last = Output((x + self.row).to(self.dtype) + self.last.value.sum(), self.calls)
        return self.last

    @torch.jit.export
    def reset(self, calls: int = 0):
        self.calls = calls


def resaved(module):
    stream = io.BytesIO()
    ts.save(module, stream)
    return ts.load(io.BytesIO(stream.getvalue()))


@pytest.mark.parametrize(
    "again",
    [lambda m: m, resaved, lambda m: pickle.loads(pickle.dumps(ts.freeze(m)))],
    ids=["as it is", "saved", "frozen and pickled"],
)
def test_classes_methods_attributes_and_state(again):
    ours, theirs = both(torch.jit.script(Model().eval()))
    ours = agree((again(ours), theirs), (X,), (X, 1, Color.GREEN))
    assert (ours.calls, ours.last.calls, ours.counter.total, ours.gain) == (2, 2, theirs.counter.total, 0.5)
    assert ours.color is Color.GREEN and ours.first.weight is ours.second.weight and isinstance(ours.first, nn.Linear)
    assert_close(dict(ours.state_dict()), dict(theirs.state_dict()))
    agree((ours.second, theirs.second), (X,))
    ours.reset(7)
    assert ours.calls == 7 and "Linear" in repr(ours)
    with pytest.raises(ts.CompileError, match="Stage"):
        ours.stage = nn.Bilinear(1, 1, 1)


def test_it_runs_without_torch_and_gives_its_extra_files(tmp_path):
    theirs = torch.jit.script(Model())
    theirs.save(tmp_path / "model.pt", _extra_files={"labels": "cat"})
    source = """
        import json, numpy as np, tensorscript as ts
        extra = {"labels": ""}
        model = ts.load(sys.argv[1], _extra_files=extra)
        result = model(np.linspace(-1, 1, 6, dtype=np.float32).reshape(2, 3))
        print(json.dumps([result.value.tolist(), extra["labels"].decode(), list(model.state_dict())]))
    """
    value, labels, names = json.loads(run_script(tmp_path, source, tmp_path / "model.pt", hide_torch=True))
    assert_close(np.array(value), theirs(X).value.detach().numpy())
    assert (labels, names) == ("cat", list(theirs.state_dict()))


@torch.no_grad()
def test_it_is_a_child_of_a_new_module_in_either_mode():
    ours, theirs = both(torch.jit.script(nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3))))
    outer = ts.script(nn.Sequential(ours, nn.ReLU()))
    for mode in (True, False):
        assert_close(outer.train(mode)(X), theirs.train(mode)(X).relu())


def numbers(a: int, b: int, c: float):
    return a**b, round(c), min(a, c), a // b, a % b, c / (b - b), math.sqrt(c), math.floor(c), divmod(a, c), a << 1


def containers(x, items: List[int], table: Dict[str, float]):
    shape = x.size()
    shape[0] += len(items)
    items.sort(reverse=True)
    items += [3]
    del items[0]
    table["{new}"] = float(items[::2][-1])
    words = [f"{key}={int(value)}".upper() for key, value in table.items()]
    values: List[float] = x[0].tolist()
    return shape + items, "-".join(words).split("="), sum(values), x.split(1) + [x], 3 in items, items.index(3)


def control_flow(x, limit: int):
    for i in range(10, 0, -3):
        if i == 7:
            continue
        if float(x.sum()) > limit:
            return x, i
        x = x + 1
    while limit > 100:
        limit = limit // 2
    return -x, limit


def unions(value: Union[int, str, List[int], None], scale: float, sizes: List[int]):
    if isinstance(value, int):
        return torch.full(sizes + [1], value) * scale
    if torch.jit.isinstance(value, List[int]):
        return torch.tensor(value)
    return torch.zeros(sizes)


def dtypes(x, dtype: torch.dtype):
    y = x.to(dtype)[None, None].contiguous(memory_format=torch.channels_last)
    z = torch.zeros(2, dtype=y.dtype, device=x.device) if y.dtype == torch.float64 else x.long()
    x[x > 0] = 2
    return y, z, x.dtype, x.softmax(1, torch.float64), x.to("cpu", torch.int32, copy=True), torch.sub(x, 1, alpha=3)


def spectra(x):
    z = torch.stft(x, 8, 2, window=torch.hann_window(8), normalized=True, return_complex=True)
    return torch.view_as_real(z[1:, 2].exp() / 2), z.abs().sum(0), z.dtype, torch.fft.irfft(torch.fft.rfft(x)[:4])


def unwrapped(a: Optional[int]):
    return torch.jit._unwrap_optional(a) + 1


def floats(a: float, b: float):
    return a // b, a % b, min(a, b), max(a, b), math.modf(b), math.frexp(b), math.ldexp(a, 1030)


def integers(a: int, b: int):
    return math.gcd(a, b), math.factorial(b), a // 2.0, a % 2.5


def texts(text: str, table: Dict[str, int]):
    stripped = text.strip(), text.lstrip(), text.rstrip()
    return "%s: %d" % (text, 3), "%d" % 3, text.rsplit(), text.zfill(7), stripped, table.popitem(), table  # noqa: UP031


def promotions(x, y):
    common = torch.result_type(x, y)
    return common, x.to(torch.promote_types(common, torch.float64)), torch.can_cast(x.dtype, y.dtype)


def conversions(table: Dict[str, float], rows: Optional[List[List[float]]], pair: Tuple[int, List[float]]):
    return table, rows, pair


def kinds(value: Any):
    return isinstance(value, int), isinstance(value, (int, bool)), isinstance(value, float)


def empty_lists(count: int, flags: List[bool]):
    positions = [2 * i for i in range(count)]
    return torch.tensor(positions), torch.as_tensor(flags), torch.tensor(positions, dtype=torch.float64)


PROGRAMS = {
    empty_lists: [(0, []), (2, [True])],
    conversions: [({"a": 1}, None, (1, [2])), ({"a": 1.5}, [[1, 0.5], [2]], (1, [*range(70), 0.5]))],
    kinds: [(True,), (1,), (1.0,)],
    floats: [(1.0, 0.1), (1.0, 0.0), (-1e-20, 1.0), (math.nan, -2.5), (1.0, math.nan)],
    integers: [(-6, 4), (7, 0)],
    texts: [("-1  2", {"b": 1, "a": 2}), ("\r a\r\n", {"c": 3})],
    promotions: [(X, X.long())],
    unwrapped: [(1,)],
    spectra: [(torch.linspace(-1, 1, 20),)],
    numbers: [(7, 2, 2.5), (-7, 3, -0.5)],
    containers: [(X, [1, 5, 2], {"a": 1.0})],
    control_flow: [(X, 5), (X, 500)],
    unions: [(3, 2, (2, 2)), ([1, 2], 1.0, []), ("a", 1.0, [1]), (None, 1.0, [1])],
    dtypes: [(X, torch.float64), (X, torch.int16)],
}


@pytest.mark.filterwarnings("ignore:Creating a tensor from an empty")
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)
def test_the_builtins_are_torchscripts(program):
    agree(torch.jit.script(program), *PROGRAMS[program])


def test_every_builtin_that_the_tables_name_exists():
    meanings = [
        entry for each in (tables.GLOBALS, tables.BINARY, tables.PYTHON, tables.COUNTERPARTS) for entry in each.values()
    ]
    terms = [Builtin(each) if isinstance(each, str) else PythonProgram().code_term(each) for each in meanings]
    names = [term.name for term in terms if not isinstance(term, Ref) and not term.name.startswith("method.")]
    assert [name for name in names if name not in IMPLEMENTED] == []


class Reshapes(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.offset = nn.Conv1d(2, 4, 3, padding=1), torch.arange(4.0)

    def forward(self, x):
        batch, _, length = x.shape
        y = self.conv(x).reshape(batch * 2, 2 * (length // 2), 2)
        return y.reshape(-1, 4) / length + self.offset, F.interpolate(x, size=length * 2 - 1)


def test_a_trace_keeps_its_sizes_open_and_known():
    calls = [(torch.randn(1, 2, 4),), (torch.randn(3, 2, 6),)]
    ours = agree(torch.jit.trace(Reshapes(), *calls[0]), *calls)
    assert "Conv1d" in repr(ours.to("cpu"))
    assert "?" not in "".join(line for line in str(ts.lower(ours, *calls[0], stage="aten")).split("!aten.tensor<")[1:])


class Sequences(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.rnn = nn.EmbeddingBag(9, 8), nn.GRU(8, 4, batch_first=True, bidirectional=True)
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, norm_first=True, activation="gelu")
        self.encoder = nn.TransformerEncoder(layer, 1, enable_nested_tensor=False)
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)

    def forward(self, words, padding):
        x = self.rnn(self.words(words).view(2, -1, 8))[0]
        x = self.encoder(x, src_key_padding_mask=padding)
        return self.attention(x, x, x, key_padding_mask=padding)


@pytest.mark.parametrize("how", ["script", "trace", "freeze"])
@torch.no_grad()
def test_recurrence_and_attention(how):
    model, arguments = Sequences().eval(), (torch.randint(9, (6, 2)), torch.tensor([[0, 0, 1], [0, 0, 0]]).bool())
    theirs = torch.jit.trace(model, arguments) if how == "trace" else torch.jit.script(model)
    agree(torch.jit.freeze(theirs) if how == "freeze" else theirs, arguments)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("how", ["script", "freeze"])
def test_an_encoder_has_zeros_where_torchscripts_has(how):
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 1).eval()
    theirs, x = torch.jit.script(model), torch.randn(2, 3, 8)
    ours, theirs = both(torch.jit.freeze(theirs) if how == "freeze" else theirs)
    left_aligned, with_a_hole = torch.tensor([[[0, 0, 1], [0, 1, 1]], [[0, 1, 0], [0, 0, 1]]]).bool()
    agree((ours, theirs), (x, None, left_aligned), (x, None, with_a_hole))
    with torch.enable_grad():
        assert_close(ours(x, None, left_aligned).detach(), theirs(x, None, left_aligned).detach())


class Accumulates(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.steps = nn.Linear(3, 3), 0
        self.register_buffer("scale", torch.ones(3))

    def forward(self, x):
        self.steps += 1
        return self.linear(x) * self.scale + self.steps


def test_a_frozen_archive_is_frozen_but_for_its_state():
    ours, theirs = both(torch.jit.freeze(torch.jit.script(Accumulates().eval()), ["scale"]))
    agree((ours, theirs), (X,), (X,))
    ours.scale.mul_(2), theirs.scale.mul_(2)
    agree((resaved(ours), copy.deepcopy(theirs)), (X,))
    agree((ours, theirs), (X,))
    assert '"CONSTANTS.c0", frozen' in str(ts.lower(resaved(ours), X, stage="aten"))


def total_of(parts: List[Tensor]):
    total = torch.zeros(3)
    for part in parts:
        total = total + part
    return total


class Restores(nn.Module):
    def __init__(self):
        super().__init__()
        self.parts, self.scale = [torch.ones(3), X[0]], torch.ones(3)

    @torch.jit.export
    def __getstate__(self):
        return self.parts, self.training

    @torch.jit.export
    def __setstate__(self, state: Tuple[List[Tensor], bool]):
        self.parts, self.training = state
        self.scale = total_of(self.parts)

    def forward(self, x):
        return x * self.scale


def test_setstate_runs_compiled_unless_it_may_not_end():
    data = archived(torch.jit.script(nn.Sequential(Restores())))
    agree(data, (X,))
    endless = {
        name: text.replace(b"range(torch.len(parts))", b"range(99999999999)") for name, text in members_of(data).items()
    }
    with pytest.raises(ts.LoadError, match="__setstate__ has a loop"):
        ts.load(io.BytesIO(zipped(endless)))


def old_operators(x):
    return x / 2, torch.full([2], 3), torch.linspace(0, 1, 77)


def test_an_old_version_keeps_the_old_meanings():
    members = members_of(archived(torch.jit.script(old_operators)))
    members = {
        name: b"3\n" if name.endswith("/version") else data.replace(b", 77", b"") for name, data in members.items()
    }
    ours = agree(zipped(members), (torch.tensor([-3, 5]),))
    assert ours(torch.tensor([-3, 5]))[0].tolist() == [-1, 2]


def warns(x):
    if x.sum() > 1:
        warnings.warn("the input is large", stacklevel=2)
    return x


def test_a_warning_is_shown():
    ours, _ = both(torch.jit.script(warns))
    with pytest.warns(UserWarning, match="the input is large"):
        ours(X + 1)


def refuses(x, limit: int):
    assert limit > 0, "the limit must be positive"
    if limit > 5:
        raise ValueError(f"{limit} is too große")
    return x.to_sparse() if limit == 5 else x


def test_errors_keep_their_class_and_quote_the_archive():
    ours, _ = both(torch.jit.script(refuses))
    for limit, kind, message in [
        (0, AssertionError, "must be positive"),
        (6, ValueError, "6 is too große"),
        (5, ts.CompileError, r"to_sparse is not supported\n.*\n.*code/__torch__.*\n.*torch\.to_sparse\(x\)"),
    ]:
        with pytest.raises(kind, match=message):
            ours(X, limit)


OLD_CODE = {
    "code/__torch__.py": b"""op_version_set = 1
import __torch__.layers
class Net(Module):
  __parameters__ = []
  training : bool
  __annotations__["0"] = __torch__.layers.Scale
  def forward(self: __torch__.Net,
    x: Tensor) -> Tensor:
    sizes = torch.list_with_default([3], torch.size(x))
    return torch.mul(torch.adaptive_avg_pool1d(x, sizes), getattr(self, "0").weight)
""",
    "code/__torch__/layers.py": b"""op_version_set = 1
class Scale(Module):
  __parameters__ = ["weight", ]
  training : bool
  weight : Tensor
  __constants__ : List[str]
""",
}


def test_the_layout_of_torch_1_3():
    """Its files import each other, a storage has six items, and `__constants__` is an attribute."""

    def text(word):
        return pickletools.optimize(pickle.dumps(word, 2))[2:-1]

    def instance(home, name, state):
        return b"c%s\n%s\n)\x81}(" % (home, name) + text("training") + b"\x89" + state + b"ub"

    storage = b"(" + text("storage") + b"ctorch\nFloatStorage\n" + text("0") + text("cpu") + b"K\x03NtQ"
    hooks = b"ccollections\nOrderedDict\n)R"
    weight = b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + b"K\x00(K\x03t(K\x01t\x88" + hooks + b"tR"
    scale = instance(b"__torch__.layers", b"Scale", text("weight") + weight + text("__constants__") + b"]")
    members = {
        **OLD_CODE,
        "version": b"1\n",
        "constants.pkl": b"\x80\x02).",
        "data.pkl": b"\x80\x02" + instance(b"__torch__", b"Net", text("0") + scale) + b".",
        "data/0": X[0].numpy().tobytes(),
    }
    ours = agree(zipped({f"old/{name}": data for name, data in members.items()}), (X,))
    assert list(resaved(ours).state_dict()) == ["0.weight"]


class Corners(nn.Module):
    def __init__(self):
        super().__init__()
        names = ("lambda", "from", "async")
        self.net = nn.Sequential(collections.OrderedDict({name: nn.Linear(3, 3) for name in names}))
        for dtype in (torch.uint16, torch.uint32, torch.uint64):
            self.register_buffer(str(dtype).removeprefix("torch."), torch.tensor([1, 40000, 3]).to(dtype))
        self.phase = nn.Parameter(torch.tensor([1 + 2j, 3j, -1]))
        self.conjugate, self.negative = self.phase.detach().clone().conj(), (X[0] * 1j).conj().imag
        self.shift, self.label = 1 - 2j, "a.lambda"

    def forward(self, x):
        z = self.phase * self.conjugate + self.shift
        return self.net(x) + self.uint16.float() + self.negative, torch.view_as_real(z), self.label + ".from"


def test_keywords_as_names_and_rare_kinds_of_tensor(tmp_path):
    (tmp_path / "model.pt").write_bytes(data := archived(torch.jit.script(model := Corners())))
    ours = agree(data, (X,))
    assert isinstance(ours.phase, nn.Parameter) and ours.phase.requires_grad
    assert ours.uint64.dtype == torch.uint64 and ours.uint32.tolist() == [1, 40000, 3]
    source = (
        "import sys, tensorscript as ts; m = ts.load(sys.argv[1]); print(m.conjugate.tolist(), m.negative.tolist())"
    )
    printed = run_script(tmp_path, source, tmp_path / "model.pt", hide_torch=True)
    assert printed == f"{model.conjugate.tolist()} {model.negative.tolist()}\n"


Z = X * 1j
BEYOND_US = {
    "Float8_e5m2": X.to(torch.float8_e5m2),
    "meta device": X.to("meta"),
    "sparse": X.expand(2, *X.shape).to_sparse(),
    "conjugate or negative view": (Z, Z.conj()),
    "Tensor as a key": {X: 1},
}


@pytest.mark.parametrize("name", BEYOND_US)
def test_what_cannot_be_taken_is_named_and_not_called_damaged(name):
    model = nn.Identity()
    model.held = BEYOND_US[name]
    with pytest.raises(ts.LoadError, match=name) as caught:
        ts.load(io.BytesIO(archived(torch.jit.script(model))))
    assert "damaged" not in str(caught.value)


DECLARED = {
    "Tensor": ([None], ["text", 1.5, [X]]),
    "int": ([True, torch.tensor(1.5), np.int64(2)], [1.5, "1", None]),
    "float": ([True, 2], ["1", None]),
    "bool": ([2, 0.0, None], ["yes", [1]]),
    "str": (["a"], [1]),
    "List[int]": ([range(2), (1, True), np.arange(2)], [[1, "a"], [*range(99), 0.5], 1, "ab"]),
    "Tuple[int, Tensor]": ([[1, X]], [(1, 2)]),
    "Dict[str, Tensor]": ([{"a": X}, {}], [{"a": 1}, {1: X}, [X]]),
    "Optional[bool]": ([None, 1], ["a"]),
    "Union[int, str]": ([1, "a"], [1.5]),
}


@pytest.mark.parametrize("declared", DECLARED)
def test_an_argument_is_converted_to_its_declared_type_or_refused(declared):
    ours, theirs = both(torch.jit.CompilationUnit(f"def f(value: {declared}):\n  return value\n").f)
    taken, refused = DECLARED[declared]
    for value in taken:
        assert repr(ours(value)) == repr(theirs(value))
    for value in refused:
        with pytest.raises(RuntimeError):
            theirs(value)
        with pytest.raises(TypeError, match=r"forward\(\) takes .* for 'value'"):
            ours(value)


def test_an_archive_that_calls_view_can_be_saved_again():
    ours, theirs = both(torch.jit.trace(lambda x: x.view(3, 2) + 1, X))
    ts.save(ours, stream := io.BytesIO())
    agree((ts.load(io.BytesIO(stream.getvalue())), theirs), (X,))
