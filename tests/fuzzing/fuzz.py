"""Compares random modules with eager PyTorch, in the checked mode, and shrinks those that fail.

    python tests/fuzzing/fuzz.py 0 5000             the seeds from 0 up to 5000
    python tests/fuzzing/fuzz.py 17 18 --show       print a program
    python tests/fuzzing/fuzz.py 17 18 --file F     try a file, in the configuration of that seed
    python tests/fuzzing/fuzz.py 0 100 --gradients  compare gradients for every program, and not only for some

The seed decides the family of the program, the program, and how it is compiled. A range can be run in parts, also at the same time.
"""

import argparse
import collections
import faulthandler
import gc
import io
import itertools
import multiprocessing
import os
import re
import runpy
import signal
import sys
import tempfile
import time
import traceback
import warnings
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import nullcontext
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent))

import drawn_gradients
import hard_numbers
import programs
import sessions
import torch
from oracle import assert_close
from programs import assert_same_requires_grad, is_fair, tensors_in
from shrinking import shrink

import tensorscript as ts
from tensorscript import live_allocations

LONGEST_SECONDS = 120
"""Of CPU time for one program."""


def reloaded(model, example):
    stream = io.BytesIO()
    ts.save(ts.script(model), stream)
    return ts.load(io.BytesIO(stream.getvalue()))


WAYS = {
    "script": lambda model, example: ts.script(model),
    "freeze": lambda model, example: ts.freeze(ts.script(model)),
    "load": reloaded,
    "trace": lambda model, example: ts.trace(model, example, check_trace=False),
}
CONFIGURATIONS = list(itertools.product((1, 2), ("avx512", "avx2"), WAYS))
"""Threads, schedule, and way of compiling."""
FAMILIES = {"programs": programs, "numbers": hard_numbers, "sessions": sessions}


def configuration_of(seed):
    return CONFIGURATIONS[seed % len(CONFIGURATIONS)]


def family_of(seed):
    """Each family gets a block of seeds with all the configurations. The widest, `programs`, gets every second."""
    return ("programs", "numbers", "programs", "sessions")[seed // len(CONFIGURATIONS) % 4]


def _outcome(function, *arguments):
    try:
        return function(*arguments)
    except (RuntimeError, IndexError) as error:
        if isinstance(error, ts.CompileError):
            raise
        return error


class UndoFailedStores(torch.overrides.TorchFunctionMode):
    """Eager stops halfway at an index out of range, wherever its loop is. Compiled code must not have begun."""

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        if not re.fullmatch(r"__setitem__|(index|scatter).*_", getattr(function, "__name__", "")):
            return function(*arguments, **keywords or {})
        memory = arguments[0].untyped_storage()
        before = memory.clone()
        try:
            return function(*arguments, **keywords or {})
        except (RuntimeError, IndexError):
            memory.copy_(before)
            raise


def _state(model):
    return dict(model.state_dict()), model.count, model.memory, model.history, model.first.uses


class _Side:
    """A model, eager or compiled, and what its gradients are taken by."""

    def __init__(self, model):
        self.model = model
        weights = dict(model.named_parameters()) if isinstance(model, torch.nn.Module) else {}
        self.sources = [weights[name] for name in sorted(weights) if weights[name].requires_grad]

    def call(self, arguments):
        # The state may carry a history from one call into the next, so earlier arguments stay among the sources.
        self.sources += drawn_gradients.sources_in(tensors_in(arguments))
        result = _outcome(self.model, *arguments)
        self.reached = tensors_in([result, arguments, self.model.total, self.model.memory])
        return result


def _compare_gradients(ours, theirs, order, is_last, tolerance):
    try:
        with drawn_gradients.saving_copies():
            want = drawn_gradients.gradients(theirs.reached, theirs.sources, order, is_last)
    except RuntimeError:
        # Eager lacks some derivatives, most of them of the second order.
        return
    got = drawn_gradients.compiled_gradients(ours.reached, ours.sources, order, is_last)
    drawn_gradients.assert_same_gradients(got, want, tolerance)


def _compare_program(names, way, tolerance):
    eager, compiled = names["make"](), _outcome(WAYS[way], names["make"](), names["calls"]()[0])
    # The weights of a frozen module are constants.
    eager.requires_grad_(way != "freeze")
    sides, order, refusal = (_Side(compiled), _Side(eager)), names["ORDER"], None
    calls, kinks = list(zip(names["calls"](), names["calls"]())), drawn_gradients.Kinks()
    for number, (theirs, ours) in enumerate(calls, 1):
        with UndoFailedStores(), kinks, drawn_gradients.saving_copies() if order else nullcontext():
            want = sides[1].call(theirs)
        if isinstance(want, Exception) and not is_fair(want):
            # Eager can take a view for a leaf, unless something has looked at it, as happens when a program is drawn.
            return
        got = compiled if isinstance(compiled, Exception) else sides[0].call(ours)
        if not isinstance(want, Exception) and not isinstance(got, Exception):
            assert_close(got, want)
            assert_same_requires_grad((got, ours), (want, theirs))
        else:
            shown = [repr(each) if isinstance(each, Exception) else "nothing" for each in (got, want)]
            assert type(got) is type(want), "raised {}, and eager {}".format(*shown)
            if way == "trace":
                # A call that raises while it is traced has no effects.
                return
        assert_close(ours, theirs, where="arguments")
        assert_close(_state(compiled), _state(eager), where="state")
        if isinstance(want, Exception) or kinks.is_met:
            # Compiled code gives no gradient through a call that has raised.
            order = 0
        # Where the second order is refused, the first must still be right.
        for attempt in range(order, 0, -1):
            try:
                _compare_gradients(*sides, attempt, number == len(calls) and order == 1, tolerance)
                break
            except drawn_gradients.Refused as error:
                refusal = str(error)
    if refusal is not None:
        raise drawn_gradients.Refused(refusal)


def _compare(file, way):
    names = runpy.run_path(str(file))
    if names["FAMILY"] == "numbers":
        hard_numbers.compare(names, WAYS[way])
    elif names["FAMILY"] == "sessions":
        sessions.compare(runpy.run_path(str(file)), names, WAYS[way], way)
    else:
        with torch.set_grad_enabled(names["WITH_GRAD"]):
            _compare_program(names, way, drawn_gradients.tolerance_for(file.read_text()))


def judge(source, configuration):
    """One of "passed", "refused", "wrong", "internal" and "leak", and what was seen."""
    threads, os.environ["TENSORSCRIPT_CPU"], way = configuration
    ts.set_num_threads(threads)
    signal.setitimer(signal.ITIMER_PROF, LONGEST_SECONDS)
    before = live_allocations()
    with tempfile.TemporaryDirectory() as folder, torch.no_grad(), warnings.catch_warnings(action="ignore"):
        Path(folder, "program.py").write_text(source)
        try:
            _compare(Path(folder, "program.py"), way)
        except AssertionError as error:
            verdict = "wrong", str(error)
        except Exception as error:
            is_refusal = isinstance(error, (ts.CompileError, drawn_gradients.Refused)) and "internal error" not in str(
                error
            )
            cause = traceback.format_exception(error.__cause__ or error)
            verdict = ("refused", str(error)) if is_refusal else ("internal", "".join([cause[-1], *cause[-4:-1]]))
        else:
            verdict = "passed", ""
    gc.collect()
    leaked = live_allocations() - before
    return ("leak", f"{leaked} allocations") if verdict[0] == "passed" and leaked > 0 else verdict


def _prepare():
    os.environ.update(TENSORSCRIPT_CHECKED="1", TENSORSCRIPT_CACHE_DIR="")
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)
    ts.passes.all_passes()
    # So that the collection after each program is quick.
    gc.freeze()


