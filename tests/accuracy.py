"""Judges float32 results element by element: they may not be materially further from float64 than eager's are.

Eager's error in one element may be small by luck. So the unit of error of an element is the largest of
- eager's own error there, and a last place of the result;
- eager's median error along each line through it, which a few outliers do not move;
- how far the float64 result moves when the last places of the inputs change. Equal inputs change alike and zeros stay,
  so a constant column or an empty window gets no allowance from this.
"""

import copy

import torch

EPSILON = torch.finfo(torch.float32).eps
SLACK = 16
"""In units of error."""
WINOGRAD_SLACK = 256
"""Its transforms round more than a sum does, and by the largest input of a tile that is larger than the window."""


def _nudged(x, number):
    """In float64, with each element off by up to a last place of float32, as its value and `number` decide."""
    bits = x.view(torch.int32).double()
    return x.double() * (1 + EPSILON * torch.sin(bits * (number + 1.2345)))


def _listed(results):
    return [torch.as_tensor(each) for each in (results if isinstance(results, (tuple, list)) else [results])]


def _distance(a, b):
    return (a.double() - b).abs().nan_to_num(0, 0, 0)


def _unit(eager, truth, nudged):
    error = _distance(eager, truth)
    unit = torch.maximum(error, EPSILON * truth.abs().nan_to_num(0, 0, 0))
    for other in nudged:
        unit = torch.maximum(unit, _distance(other, truth))
    is_exactly_zero = (truth == 0) & (unit == 0)
    for dim in range(error.dim() if error.numel() else 0):
        unit = torch.maximum(unit, error.where(error > 0, torch.nan).nanmedian(dim, True).values.nan_to_num(0))
    return unit.clamp_min(torch.finfo(torch.float32).tiny).masked_fill(is_exactly_zero, 0)


@torch.no_grad()
def assert_accurate(results, program, *arguments, slack=SLACK):
    """`results` are those of compiled code for `program(*arguments)`. The program runs on copies of itself."""

    def run(convert, is_wide=True):
        own = copy.deepcopy(program)
        own = own.double() if is_wide and isinstance(own, torch.nn.Module) else own
        return _listed(own(*map(convert, arguments)))

    nudged = [run(lambda x, number=number: _nudged(x, number)) for number in range(4)]
    columns = zip(_listed(results), run(torch.clone, False), run(torch.Tensor.double), *nudged, strict=True)
    for position, (got, eager, truth, *others) in enumerate(columns):
        assert (got.dtype, got.shape) == (eager.dtype, eager.shape), f"result {position} is {got.dtype}, {got.shape}"
        is_fine = (got.double() - truth).abs() <= slack * _unit(eager, truth, others)
        # Where float32 overflows, either answer will do.
        for reference in (eager, truth.to(got.dtype)):
            is_fine |= (got == reference) | (got.isnan() & reference.isnan())
        if not is_fine.all():
            at = tuple((~is_fine).nonzero()[0].tolist())
            raise AssertionError(
                f"result {position} is inaccurate in {int((~is_fine).sum())} of {got.numel()} elements: at {at} it is "
                f"{got[at].item()!r}, eager's is {eager[at].item()!r}, and that of float64 {truth[at].item()!r}"
            )
