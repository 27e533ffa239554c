"""Turns a contribution `target[position] += value` into loops that run well.

Where the position can be solved for the loops, each element of the target gathers what belongs to it:

    for o, k:  gx[o + k - 1] += g[o] * w[k]      =>      gx[j] = sum([b < 3], g[j + b - 1] * w[2 - b])

That is a convolution again, which the later passes tune like any other. Anything else is stored element by element,
in a fixed order, so that each run gives the same bits.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from tensorscript.dialects.formula import (
    TRUE,
    Expr,
    Op,
    Size,
    Substitution,
    all_of,
    as_expr,
    as_size,
    cast,
    linear_index,
    load,
    nodes,
    reduce,
    select,
    variable,
)
from tensorscript.dialects.formula.index import ONE, ZERO, never_negative
from tensorscript.dialects.formula.rewrite import conjuncts, masked, slope
from tensorscript.dialects.operators.core.layout import dense_strides
from tensorscript.passes.analysis.nests import Nest, guess, points
from tensorscript.passes.analysis.statements import whole
from tensorscript.passes.analysis.stepping import split_divided_loops

Stash = Callable[[Sequence[Expr], Expr], Expr]
Digits = list[tuple[Expr, Expr]]
"""The variables of an index with their coefficients, the greatest coefficient first."""


def _digits(index: Expr, variables: Sequence[Expr]) -> Digits | None:
    """None unless the index is linear in the variables."""
    if index.reads_memory:
        return None
    found = [(loop, slope(index, loop)) for loop in variables if loop in index.free]
    linear = [(loop, step) for loop, step in found if step is not None and step.is_uniform]
    return sorted(linear, key=lambda digit: -guess(digit[1])) if len(linear) == len(found) else None


def _are_positional(digits: Digits) -> bool:
    """Whether the variables are the digits of a number, so that no two of their combinations give the same index."""
    span = ZERO
    for loop, step in reversed(digits):
        size = -step if step.high < 0 else step
        if not (size.low >= 0 and (size is span + 1 or never_negative(size - span - 1))):
            return False
        span = span + size * (loop.extent - 1)
    return True


def _runs(position: Sequence[Expr]) -> list[range]:
    """The dimensions in runs: each by itself, but together those that a reshape has cut one index into."""
    runs: list[range] = []
    for dimension, index in enumerate(position):
        is_cut = any(part.op in (Op.MOD, Op.FLOORDIV) and not part.is_uniform for part in nodes(index))
        sharing = [n for n, run in enumerate(runs) if any(position[d].variables & index.variables for d in run)]
        if is_cut and sharing:
            runs[sharing[0] :] = [range(runs[sharing[0]].start, dimension + 1)]
        else:
            runs.append(range(dimension, dimension + 1))
    return runs


def _flat(index: Sequence[Expr], sizes: Sequence[Size], run: range) -> Expr:
    return linear_index([index[d] for d in run], dense_strides([sizes[d] for d in run]))


def _is_one_to_one(nest: Nest, sizes: Sequence[Size]) -> bool:
    """Whether different values of the variables in the position give different elements."""
    told = set[Expr]()
    for run in _runs(nest.position):
        digits = _digits(_flat(nest.position, sizes, run), nest.loops)
        if digits is not None and _are_positional(digits):
            told.update(loop for loop, _ in digits)
    return all(index.variables <= told for index in nest.position)


def _oriented(value: Expr, taps: Sequence[Expr], inner: Expr | None) -> list[Expr]:
    """The sides of a product, left and right. It is vectorised along a loop that only the right one has.

    An image, which has a window or more loops of its own, goes left, as it does in a convolution.
    """

    def fits_right(side: Expr) -> tuple[bool, int, bool]:
        slides = any(not index.free.isdisjoint(taps) and index.variables.difference(taps) for index in side.position)
        return not slides, -len(side.variables.difference(taps)), inner in side.free

    return sorted(value.args, key=fits_right)


def _summed(value: Expr, mask: Expr, taps: Sequence[Expr], inner: Expr | None, stash: Stash | None = None) -> Expr:
    """The sum over `taps` of a value that counts where the mask holds. `inner` is the target's innermost loop."""
    tests = [test for test in conjuncts(mask) if not test.free.isdisjoint(taps)]
    if taps and value.op is Op.NEG:
        return -_summed(value.args[0], mask, taps, inner, stash)
    if taps and value.op is Op.MUL and not tests:
        # What does not change from term to term is multiplied once.
        varying, factor = sorted(value.args, key=lambda side: side.free.isdisjoint(taps))
        if factor.free.isdisjoint(taps):
            return _summed(varying, mask, taps, inner, stash) * factor
    if taps and value.op is Op.MUL and all(side.op is Op.LOAD for side in value.args):
        left, right = _oriented(value, taps, inner)
        padded = filter(_is_zero_padded, (left, right))
        if set(tests) <= {test for side in padded for test in conjuncts(side.mask)}:
            return reduce(Op.ADD, left * right, taps)
    total = reduce(Op.ADD, select(all_of(tests), value, 0), taps)
    if stash is None or total.op is not Op.REDUCE or value.op is not Op.LOAD or mask is not TRUE:
        return total
    # A bias and a mean need the same sum. As a statement of its own, `merge-reductions` finds it.
    return stash(sorted(total.variables, key=lambda loop: loop.order), total)


