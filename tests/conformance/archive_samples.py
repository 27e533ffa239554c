"""Runs the samples of PyTorch's operator tests through a TorchScript archive, and compares them with TorchScript.

A call counts only if `script` compiles it from its source, so what shows up here is a fault of the reader.
"""

import copy
import io
import random
import sys
import tempfile
import warnings
from pathlib import Path

import operator_samples
import sweep
import torch
from oracle import assert_close, raised_by
from torch.utils._pytree import tree_map_only

import tensorscript as ts


def archives(program, arguments):
    for make in (lambda: torch.jit.script(program), lambda: torch.jit.trace(program, copy.deepcopy(tuple(arguments)))):
        stream = io.BytesIO()
        try:
            torch.jit.save(make(), stream)
            state = torch.get_rng_state()
            result = torch.jit.load(io.BytesIO(stream.getvalue()))(*copy.deepcopy(arguments))
        except Exception:
            continue
        yield stream.getvalue(), result, not torch.equal(state, torch.get_rng_state())


def compare(data, arguments, want, is_arbitrary):
    got = ts.load(io.BytesIO(data))(*copy.deepcopy(arguments))
    assert_close(*(tree_map_only(torch.Tensor, torch.zeros_like, (got, want)) if is_arbitrary else (got, want)))


def check(full_name, limit=None, seed=0, dtype=torch.float32, dynamic=False):
    entry, checked = operator_samples.entries(dtype)[full_name], 0
    with warnings.catch_warnings(action="ignore"), torch.no_grad(), tempfile.TemporaryDirectory() as folder:
        samples = list(entry.sample_inputs("cpu", dtype))
        for sample in random.Random(seed).sample(samples, min(limit or len(samples), len(samples))):
            for call, program, arguments in operator_samples.programs(entry.name, sample, Path(folder)):
                if raised_by(lambda: program(*copy.deepcopy(arguments))):
                    continue
                for data, want, is_random in archives(program, arguments):
                    is_arbitrary = is_random or entry.name.startswith(operator_samples.UNINITIALISED)
                    error = raised_by(compare, data, arguments, want, is_arbitrary)
                    if error and not raised_by(operator_samples.compare, entry.name, program, arguments, False):
                        return sweep.verdict_on(error), f"{' '.join(str(error).split())[:300]} | {call}"
                    checked += not error
                break
    return "passed", f"{checked} archives"


if __name__ == "__main__":
    sys.exit(sweep.main(operator_samples.entries, check))
