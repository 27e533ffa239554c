import collections
import copy
import ctypes
import dataclasses
import os
import re
import subprocess
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from accuracy import WINOGRAD_SLACK, assert_accurate
from c_caller import CKind, Failure, Handle, Value
from oracle import assert_close
from torch import nn

import tensorscript as ts
from tensorscript.exporting.image import LIBRARY_MARK


@pytest.fixture
def export(tmp_path):
    def run(program, examples, **options):
        ts.export_library(ts.script(program), examples, tmp_path / "libnet.so", **options)
        return Handle(tmp_path / "libnet.so")

    return run


@torch.no_grad()
def agree(handle, eager, *calls, method="forward"):
    function = eager if method == "forward" else getattr(eager, method)
    for arguments in calls:
        ours, theirs = copy.deepcopy(arguments), copy.deepcopy(arguments)
        assert_close(handle(*ours, method=method), function(*theirs))
        assert_close(ours, theirs, where="arguments")


@pytest.fixture(scope="module")
def linear(tmp_path_factory):
    model, path = nn.Linear(4, 3).eval(), tmp_path_factory.mktemp("linear") / "libnet.so"
    ts.export_library(ts.script(model), torch.randn(2, 4), path, dynamic_sizes={"input": [0]}, cpu="x86-64-v3")
    return model, path


def test_it_needs_only_the_c_library_and_shows_only_its_own_functions(linear):
    def output(*command):
        return subprocess.run([*command, linear[1]], capture_output=True, text=True, check=True).stdout

    assert set(re.findall(r"NEEDED.*\[(\w+)", output("readelf", "-d"))) <= {"libc", "libm", "libpthread"}
    assert {line.split()[-1].split("_")[0] for line in output("nm", "-D", "--defined-only").splitlines()} == {"net"}


def test_a_dynamic_size_takes_any_value(linear):
    agree(Handle(linear[1]), linear[0], *[(torch.randn(n, 4),) for n in (0, 1, 2, 37)])


def test_threads_share_a_handle(linear):
    handle, inputs = Handle(linear[1]), [torch.randn(3000 + n, 4) for n in range(64)]
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(handle, inputs)), list(map(linear[0], inputs)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((torch.zeros(2, 5),), r"input must be float32\[\?, 4\]"),
        ((torch.zeros(2, 4).double(),), "input must be float32"),
        ((3,), "input must be"),
        ((), r"there are forward\(input: "),
        ((Value(77),), "unknown kind"),
        ((Value(CKind.TENSOR, 99),), "unknown dtype"),
        ((Value(CKind.TENSOR, 11, 2, (ctypes.c_int64 * 2)(-1, 4)),), "negative"),
        ((Value(CKind.TENSOR, 11, 2, (ctypes.c_int64 * 2)(1 << 62, 4)),), "too large"),
        ((Value(CKind.TENSOR, 11, 2, (ctypes.c_int64 * 2)(2, 4)),), "null for its data"),
        ((Value(CKind.LIST, 0, 2),), "null for its items"),
        ((b"\xff\xfe",), "not UTF-8"),
    ],
)
def test_a_bad_argument_gets_a_code_and_a_message(linear, arguments, message):
    with pytest.raises(Failure, match=f"BAD_ARGUMENT.*{message}"):
        Handle(linear[1])(*arguments)


def test_winograd_keeps_a_nan_an_outlier_and_zeros_in_their_windows(export):
    model, x = nn.Conv2d(32, 32, 3, padding=1, bias=False).eval(), torch.randn(1, 32, 24, 24)
    assert "winograd_product" in str(ts.lower(ts.freeze(ts.script(model)), x, stage="tensor"))
    odd = x.clone()
    odd[0, 3, 5, 5], odd[0, 1, 5, 17], odd[..., 13:20, 6:15] = torch.nan, 1e6, 0
    handle = export(model, x)
    for given in (x, odd, x):
        assert_accurate(handle(given), model, given, slack=WINOGRAD_SLACK)