def cause_of_death(exit_code):
    if exit_code >= 0:
        return f"the process exited with status {exit_code}"
    if exit_code == -signal.SIGPROF:
        return f"SIGPROF: the program took more than {LONGEST_SECONDS} s of CPU time"
    return f"{signal.Signals(-exit_code).name} killed the process"


class Judge:
    """`judge`, in a process that lives until a program kills it."""

    pool = worker = None

    def __call__(self, source, configuration):
        if self.pool is None:
            others = set(multiprocessing.active_children())
            self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("fork"), _prepare)
            self.pool.submit(int).result()
            (self.worker,) = set(multiprocessing.active_children()) - others
        try:
            return self.pool.submit(judge, source, configuration).result()
        except BrokenProcessPool:
            self.pool.shutdown()
            self.pool = None
            return "crash", cause_of_death(self.worker.exitcode)


def _kind(verdict):
    """What must stay the same while a program shrinks."""
    return verdict[0], re.sub(r"\[.*|\W|\d", "", verdict[1])[:25]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("start", type=int)
    parser.add_argument("stop", type=int)
    parser.add_argument("--show", action="store_true")
    parser.add_argument("--family", choices=FAMILIES, help="make every program of this one")
    parser.add_argument("--gradients", action="store_true", help="compare the gradients of every program")
    parser.add_argument("--file", type=Path)
    parser.add_argument(
        "--failures", type=Path, default=Path("build/fuzz"), help="where to write the programs that fail"
    )
    parser.add_argument(
        "--shrink", type=float, default=60, metavar="SECONDS", help="the time for shrinking each of them"
    )
    options, ask, counts = parser.parse_args(), Judge(), collections.Counter()
    torch.set_num_threads(1)
    for seed in range(options.start, options.stop):
        family, configuration = FAMILIES[options.family or family_of(seed)], configuration_of(seed)
        source = options.file.read_text() if options.file else family.generate(seed, options.gradients)
        if options.show:
            print(source)
            continue
        verdict = ask(source, configuration)
        counts[verdict[0]] += 1
        if verdict[0] not in ("passed", "refused"):
            deadline = time.monotonic() + options.shrink
            source = shrink(
                source,
                lambda text: (
                    time.monotonic() < deadline
                    and is_fair(family.eager_error(text))
                    and _kind(ask(text, configuration)) == _kind(verdict)
                ),
            )
            options.failures.mkdir(parents=True, exist_ok=True)
            (options.failures / f"seed_{seed}.py").write_text(source)
        if verdict[0] != "passed":
            print(f"seed {seed} {configuration}: {verdict[0]}: {verdict[1]}\n", flush=True)
        if seed % 100 == 99 or seed + 1 == options.stop:
            print(f"seeds {options.start} to {seed + 1}: {dict(counts)}", flush=True)
    if ask.pool is not None:
        ask.pool.shutdown()
    return int(bool(counts.keys() - {"passed", "refused"}))


if __name__ == "__main__":
    sys.exit(main())