@dataclass
class _Solver:
    """Solves `position == index`, one equation at a time, for as many of the variables as it can."""

    unknown: list[Expr]
    solved: dict[Expr, Expr] = field(default_factory=dict)
    windows: list[Expr] = field(default_factory=list)
    """New variables, over the positions of a window that hold an element."""
    ranges: list[tuple[Expr, Expr]] = field(default_factory=list)
    """For a variable that was solved for: the condition that its value is one that it takes."""
    conditions: list[Expr] = field(default_factory=list)

    def assign(self, loop: Expr, value: Expr) -> None:
        self.unknown = [other for other in self.unknown if other is not loop]
        self.solved[loop] = value
        if (valid := (value >= 0) & (value < loop.extent)) is not TRUE:
            self.ranges.append((loop, valid))

    def solve_digits(self, digits: Digits, offset: Expr) -> None:
        for loop, step in digits:
            if step.high < 0:
                offset = offset - step * (loop.extent - 1)
        for loop, step in digits:
            size = -step if step.high < 0 else step
            self.assign(loop, loop.extent - 1 - offset // size if step.high < 0 else offset // size)
            offset = offset % size
        self.conditions.append(offset == 0)

    def solve_window(self, digits: Digits, moving: Expr, offset: Expr) -> None:
        """The window moves one element at a time. Its taps run backwards, which makes this a convolution again."""
        for loop, step in digits:
            if loop is not moving:
                self.windows.append(tap := variable(loop.extent))
                self.assign(loop, loop.extent - 1 - tap)
                offset = offset - step * self.solved[loop]
        self.assign(moving, offset)

    def solve_phases(self, moving: Expr, tap: Expr, stride: int, start: int, size: Size) -> tuple[Expr, Expr]:
        """For `stride * moving + tap + start`. The index becomes `stride * quotient + phase`; gives those two.

        Each phase meets only every `stride`th tap, so no work is spent on the others.
        """
        quotient, phase = variable(as_size((size + stride - 1) // stride)), variable(stride)
        first, last = -((start + tap.extent.integer - 1) // stride), (stride - 1 - start) // stride
        shift = variable(last - first + 1)
        self.windows.append(shift)
        self.assign(moving, whole([quotient])[0] + shift + first)
        self.assign(tap, phase - start - stride * (shift + first))
        return quotient, phase


def _guarded(value: Expr, solver: _Solver, mask: Expr) -> tuple[Expr, Expr]:
    """The value at the solution, with a mask on each load that a variable out of its range could lead astray."""
    for loop, valid in solver.ranges:
        value, mask = masked(value, valid, within={loop}), masked(mask, valid, within={loop})
    at_solution = Substitution(solver.solved)
    tests = [*solver.conditions, *(valid for _, valid in solver.ranges)]
    return at_solution(value), all_of([at_solution(mask), *tests])


def gathered(nest: Nest, sizes: Sequence[Size], inner: int | None, stash: Stash) -> tuple[list[Expr], Expr] | None:
    """Loops over the whole target, and what each element gets. `inner` is the innermost dimension in memory."""
    nest = split_divided_loops(nest)
    loops = [variable(size) for size in sizes]
    index, solver = whole(loops), _Solver(list(nest.loops))
    phases: dict[Expr, tuple[Expr, Expr]] = {}
    for run in _runs(nest.position):
        given = Substitution(solver.solved)(_flat(nest.position, sizes, run))
        if (digits := _digits(given, solver.unknown)) is None or not given.free.isdisjoint(solver.windows):
            return None
        start = Substitution({loop: ZERO for loop, _ in digits})(given)
        offset, wanted = _flat(index, sizes, run) - start, loops[run.start]
        longest, stride = max(digits, key=lambda digit: guess(digit[0].extent), default=(ZERO, ZERO))
        (tap, tap_step), *_ = [digit for digit in digits if digit[0] is not longest] or [(ZERO, ZERO)]
        is_strided = len(digits) == 2 and len(run) == 1 and tap_step is ONE and stride.low > 1
        if _are_positional(digits):
            solver.solve_digits(digits, offset)
        elif is_strided and all(part.op is Op.CONST for part in (stride, start, tap.extent)):
            phases[wanted] = solver.solve_phases(longest, tap, stride.integer, start.integer, sizes[run.start])
        elif stride is ONE or tap_step is ONE:
            solver.solve_window(digits, longest if stride is ONE else tap, offset)
        else:
            return None
    # What the position was checked for holds of any element of the target.
    bounds = {test for i, size in zip(nest.position, sizes) for test in (i >= 0, i < size)}
    value, mask = _guarded(nest.value, solver, all_of(test for test in conjuncts(nest.mask) if test not in bounds))
    taps = [*solver.windows, *solver.unknown]
    total = _summed(value, mask, taps, None if inner is None else loops[inner], stash)
    total = select(all_of(test for test in conjuncts(mask) if test.free.isdisjoint(taps)), total, 0)
    if not phases:
        return loops, total
    if not total.free.isdisjoint(phases):
        return None
    stored = stash([part for loop in loops for part in phases.get(loop, (loop,))], total)
    parts: dict[Expr, Expr] = {}
    for loop, (quotient, phase) in phases.items():
        parts |= {quotient: whole([loop])[0] // phase.extent, phase: whole([loop])[0] % phase.extent}
    return loops, Substitution(parts)(stored)


def _slides_backwards(index: Expr, nest: Nest) -> bool:
    """Whether a window moves up this index while the nest's position moves down."""
    slopes = [(slope(index, tap), slope(place, tap)) for place in nest.position for tap in place.variables]
    return any(a is not None and b is not None and (a * b).high < 0 for a, b in slopes)


def _is_zero_padded(side: Expr) -> bool:
    return side.op is Op.LOAD and side.other.op is Op.CONST and side.other.value == 0


def with_padded_gradient(nest: Nest, sizes_of: Callable[[Expr], Sequence[Size]]) -> Nest:
    """For the weight of a convolution that `gathered` has made, slide the window over the gradient instead.

        for j, b:  gw[2 - b] += g[j] * x[j + b - 1]      =>      for i, b:  gw[2 - b] += g[i - b + 1] * x[i]

    The zero padding then meets the elements that it meets in eager, which shows if some are not finite.
    """
    if nest.value.op is not Op.MUL or not all(map(_is_zero_padded, nest.value.args)):
        return nest
    fixed = nest.mask.variables.union(*(index.variables for index in nest.position))
    for image, gradient in itertools.permutations(nest.value.args):
        for dimension, index in enumerate(image.position):
            if len(moving := index.variables - fixed) != 1 or not _slides_backwards(index, nest):
                continue
            (old,) = moving
            is_alone = sum(old in each.free for each in image.position) == 1
            if is_alone and old in image.mask.free and old in gradient.free and slope(index, old) is ONE:
                new = variable(sizes_of(image)[dimension])
                solved = whole([new])[0] - (index - old)
                moved = Substitution({old: solved})
                exists = moved(gradient.mask) & (solved >= 0) & (solved < old.extent)
                value = load(gradient.tensor, list(map(moved, gradient.position)), exists) * moved(image)
                loops = tuple(new if loop is old else loop for loop in nest.loops)
                return with_padded_gradient(replace(nest, loops=loops, value=value), sizes_of)
    return nest


def is_sparse(nest: Nest, sizes: Sequence[Size]) -> bool:
    """Whether a contribution reaches at most half of its target, and each element once."""
    used = frozenset[Expr]().union(*(index.variables for index in nest.position))
    count = points(variable(size) for size in sizes)
    return 2 * points(used) <= count and _is_one_to_one(split_divided_loops(nest), sizes)


def stored(nest: Nest, sizes: Sequence[Size], inner: int | None, has_distinct_elements: bool = True) -> Nest:
    """As a write that adds to the target. Iterations that store to one place have been summed as far as possible."""
    nest = split_divided_loops(nest)
    used = frozenset[Expr]().union(*(index.variables for index in nest.position))
    loops = tuple(loop for loop in nest.loops if loop in used)
    taps = [loop for loop in nest.loops if loop not in used]
    along = None if inner is None else next(iter(nest.position[inner].variables), None)
    mask = all_of(test for test in conjuncts(nest.mask) if test.free.isdisjoint(taps))
    total = _summed(nest.value, nest.mask, taps, along)
    result = replace(nest, loops=loops, value=cast(total, nest.target.dtype), mask=mask)
    if not (has_distinct_elements and _is_one_to_one(nest, sizes)):
        return result
    old = cast(load(nest.target, nest.position, mask), total.dtype)
    return replace(result, value=cast(old + total, nest.target.dtype), combine=None)


def are_disjoint(first: Sequence[Expr], second: Sequence[Expr]) -> bool:
    """Whether two positions are known to name different elements, as the parts of a concatenation do."""

    def ends_before(a: Expr, b: Expr) -> bool:
        digits_a, digits_b = _digits(a, list(a.variables)), _digits(b, list(b.variables))
        if digits_a is None or digits_b is None or any(step.low < 0 for _, step in (*digits_a, *digits_b)):
            return False
        last = Substitution({loop: loop.extent - 1 for loop, _ in digits_a})(a)
        return never_negative(Substitution({loop: as_expr(0) for loop, _ in digits_b})(b) - last - 1)

    return any(ends_before(a, b) or ends_before(b, a) for a, b in zip(first, second))
