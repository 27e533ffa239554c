"""The gradients that the fuzzer draws, and how they are compared with eager's."""

import contextlib
import random

import torch
from oracle import assert_close

ORDERS = [1, 1, 1, 2]
TOLERANCES = {"bfloat16": 2**-4, "float16": 2**-7, "half()": 2**-7}
"""For a program whose text has the word. Eager rounds a gradient to the dtype of each tensor that it passes."""
ROUNDING = 2e-6
"""What a few layers may err by, relative to their mean magnitude."""
_KINKED = ("relu", "prelu", "hardtanh", "abs", "clamp")
_REFUSALS = ("which a compiled call has used", "tensorscript", "compiled code")


class Refused(Exception):
    """Compiled code has declined to give a gradient, and has said why."""


def draw_order(seed, share):
    """The highest derivative to compare, or 0. It has a stream of its own, and so leaves the rest of a program alone."""
    draw = random.Random(f"order {seed}")
    return draw.choice(ORDERS) if draw.random() < share else 0


def tolerance_for(source):
    return next((tolerance for word, tolerance in TOLERANCES.items() if word in source), 2e-4)


def saving_copies():
    """With this, eager has a gradient even where the program overwrites a tensor that the gradient needs."""
    return torch.autograd.graph.saved_tensors_hooks(lambda tensor: tensor.detach().clone(), lambda tensor: tensor)


class Kinks(torch.overrides.TorchFunctionMode):
    """Notices where eager's slope is an accident: within rounding of a kink, or at NaN in `hardtanh`.

    There its vector loop gives 0, and its scalar loop 1.
    """

    is_met = False

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        name, keywords = getattr(function, "__name__", "").strip("_"), keywords or {}
        if name in _KINKED and arguments[0].requires_grad:
            x = arguments[0].detach().double()
            nearness = ROUNDING * x.nan_to_num(0, 0, 0).abs().mean()
            for kink in (0, *[bound for bound in (*arguments, *keywords.values()) if type(bound) in (int, float)]):
                self.is_met |= bool(((x != kink) & ((x - kink).abs() < nearness)).any())
            self.is_met |= name == "hardtanh" and bool(x.isnan().any())
        return function(*arguments, **keywords)


def sources_in(tensors):
    """What stands for their present values, whatever is later written to them."""
    bases = [tensor if tensor._base is None else tensor._base for tensor in tensors if tensor.requires_grad]
    return [torch.autograd.graph.get_gradient_edge(base) for base in bases]


def gradients(results, sources, order, is_last=True):
    """For each order up to this one, the gradient by each source of a random sum over some of the results."""
    numbers, found = torch.Generator().manual_seed(order), []
    for remaining in reversed(range(order)):
        seeded = []
        for position, result in enumerate(filter(torch.is_tensor, results)):
            seed = (torch.randint(-4, 5, result.shape, generator=numbers) / 2).to(result.dtype)
            if (torch.rand((), generator=numbers) < 0.8 or not position) and result.requires_grad:
                seeded.append((result, seed))
        if not seeded or not sources:
            break
        outputs, seeds = zip(*seeded)
        keeps_graph = bool(remaining) or not is_last
        results = torch.autograd.grad(outputs, sources, seeds, keeps_graph, bool(remaining), allow_unused=True)
        found.append(results)
    return found


@contextlib.contextmanager
def naming_refusals():
    try:
        yield
    except RuntimeError as error:
        is_named = isinstance(error, NotImplementedError) or any(words in str(error) for words in _REFUSALS)
        if is_named and "internal error" not in str(error):
            raise Refused(str(error)) from error
        raise


def compiled_gradients(*arguments):
    with naming_refusals():
        return gradients(*arguments)


def assert_same_gradients(got, want, tolerance):
    """The terms of a gradient are about 1 and may cancel, so its error is not measured against less than that."""
    for order in range(max(len(got), len(want))):
        ours, theirs = (each[order] if order < len(each) else None for each in (got, want))
        for position in range(len(ours or theirs)):
            mine, eagers = (each and each[position] for each in (ours, theirs))
            where = f"gradient {position} of order {order + 1}"
            if order and (mine is None or eagers is None):
                # Whether a constant gradient has a history is an accident of how eager's formula is written.
                other = eagers if mine is None else mine
                assert other is None or not other.nan_to_num(0, 0, 0).abs().gt(tolerance).any(), f"{where} is lost"
            elif mine is None or eagers is None:
                assert mine is eagers, f"{where} is {'None' if mine is None else 'given'}, unlike eager's"
            else:
                assert (mine.dtype, mine.shape) == (eagers.dtype, eagers.shape), f"{where} has another type"
                # Eager multiplies an infinite slope by the zero that an unused element gets. A sweep may skip both.
                mine = mine.where(~eagers.isnan(), eagers)
                padded = [torch.cat([each.detach().flatten(), each.new_ones(1)]) for each in (mine, eagers)]
                assert_close(*padded, tolerance, where)