class Accumulator(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(()))
        self.log = []

    def forward(self, x, y):
        self.total += 1
        self.log.append(len(x))
        x *= 2
        return x + y, self.total, self.log


def test_what_ran_before_a_lost_bet_is_undone(export):
    model = Accumulator()
    handle = export(model, (torch.randn(3), torch.randn(3)), dynamic_sizes={"x": [0], "y": [0]})
    agree(handle, model, *[(torch.randn(m), torch.randn(n)) for m, n in [(4, 4), (4, 1), (1, 5), (2, 2)]])
    with pytest.raises(Failure, match="RAISED: RuntimeError"):
        handle(torch.randn(2), torch.randn(3))
    with pytest.raises(Failure, match="must not overlap"):
        handle(*[torch.randn(2)] * 2)


class Pair(NamedTuple):
    low: torch.Tensor
    steps: int


class Counter:
    def __init__(self):
        self.count = 0


class Stream(nn.Module):
    def __init__(self):
        super().__init__()
        self.cache, self.pair, self.epoch, self.is_first = None, Pair(torch.zeros(2), 0), 0, True
        self.seen, self.counter = {}, Counter()

    def forward(self, x, key: str):
        self.cache = x[None] if self.cache is None else torch.cat([self.cache, x[None]])
        self.pair = Pair(torch.minimum(self.pair.low, x), self.pair.steps + 1)
        self.counter.count += 1
        if self.counter.count % 20 == 0:
            self.epoch += 1
        was_first, self.is_first = self.is_first, False
        self.seen[key] = self.seen.get(key, 0) + 1
        return self.cache.sum(0), self.pair, self.epoch, was_first, self.seen

    @ts.export
    def forget(self):
        self.cache = None


def test_state_lives_in_the_handle(export, tmp_path):
    model = Stream()
    handle = export(model, {"forward": (torch.randn(2), "a"), "forget": ()})
    assert model.cache is None and model.seen == {} and model.counter.count == 0
    calls = [(torch.randn(2), "aé€😀"[n % 4]) for n in range(45)]
    agree(handle, model, *calls[:30])
    agree(Handle(tmp_path / "libnet.so"), Stream(), *calls[:3])
    agree(handle, model, (), method="forget")
    agree(handle, model, *calls[30:])
    handle.reset()
    agree(handle, Stream(), *calls[:3])


class Overlaps(nn.Module):
    def __init__(self):
        super().__init__()
        self.total = nn.Parameter(torch.zeros(3), requires_grad=False)
        self.tail = self.total.data[1:]

    def forward(self, x):
        self.total.add_(x)
        return self.tail * 1


def test_a_view_of_a_parameter_stays_one(export):
    agree(export(Overlaps(), torch.ones(3)), Overlaps(), (torch.ones(3),), (torch.ones(3),))


