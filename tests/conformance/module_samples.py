"""Runs the samples of PyTorch's own module tests through `script`, and compares them with eager.

The verdicts and the options are those of `sweep.py`.
"""

import copy
import random
import sys
import warnings
from functools import cache, partial

import sample_derivatives
import sweep
import torch
from oracle import assert_close, raised_by
from torch.utils._pytree import tree_map_only

import tensorscript as ts


@cache
def entries(dtype):
    from torch.testing._internal.common_modules import module_db

    return {entry.name: entry for entry in module_db if dtype in entry.supported_dtypes("cpu")}


def built(entry, sample, dtype, training):
    return entry.module_cls(*sample.constructor_input.args, **sample.constructor_input.kwargs).to(dtype).train(training)


def compare(module, call, dynamic):
    eager, theirs = copy.deepcopy((module, call))
    before = torch.get_rng_state()
    want = eager(*theirs.args, **theirs.kwargs)
    is_random = not torch.equal(before, torch.get_rng_state())
    compiled = ts.script(module)
    if dynamic:
        state = copy.deepcopy(module.state_dict())
        args, kwargs = tree_map_only(torch.Tensor, sweep.larger, (call.args, call.kwargs))
        raised_by(lambda: compiled(*args, **kwargs))
        module.load_state_dict(state)
    got = compiled(*call.args, **call.kwargs)
    if is_random:
        got, want = tree_map_only(torch.Tensor, torch.zeros_like, (got, want))
    assert_close(got, want)
    assert_close(dict(module.state_dict()), dict(eager.state_dict()), where="state")


def check(name, limit=None, seed=0, dtype=torch.float32, dynamic=False):
    """The verdict on an entry, and the reason for it."""
    entry = entries(dtype)[name]
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        samples = [
            (sample, training)
            for training in ((False, True) if entry.train_and_eval_differ else (False,))
            for sample in entry.module_inputs_func(entry, "cpu", dtype, False, training)
        ]
        chosen = random.Random(seed).sample(samples, min(limit or len(samples), len(samples)))
        for sample, training in chosen:
            if error := raised_by(compare, built(entry, sample, dtype, training), sample.forward_input, dynamic):
                verdict = sweep.verdict_on(error)
                return verdict, f"{type(error).__name__}: {' '.join(str(error).split())[:240]} | {sample.desc}"
    return "passed", f"{len(chosen)} samples"


def prepared(module, call, compile):
    module, (args, kwargs) = copy.deepcopy(module), sample_derivatives.copied((call.args, call.kwargs))
    leaves = [x for x in sample_derivatives.tensors_in([args, kwargs, *module.parameters()]) if x.requires_grad]
    return sample_derivatives.on_clones(compile(module), args, kwargs), leaves


def check_derivatives(name, limit=None, seed=0, dtype=torch.float64, order=2):
    """By the inputs and the parameters."""
    entry = entries(dtype)[name]
    with warnings.catch_warnings(action="ignore"), torch.enable_grad():
        torch.manual_seed(seed)
        samples = [
            (sample, training)
            for training in ((False, True) if entry.train_and_eval_differ else (True,))
            for sample in entry.module_inputs_func(entry, "cpu", dtype, True, training)
        ]
        random.Random(seed).shuffle(samples)
        samples.sort(key=lambda pair: sample_derivatives.is_trivial(pair[0].forward_input.args))
        calls = (
            (
                f"{sample.desc} {training=}",
                partial(prepared, built(entry, sample, dtype, training), sample.forward_input),
            )
            for sample, training in samples
        )
        return sample_derivatives.check(calls, limit, dtype, order)


if __name__ == "__main__":
    sys.exit(sweep.main(entries, check, for_derivatives=check_derivatives))
