"""Life in a server: threads, processes, interrupts and long runs."""

import copy
import os
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from oracle import run_script
from torch import nn

import tensorscript as ts
from tensorscript.jit import bridge


class Tally(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0
        self.register_buffer("total", torch.zeros(20_000))

    def forward(self, x):
        self.total += x.sum()
        self.calls += 1
        return self.calls


def test_threads_share_state_from_the_first_call_also_through_a_parent():
    child = ts.script(Tally())
    parent = ts.script(nn.Sequential(child))
    with ThreadPoolExecutor(6) as pool:
        tickets = list(pool.map(lambda i: (child, parent)[i % 2](torch.ones(1 + i % 3)), range(1200)))
    assert sorted(tickets) == list(range(1, 1201)) and (child.total == 2400).all()


def spin(x):
    while float(x.sum()) > 0:
        x = x.abs()
    return x


def explode(n):
    return 1 if n == 0 else explode(n - 1) + explode(n - 1)


@pytest.fixture
def interruptible():
    """A shell starts its background jobs with SIGINT ignored."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.mark.usefixtures("interruptible")
@pytest.mark.parametrize(
    ("program", "short", "endless"), [(spin, [-torch.ones(2)], torch.ones(2)), (explode, [1, 2], 60)]
)
def test_ctrl_c_ends_a_call(program, short, endless):
    compiled = ts.script(program)
    results = [repr(compiled(argument)) for argument in short]
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        compiled(endless)
    assert [repr(compiled(argument)) for argument in short] == results


@pytest.mark.parametrize(
    "program",
    [lambda n: torch.ones(n, n).sum().item(), lambda n: len("ab" * (n * n // 4)), lambda n: len([0] * (n * n))],
)
def test_what_no_memory_holds_is_a_memory_error(program):
    for warm in ((), (2, 4)):
        compiled = ts.script(program)
        assert [compiled(n) for n in warm] == [program(n) for n in warm]
        with pytest.raises(MemoryError):
            compiled(2**31)


def test_endless_recursion_on_a_small_stack():
    compiled = ts.script(explode)
    compiled(1), compiled(2)
    usual = threading.stack_size(256 << 10)
    try:
        with ThreadPoolExecutor(1) as pool:
            assert isinstance(pool.submit(compiled, -1).exception(), RecursionError)
    finally:
        threading.stack_size(usual)


@ts.script
def decorated(x):
    return x + 1


class Account:
    def __init__(self):
        self.balance = 0

    def add(self, amount):
        self.balance += amount
        return self.balance


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda obj: pickle.loads(pickle.dumps(obj))])
def test_functions_and_objects_are_copied_and_pickled(duplicate):
    account = ts.script(Account())
    account.add(1)
    assert (duplicate(account).add(1), account.balance) == (2, 1)
    assert duplicate(decorated)(1) == 2 and duplicate(ts.script(explode))(2) == 4


def test_a_forked_or_spawned_child_goes_on_while_another_thread_is_in_a_call(tmp_path):
    source = """
        import multiprocessing, os, threading, torch, tensorscript as ts

        inside, forked = threading.Event(), threading.Event()

        class Counting(torch.nn.Module):
            calls = 0

            def forward(self, x, waits=False):
                self.calls += 1
                if waits:
                    wait()
                return (x @ x).sum().item() + self.calls

        @ts.ignore
        def wait():
            inside.set()
            forked.wait()

        def check(model, want):
            assert model(torch.ones(200, 200)).sum() == want

        if __name__ == "__main__":
            torch.set_num_threads(1), ts.set_num_threads(2)
            model, x = ts.script(Counting()), torch.ones(128, 128)
            model(x)
            threading.Thread(target=model, args=(x, True)).start()
            inside.wait()
            if not os.fork():
                os._exit(model(x) != 128**3 + 3 or model(x[:2, :2]) != 8 + 4)
            forked.set()
            child = multiprocessing.get_context("spawn").Process(target=check, args=(ts.script(torch.nn.ReLU()), 40_000))
            print(os.wait()[1], end=" ")
            child.start(), child.join()
            print(child.exitcode)
    """
    assert run_script(tmp_path, source).split() == ["0", "0"]


def test_a_fork_does_not_wait_for_another_threads_compile(tmp_path):
    source = """
        import gc, os, threading, numpy as np, tensorscript as ts
        from tensorscript.jit.progress import Progress

        inside, forked = threading.Event(), threading.Event()

        def stall(self, step):
            if step == "fuse" and not inside.is_set():
                inside.set()
                forked.wait()

        Progress.before, compiled = stall, ts.script(lambda x: x * 2)
        thread = threading.Thread(target=lambda: print(compiled(np.ones(3)).sum(), flush=True))
        thread.start(), inside.wait()
        if not os.fork():
            os._exit(compiled(np.ones(3)).sum() != 6 or not gc.isenabled())
        print(os.wait()[1], flush=True)
        forked.set(), thread.join()
    """
    found = run_script(tmp_path, source, hide_torch=True, environment={"TENSORSCRIPT_CACHE_DIR": ""}, timeout=60)
    assert found.split() == ["0", "6.0"]


def test_memory_is_flat_over_calls_and_models(tmp_path):
    source = """
        import gc, numpy as np, tensorscript as ts

        class Model:
            def __init__(self):
                self.weight = np.ones(50_000)

            def forward(self, x):
                return {"scaled": [x * self.weight[0]], "name": str(x.size)}

        def resident_after(models, calls):
            for _ in range(models):
                model = ts.script(Model())
                for _ in range(calls):
                    model(x)
            gc.collect()
            return int(open("/proc/self/statm").read().split()[1]) * 4

        x = np.ones(4)
        before = resident_after(20, 100)
        print(max(resident_after(1, 300_000), resident_after(150, 1)) - before)
    """
    assert int(run_script(tmp_path, source, hide_torch=True)) < 8_000


@pytest.mark.parametrize(
    ("files", "want"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.max": "max 100000", "a/cpu.max": "200000 100000", "a/b/cpu.max": "max 100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"a/b/cpu.max": "400000 100000", "c/cpu.max": "100000 100000"}, 4),
        ({"cpu/a/b/cpu.cfs_quota_us": "200000", "cpu/a/b/cpu.cfs_period_us": "100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_the_default_number_of_threads_follows_the_quotas_of_the_group_and_those_around_it(tmp_path, files, want):
    for name, text in {**files, "own": "0::/a/b\n"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    paths = [bytes(tmp_path), bytes(tmp_path / "own")]
    assert bridge.native("system.cores_within_quotas", 3)(8, *map(bridge.address_of, paths)) == want


def test_the_default_number_of_threads_follows_affinity(tmp_path, monkeypatch):
    monkeypatch.delenv("TENSORSCRIPT_NUM_THREADS", raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    source = "import os, tensorscript as ts; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); print(ts.get_num_threads())"
    assert run_script(tmp_path, source).strip() == "1"


def test_ctrl_c_during_a_compile_leaves_nothing_half_made(monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    compiled = ts.script(Account())
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("tensorscript.frontend.python.program.translate", interrupt)
        compiled.add(1)
    assert compiled.add(1) == 1