def test_state_follows_a_dynamic_batch(export):
    class Cell(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell, self.state = nn.LSTMCell(3, 6), None

        def forward(self, x):
            self.state = self.cell(x, self.state)
            return self.state[0]

    model = Cell()
    agree(export(model, torch.randn(2, 3), dynamic_sizes={"x": [0]}), model, *[(torch.randn(5, 3),)] * 3)


def test_a_complex_tensor_crosses_as_its_parts(export):
    def turn(real, imag):
        return torch.complex(real, imag) * 1j

    real, imag = torch.randn(3), torch.randn(3)
    assert_close(export(turn, (real, imag))(real, imag), (-imag, real))
    with pytest.raises(TypeError, match="cannot pass a complex tensor"):
        export(torch.abs, torch.complex(real, imag))


def test_a_deque_and_a_complex_tensor_can_be_state(export):
    class Window(nn.Module):
        def __init__(self):
            super().__init__()
            self.recent, self.phase = collections.deque(maxlen=3), torch.ones(2, dtype=torch.complex64)

        def forward(self, x):
            self.recent.append(x)
            self.phase = self.phase * 1j
            return torch.stack(list(self.recent)).mean(0) + self.phase.real

    model = Window()
    agree(export(model, torch.randn(2)), model, *[(torch.randn(2),) for _ in range(6)])


@dataclasses.dataclass
class Report:
    name: str
    dtype: torch.dtype


def test_values_of_every_kind_cross(export):
    def mix(tensors, options, scale: float, is_on: bool, nothing):
        total = tensors[0] * scale if is_on else tensors[1] + options["shift"][0]
        return {"total": total.t(), "same": tensors[0], "rest": [nothing, scale, is_on, options["shift"][1] + "!"]}

    def arguments(shift, scale, is_on):
        return [torch.randn(2, 3), torch.randn(2, 3)], {"shift": (shift, "größe")}, scale, is_on, None

    handle = export(mix, arguments(1, 2.0, True))
    agree(handle, mix, arguments(5, -1.5, True), arguments(7, 0.0, False))
    with pytest.raises(Failure, match="key 0 of options must be 'shift'"):
        handle(arguments(1, 2.0, True)[0], {"other": (1, "")}, 2.0, True, None)


def test_an_object_comes_back_as_a_dict(export):
    def describe(x):
        return Report("a", x.dtype)

    assert export(describe, torch.zeros(1))(torch.zeros(1)) == {"name": "a", "dtype": "float32"}


def test_a_value_that_no_example_reached_is_an_error_with_its_line(export):
    def total(x, dim: int):
        return x.sum(dim)

    x = torch.randn(2, 3, 4)
    handle = export(total, [(x, 0), (x, 2)])
    agree(handle, total, (x, 2), (x, 0))
    with pytest.raises(Failure, match=r"NOT_COMPILED: .*test_export_library.py:\d+ .*add an example"):
        handle(x, 1)


def test_sizes_that_differ_between_examples_are_dynamic_for_numpy_too(export):
    def norm(a):
        return np.sqrt((a * a).sum(axis=1))

    x = torch.randn(9, 2, dtype=torch.float64)
    assert_close(export(norm, [(np.ones((3, 2)),), (np.ones((4, 2)),)])(x), x.norm(dim=1))


def test_each_example_of_a_trace_adds_its_path(export):
    def step(x):
        return x * 2 if x.sum() > 0 else x - 1

    handle = export(ts.trace(step, torch.ones(3)), [(torch.ones(3),), (-torch.ones(3),)])
    agree(handle, step, (torch.rand(3),), (-torch.rand(3),))


def test_a_constant_that_never_settles_ends_in_an_error_and_not_in_an_endless_export(export):
    class Grows(nn.Module):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return x.round(decimals=self.calls)

    model, x = Grows(), torch.randn(2)
    handle = export(model, x)
    with pytest.raises(Failure, match="NOT_COMPILED"):
        agree(handle, model, *[(x,)] * 100)


def test_random_numbers_follow_the_seed(export):
    def noise():
        return torch.rand(8)

    handle, draws = export(noise, ()), []
    for _ in range(2):
        handle.function("seed")(handle.model, ctypes.c_int64(5))
        draws += [handle().tolist(), handle().tolist()]
    assert draws[:2] == draws[2:] and draws[0] != draws[1]


HISTORY = []


@pytest.mark.parametrize("eager_functions", [100, 1])
def test_a_global_is_state_of_the_handle_and_is_left_as_it_was(export, monkeypatch, eager_functions):
    def remember(n: int):
        HISTORY.append(n)
        return sum(HISTORY)

    monkeypatch.setattr("tensorscript.frontend.program.EAGER_FUNCTIONS", eager_functions)
    handle = export(lambda n: remember(n), (1,))
    assert HISTORY == [] and [handle(n) for n in (3, 4, 5)] == [3, 7, 12]


def test_names_and_strings_stay_data(tmp_path):
    nasty = '*/ #error "x" ??/ \\\n${prefix} \0'

    def pick(table):
        return table[nasty]

    header = ts.export_library(ts.script(pick), ({nasty: 1},), tmp_path / "-3 größe,*.so.1")
    for language in ("c", "c++"):
        subprocess.run(["cc", "-fsyntax-only", "-Wall", "-Wtrigraphs", "-Werror", "-x", language, header], check=True)
    assert "#error" not in header.read_text() and len(list(tmp_path.iterdir())) == 2
    assert Handle(tmp_path / "-3 größe,*.so.1", "model3_gr_e")({nasty: 4}) == 4


class Replaces(nn.Module):
    def __init__(self):
        super().__init__()
        self.counter = Counter()

    def forward(self, x):
        count, self.counter = self.counter.count, Counter()
        return count


class Reshapes(nn.Module):
    def forward(self, x):
        return x.unsqueeze_(0)


class AsksPython(nn.Module):
    @ts.ignore
    def ask(self, x):
        return x

    def forward(self, x):
        self.ask(x)


@pytest.mark.parametrize(
    ("program", "options", "message"),
    [
        (nn.ReLU(), {"linker": "no-such-linker"}, "needs a system linker"),
        (nn.ReLU(), {"linker": "false"}, "could not link"),
        (nn.ReLU(), {"cpu": "z80"}, "no CPU 'z80'"),
        (nn.ReLU(), {"prefix": "a b"}, "C identifier"),
        (nn.ReLU(), {"dynamic_sizes": {"x": [0]}}, "the parameters are input"),
        (nn.ReLU(), {"dynamic_sizes": {"input": [1]}}, "dimension 1 of input"),
        (nn.ReLU(), {"dynamic_sizes": {"input": 0}}, "a list of dimensions for 'input'"),
        (nn.Linear(3, 3), {}, "shapes|size"),
        (Replaces(), {}, "cannot keep a new object"),
        (Reshapes(), {}, "cannot change the shape or `.data` of x"),
        (AsksPython(), {}, "has no Python"),
    ],
)
def test_a_refusal_leaves_the_old_library(program, options, message, tmp_path):
    old = f"\x7fELF {LIBRARY_MARK}"
    (tmp_path / "libnet.so").write_text(old)
    with pytest.raises((RuntimeError, TypeError, ValueError), match=message):
        ts.export_library(ts.script(program), torch.zeros(2), tmp_path / "libnet.so", **options)
    assert [file.read_text() for file in tmp_path.iterdir()] == [old]


def test_an_export_replaces_the_files_of_an_earlier_one(export, tmp_path):
    ts.export_library(ts.script(nn.Tanh()), torch.zeros(3), tmp_path / "libnet.so")
    assert_close(export(nn.ReLU(), torch.zeros(2))(-torch.ones(2)), torch.zeros(2))
    assert "[2]" in (tmp_path / "libnet.h").read_text() and len(list(tmp_path.iterdir())) == 2


def test_a_library_names_the_files_of_its_source_but_not_their_folders(export, tmp_path):
    class Checks(nn.Embedding):
        def forward(self, ids):
            if ids.sum() > 100:
                raise ValueError("too large")
            if ids.sum() > 50:
                warnings.warn("rather large", stacklevel=1)
            return super().forward(ids)

    handle = export(Checks(5, 2).eval(), torch.tensor([1]))
    with pytest.raises(Failure, match=r"too large\n  at test_export_library\.py:\d+"):
        handle(torch.tensor([200]))
    with pytest.raises(Failure, match=r"at site-packages/torch/nn/modules/sparse\.py:\d+.*\n  at test_export_library"):
        handle(torch.tensor([7]))
    # Strings of the program have four bytes for each character.
    content = b"".join(file.read_bytes() for file in tmp_path.iterdir()).replace(b"\0", b"")
    assert b"test_export_library.py" in content
    for folder in (Path(__file__).parents[2], Path(torch.__file__).parents[2], tmp_path):
        assert os.fsencode(f"{folder}/") not in content
