"""Compares the derivatives of an entry's samples with eager's, order by order.

Two more verdicts set an entry apart. It has *no forward* if it is refused even under `no_grad`, and *no derivative* if
eager has none of that order for any sample.
"""

from functools import partial
from itertools import islice

import sweep
import torch
from oracle import assert_close, raised_by
from torch.utils._pytree import tree_leaves, tree_map_only

import tensorscript as ts

TOLERANCES = {torch.float64: 1e-6, torch.float32: 1e-4}
"""Some of eager's rules for float64 have constants of float32."""


def tensors_in(value):
    return [x for x in tree_leaves(value) if torch.is_tensor(x)]


def floats_in(value):
    parts = [torch.view_as_real(x.resolve_conj()) if x.is_complex() else x for x in tensors_in(value)]
    return [x for x in parts if x.is_floating_point()]


def is_trivial(arguments):
    """Such samples come last, since they would show too little if only a few are taken."""
    sizes = [x.numel() for x in tensors_in(arguments)]
    return 0 in sizes or max(sizes, default=0) < 2


def copied(arguments):
    return tree_map_only(torch.Tensor, lambda x: x.detach().clone().requires_grad_(x.requires_grad), arguments)


def on_clones(program, args, kwargs):
    """A program may write to its arguments, which it could not if they were leaves."""
    cloned = partial(tree_map_only, torch.Tensor, torch.clone)
    return lambda: program(*cloned(args), **cloned(kwargs))


def derivatives(call, inputs):
    """The results, and then their derivatives of each order along fixed random directions, if any result requires grad.

    The directions are differentiated by too, so that even a linear operator has a second derivative to get wrong.
    """
    found, earlier, numbers = floats_in(call()), [], torch.Generator().manual_seed(0)
    yield found
    while any(y.requires_grad for y in found):
        seeds = [torch.randn(y.shape, generator=numbers).to(y.dtype).requires_grad_() for y in found]
        outputs, used = zip(*[(y, seed) for y, seed in zip(found, seeds) if y.requires_grad])
        # Whether a higher derivative is None or zero depends on how an operator is put together.
        gradients = partial(torch.autograd.grad, outputs, inputs, used, retain_graph=True, allow_unused=True)
        yield [*earlier, *gradients(materialize_grads=bool(earlier))]
        earlier = gradients(create_graph=True, materialize_grads=True)
        found = [each if each.requires_grad else each.detach().requires_grad_() for each in earlier]
        inputs = [*inputs, *seeds]


def eager_derivatives(prepare, order):
    """As many as eager has, and whether they depend on random numbers."""
    found, (call, inputs) = [], prepare(lambda program: program)
    before = torch.get_rng_state()
    raised_by(lambda: [found.append(each) for each in islice(derivatives(call, inputs), order + 1)])
    return found, not torch.equal(before, torch.get_rng_state())


def compare_with_differences(call, inputs, order):
    """Our random numbers are not eager's, but they can be drawn again."""

    def seeded(*_):
        torch.manual_seed(0)
        return tuple(floats_in(call()))

    check = torch.autograd.gradcheck if order == 1 else torch.autograd.gradgradcheck
    with torch.random.fork_rng():
        check(seeded, inputs, fast_mode=True, check_undefined_grad=False)


def assert_same_gradients(got, want, tolerance):
    for position, (ours, theirs) in enumerate(zip(got, want, strict=True)):
        assert (ours is None) == (theirs is None), f"gradient {position} is {ours}, not {theirs}"
        if theirs is not None:
            # The directions are of size 1, so a gradient that cancels to nothing is measured against that.
            ours, theirs = (torch.cat([x.to_dense().flatten(), torch.ones(1, dtype=x.dtype)]) for x in (ours, theirs))
            assert_close(ours, theirs, tolerance, f"gradient {position}")


def first_failure(prepare, want, is_random, is_arbitrary, dtype):
    """The lowest order that is not eager's, and the error. The results themselves have the order 0."""
    order = 0
    try:
        call, inputs = prepare(ts.script)
        got = derivatives(call, inputs)
        results = next(got)
        flags = [[y.requires_grad for y in side] for side in (results, want[0])]
        assert flags[0] == flags[1], f"requires_grad is {flags[0]}, not {flags[1]}"
        if not is_random and not is_arbitrary:
            assert_close(results, want[0], 2e-2 if any(y.dtype.itemsize == 2 for y in results) else 1e-4)
        # The gradient of `normal` is zero by convention, which no difference shows.
        by_differences = is_random and not raised_by(compare_with_differences, *prepare(lambda program: program), 1)
        for order in range(1, len(want)):
            if by_differences:
                compare_with_differences(call, inputs, order)
            else:
                assert_same_gradients(next(got), want[order], TOLERANCES.get(dtype, 2e-2))
    except Exception as error:
        return order, error
    return None


def is_refused_forward(prepare):
    with torch.no_grad():
        error = raised_by(lambda: prepare(ts.script)[0]())
    return error is not None and sweep.verdict_on(error) == "refused"


def check(samples, limit, dtype, order, is_arbitrary=False):
    """The verdict, the reason, and the order from which the verdict holds. All lower orders have passed.

    A sample is a description and `prepare(compile)`, which gives a call without arguments and the leaves that it uses.
    """
    failures, checked, highest, underived = [], 0, 0, []
    for description, prepare in samples:
        want, is_random = eager_derivatives(prepare, order)
        if len(want) < 2 or (is_random and dtype is not torch.float64):
            underived += [(description, prepare, want[:1], is_random)] if want else []
            continue
        if failure := first_failure(prepare, want, is_random, is_arbitrary, dtype):
            failures.append((*failure, description, prepare))
        checked, highest = checked + 1, max(highest, len(want) - 1)
        if checked == limit:
            break
    # Even without a derivative, a result must require grad just where eager's does.
    for description, prepare, want, is_random in underived[: 0 if checked else limit]:
        if want[0] and (failure := first_failure(prepare, want, is_random, is_arbitrary, dtype)):
            failures += [(*failure, description, prepare)] if sweep.verdict_on(failure[1]) == "wrong" else []
    if not failures and highest == order:
        return "passed", f"{checked} samples", 1
    if not failures:
        return "no derivative", f"of order {highest + 1} in eager", highest + 1
    failed, error, description, prepare = min(failures, key=lambda f: (sweep.verdict_on(f[1]) != "wrong", f[0]))
    verdict = "no forward" if not failed and is_refused_forward(prepare) else sweep.verdict_on(error)
    reason = f"order {failed}: {type(error).__name__}: {' '.join(str(error).split())[:240]} | {description}"
    return verdict, reason, max(min(failure[0] for failure in failures), 1)
