"""Runs the samples of PyTorch's own operator tests through `script`, and compares them with eager."""

import copy
import random
import runpy
import sys
import tempfile
import warnings
from functools import cache, partial, reduce
from pathlib import Path

import sample_derivatives
import sweep
import torch
from oracle import assert_close, raised_by
from torch.utils._pytree import tree_leaves, tree_map_only

import tensorscript as ts

LITERALS = (bool, int, float, str, type(None), type(...), torch.dtype, torch.memory_format, torch.layout)
HALVES = (torch.float16, torch.bfloat16)
SIGNLESS = ("svd", "linalg.svd", "linalg.eigh")
"""Each of their vectors may have either sign. `tests/operators/test_matrices.py` checks that they fit together."""
DETERMINED = """
def determined(parts, rank, ends_in_rows):
    last = parts[-1].mT if ends_in_rows else parts[-1]
    return [part[..., :rank].square() for part in (*parts[:-1], last)]
"""
UNINITIALISED = ("empty", "new_empty", "resize")


@cache
def entries(dtype):
    from torch.testing._internal.common_methods_invocations import op_db

    return {entry.full_name: entry for entry in op_db if dtype in entry.supported_dtypes("cpu")}


def is_literal(value):
    if isinstance(value, slice):
        value = value.start, value.stop, value.step
    return all(map(is_literal, value)) if isinstance(value, tuple | list) else type(value) in LITERALS


def programs(name, sample, folder):
    """The ways in which a user might spell the call, each with its arguments. Options are written as literals."""
    arguments = []

    def spell(value):
        if is_literal(value):
            return repr(value)
        arguments.append(value)
        return f"x{len(arguments) - 1}"

    first = spell(sample.input)
    others, options = [*map(spell, sample.args)], [f"{key}={spell(value)}" for key, value in sample.kwargs.items()]
    rest = ", ".join([*others, *options])
    calls = [f"({first}).{name}({rest})", f"({first}).{name}_({rest})", f"({first}).{name}"]
    if callable(reduce(lambda owner, part: getattr(owner, part, None), name.split("."), torch)):
        calls.insert(0, f"torch.{name}({first}, {rest})")
        calls += [f"torch.{name}({', '.join([*others, first, *options])})"] if others else []
    calls.append(f"torch.ops.aten.{name}({first}, {rest})")
    if name in SIGNLESS:
        # The vectors that only fill up a full matrix are not unique either.
        calls = [f"determined({calls[0]}, min(x0.shape[-2:]), {name == 'linalg.svd'})"]
    for call in calls:
        parameters = ", ".join(f"x{position}" for position in range(len(arguments)))
        with tempfile.NamedTemporaryFile("w", suffix=".py", dir=folder, delete=False) as file:
            file.write(
                f"from math import inf, nan\nimport torch\ndef program({parameters}):\n    return {call}\n{DETERMINED}"
            )
        yield call, runpy.run_path(file.name)["program"], arguments


def transposed(tensor):
    """The same elements, with the last two dimensions swapped in memory."""
    return tensor.mT.contiguous().mT if tensor.dim() > 1 and tensor.layout == torch.strided else tensor


def compare_layouts(name, program, arguments, dynamic):
    """Where eager's result is contiguous, `view` must work on ours too."""
    arguments = tree_map_only(torch.Tensor, transposed, arguments)

    def contiguity(*arguments):
        results = program(*arguments)
        return [x.is_contiguous() for x in (results if isinstance(results, tuple) else [results]) if torch.is_tensor(x)]

    if not raised_by(contiguity, *copy.deepcopy(arguments)):
        want, got = (run(*copy.deepcopy(arguments)) for run in (contiguity, ts.script(contiguity)))
        assert all(ours or not theirs for ours, theirs in zip(got, want)), "a result is not contiguous"


def compare(name, program, arguments, dynamic):
    ours, theirs = copy.deepcopy(arguments), copy.deepcopy(arguments)
    before = torch.get_rng_state()
    want = program(*theirs)
    is_arbitrary = name.startswith(UNINITIALISED) or not torch.equal(before, torch.get_rng_state())
    compiled = ts.script(program)
    if dynamic:
        raised_by(compiled, *tree_map_only(torch.Tensor, sweep.larger, arguments))
    got = compiled(*ours)
    if is_arbitrary:
        got, want = tree_map_only(torch.Tensor, torch.zeros_like, (got, want))
    is_half = any(getattr(x, "dtype", None) in HALVES for x in tree_leaves((want, theirs)))
    assert_close(got, want, 2e-2 if is_half else 1e-4)
    if not is_arbitrary:
        assert_close(*([x for x in tree_leaves(side) if torch.is_tensor(x)] for side in (ours, theirs)))


def check(full_name, limit=None, seed=0, dtype=torch.float32, dynamic=False, compare=compare):
    """The verdict on an entry, and the reason for it."""
    entry, checked = entries(dtype)[full_name], 0
    with warnings.catch_warnings(), torch.no_grad(), tempfile.TemporaryDirectory() as folder:
        warnings.simplefilter("ignore")
        samples = list(entry.sample_inputs("cpu", dtype))
        for sample in random.Random(seed).sample(samples, min(limit or len(samples), len(samples))):
            for call, program, arguments in programs(entry.name, sample, Path(folder)):
                if raised_by(lambda: program(*copy.deepcopy(arguments))):  # noqa: B023
                    continue
                if error := raised_by(compare, entry.name, program, arguments, dynamic):
                    shapes = tree_map_only(torch.Tensor, lambda x: list(x.shape), arguments)
                    reason = f"{type(error).__name__}: {' '.join(str(error).split())[:160]}"
                    return sweep.verdict_on(error), f"{reason} | {call} {shapes}"
                checked += 1
                break
    return ("passed", f"{checked} samples") if checked else ("refused", "no sample is a plain call of this name")


def prepared(program, arguments, compile):
    arguments = sample_derivatives.copied(arguments)
    leaves = [x for x in sample_derivatives.tensors_in(arguments) if x.requires_grad]
    return sample_derivatives.on_clones(compile(program), arguments, {}), leaves


def check_derivatives(full_name, limit=None, seed=0, dtype=torch.float64, order=2):
    entry, spelled = entries(dtype)[full_name], []

    def calls(samples, folder):
        for sample in samples:
            for call, program, arguments in programs(entry.name, sample, folder):
                prepare = partial(prepared, program, arguments)
                if not raised_by(lambda: prepare(lambda program: program)[0]()):  # noqa: B023
                    spelled.append(call)
                    yield f"{call} {tree_map_only(torch.Tensor, lambda x: list(x.shape), arguments)}", prepare
                    break

    with warnings.catch_warnings(action="ignore"), torch.enable_grad(), tempfile.TemporaryDirectory() as folder:
        samples = list(entry.sample_inputs("cpu", dtype, requires_grad=True))
        random.Random(seed).shuffle(samples)
        samples.sort(key=lambda sample: sample_derivatives.is_trivial([sample.input, sample.args]))
        samples = samples if entry.supports_autograd else samples[:limit]
        is_arbitrary = entry.name.startswith(UNINITIALISED)
        verdict = sample_derivatives.check(calls(samples, Path(folder)), limit, dtype, order, is_arbitrary)
    return verdict if spelled else ("no forward", "no sample is a plain call of this name", 1)


if __name__ == "__main__":
    sys.exit(sweep.main(entries, check, compare_layouts, check_derivatives))
