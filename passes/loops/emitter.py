"""Emits formulas inside a stack of loops.

Every value is placed in the outermost loop that it can be, and made once. A formula that depends on a lane
variable is a vector. Formulas that are emitted together share their reduction loops, which is all that a
register tile is.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from xdsl.dialects import arith, memref, scf, vector
from xdsl.dialects.builtin import DYNAMIC_INDEX, DenseArrayBase, MemRefType, i1, i8, i64
from xdsl.ir import Attribute, Block, Region, SSAValue

from tensorscript.dialects import kernel
from tensorscript.dialects.dtypes import BOOL, INDEX, UINT8, DType
from tensorscript.dialects.formula import (
    FALSE,
    TRUE,
    Expr,
    Op,
    all_of,
    const,
    load,
    select,
    substitute,
    tensor_symbol,
    variable,
)
from tensorscript.dialects.formula.index import ONE, ZERO, factors_of, from_factors, from_terms, recombine, terms_of
from tensorscript.dialects.formula.rewrite import conjuncts, slope
from tensorscript.dialects.ir.builder import Builder, segments
from tensorscript.dialects.kernel import vector_type
from tensorscript.passes import scalars
from tensorscript.passes.analysis.stepping import straight_pieces

LONGEST_FILL = 1 << 14
"""In elements: the most memory that is filled with a constant for masked loads to read in place of their tensor."""

_SYMBOL, _TENSOR = Op.SYMBOL, Op.TENSOR


@cache
def memory_type(dtype: DType) -> MemRefType:
    return MemRefType(i8 if dtype is BOOL else dtype.ir_type, [DYNAMIC_INDEX])


@cache
def _lane_mask(*lanes: int) -> DenseArrayBase:
    return DenseArrayBase.from_list(i64, lanes)


def shuffle(builder: Builder, first: SSAValue, second: SSAValue, lanes: Sequence[int]) -> SSAValue:
    return builder.value(vector.ShuffleOp, (first, second), first.type, mask=_lane_mask(*lanes))


def _is_prefix(mask: Expr, lane: Expr) -> bool:
    """Whether a mask holds for the lanes up to some number."""
    return mask.op is Op.LT and mask.args[0].dtype is INDEX and slope(mask.args[0] - mask.args[1], lane) is ONE


def _constant_fill(other: Expr, stored: DType) -> Expr | None:
    """The constant that a masked load gives at first. None for half precision, which formulas have no constants of."""
    if other.op is Op.CONST:
        return const(other.data, stored)
    return const(0, stored) if stored.computed_as is stored else None


class _Access(NamedTuple):
    """The address and the mask of a load, each split into what all lanes share and what they do not."""

    start: Expr
    varying: Expr
    guard: Expr
    by_lane: Expr


@dataclass
class Level:
    """The body of one loop or condition, and the values that have been emitted into it."""

    builder: Builder
    known: dict[object, SSAValue] = field(default_factory=dict)


class Emitter(ABC):
    def __init__(self, builder: Builder, leaf: Callable[[Expr], SSAValue]) -> None:
        """`leaf` gives the value of a symbol, and the memory of a tensor."""
        self.levels = [Level(builder)]
        self.leaf = leaf
        self.arrays: dict[Expr, SSAValue] = {}
        self.depths: dict[Expr, int] = {}
        """The level of each loop variable."""
        self.lanes: set[Expr] = set()
        self.changing: dict[Expr, int] = {}
        """The level at which a tensor is written, above which it must not be read."""
        self.guarded = 0
        """The level of the innermost condition. Loads are not moved out of it, as it may be what makes them valid."""

    @property
    def builder(self) -> Builder:
        return self.levels[-1].builder

    def new_lane(self, width: int) -> Expr:
        lane = variable(width)
        self.lanes.add(lane)
        return lane

    def new_array(self, dtype: DType, count: int) -> Expr:
        """The symbol of some memory on the stack."""
        type_, sizes = MemRefType(dtype.ir_type, [count]), segments(0, 0)
        memory = self.levels[0].builder.value(memref.AllocaOp, (), type_, operandSegmentSizes=sizes)
        self.arrays[array := tensor_symbol(memory, dtype)] = memory
        return array

    def named(self, index: SSAValue, bound: int, depth: int | None = None) -> Expr:
        """A variable for an index below `bound` that has been emitted at some level, by default the innermost."""
        name = variable(bound)
        self.depths[name] = len(self.levels) - 1 if depth is None else depth
        self.levels[self.depths[name]].known[name] = index
        return name

    def changes_here(self, tensor: Expr) -> None:
        """Keep the loads of a tensor from moving out of the innermost level."""
        self.changing[tensor] = len(self.levels) - 1

    def lane_of(self, *formulas: Expr) -> Expr | None:
        for formula in formulas:
            for lane in self.lanes & formula.free:
                return lane
        return None

    def depth_of(self, formula: Expr) -> int:
        """The outermost level at which a formula can be computed."""
        depth = 0
        for leaf in formula.free:
            found = max(self.guarded, self.changing.get(leaf, 0)) if leaf.op is _TENSOR else self.depths.get(leaf, 0)
            if found > depth:
                depth = found
        return depth

    @contextmanager
    def inside(self, block: Block, loop: Expr | None = None) -> Iterator[None]:
        self.levels.append(Level(Builder(block, location=self.builder.location)))
        if loop is not None:
            self.depths[loop] = len(self.levels) - 1
            self.levels[-1].known[loop] = block.args[0]
        try:
            yield
        finally:
            self.levels.pop()

    def loop(
        self, counter: Expr, start: Sequence[SSAValue], body: Callable[[Sequence[SSAValue]], Sequence[SSAValue]]
    ) -> Sequence[SSAValue]:
        """Run `body` for each value of a variable, carrying values from one iteration to the next."""
        bounds = [self.value(ZERO), self.value(counter.extent), self.value(ONE)]
        types = [value.type for value in start]
        block = Block(arg_types=[INDEX.ir_type, *types])
        with self.inside(block, counter):
            results = body(block.args[1:])
            self.builder.op(scf.YieldOp, results)
        return self.builder.op(scf.ForOp, [*bounds, *start], types, [Region(block)]).results

    def repeat(self, counter: Expr, body: Callable[[], object]) -> None:
        """A loop that carries no values."""

        def effect(carried: Sequence[SSAValue]) -> Sequence[SSAValue]:
            body()
            return carried

        self.loop(counter, (), effect)

    def when(self, condition: Expr, body: Callable[[], object]) -> None:
        if condition.op is Op.CONST:
            if condition.data:
                body()
            return

        def effect() -> Sequence[SSAValue]:
            body()
            return ()

        test = self.value(condition)
        self.builder.op(scf.IfOp, [test], (), [self._branch(effect), Region()])

    def changed_if(
        self, condition: Expr, values: Sequence[SSAValue], change: Callable[[], Sequence[SSAValue]]
    ) -> Sequence[SSAValue]:
        """What `change` gives where a condition holds, and else the values as they are."""
        if condition.op is Op.CONST:
            return change() if condition.data else values
        test, branches = self.value(condition), [self._branch(change), self._branch(lambda: values)]
        return self.builder.op(scf.IfOp, [test], [value.type for value in values], branches).results

    def _branch(self, body: Callable[[], Sequence[SSAValue]]) -> Region:
        block, outer = Block(), self.guarded
        with self.inside(block):
            self.guarded = len(self.levels) - 1
            results = body()
            self.guarded = outer
            self.builder.op(scf.YieldOp, results)
        return Region(block)

    def cached(self, key: object, depth: int, make: Callable[[Builder], SSAValue]) -> SSAValue:
        level = self.levels[depth]
        if key not in level.known:
            level.known[key] = make(level.builder)
        return level.known[key]

    def value(self, node: Expr) -> SSAValue:
        if node.op is _SYMBOL or node.op is _TENSOR:
            return self.arrays.get(node) or self.leaf(node)
        found = self.find(node)
        if found is None:
            level = self.levels[self.depth_of(node)]
            found = level.known[node] = self._emit(node, level.builder)
        return found

    def in_step(self, *formulas: Expr) -> None:
        """Emit the arithmetic of like formulas interleaved, so that each hides the latencies of the others."""
        steps: dict[Expr, int] = {}

        def step_of(part: Expr) -> int:
            if part.op in (Op.LOAD, Op.REDUCE) or part.dtype is INDEX or not part.args:
                return 0
            if part not in steps:
                steps[part] = 1 + max(map(step_of, part.args))
            return steps[part]

        for formula in formulas:
            step_of(formula)
        for part in sorted(steps, key=step_of):
            self.value(part)

    def find(self, node: Expr) -> SSAValue | None:
        for level in self.levels:
            if node in level.known:
                return level.known[node]
        return None

    def spread(self, node: Expr, lane: Expr | None) -> SSAValue:
        """A value as a vector, if there are lanes."""
        value = self.value(node)
        if lane is None or lane in node.free:
            return value
        type_ = vector_type(value.type, lane.extent.data)
        return self.cached(
            (node, type_), self.depth_of(node), lambda builder: builder.value(vector.BroadcastOp, [value], type_)
        )

    def _emit(self, node: Expr, builder: Builder) -> SSAValue:
        lane = self.lane_of(node)
        match node.op:
            case Op.CONST:
                return scalars.constant(builder, node.data, node.dtype)
            case Op.VARIABLE:
                return builder.value(kernel.StepOp, (), vector_type(INDEX.ir_type, node.extent.data))
            case Op.TERMS | Op.PRODUCT:
                name, parts = self._split(node)
                return scalars.emit_function(builder, name, INDEX, [self.spread(part, lane) for part in parts])
            case Op.LOAD:
                return self._load(node, lane, builder)
            case Op.REDUCE:
                self.reductions([node])
                return self.value(node)
            case Op.LT if lane is not None and _is_prefix(node, lane):
                count = self.value(lane + node.args[1] - node.args[0])
                return builder.value(vector.CreateMaskOp, [count], vector_type(i1, lane.extent.data))
            case Op.SELECT if lane not in node.args[0].free:
                return scalars.emit_node(
                    builder, node, [self.value(node.args[0]), *(self.spread(a, lane) for a in node.args[1:])]
                )
        return scalars.emit_node(builder, node, [self.spread(arg, lane) for arg in node.args])

    @abstractmethod
    def reductions(self, nodes: Sequence[Expr]) -> None:
        """Emit reductions that run over the same variables, in one set of loops."""

    def _split(self, node: Expr) -> tuple[Op, tuple[Expr, Expr]]:
        """A polynomial as an operation on two, of which the first belongs to outer loops as far as possible."""

        def rank(part: Expr) -> tuple[bool, int]:
            return self.lane_of(part) is not None, self.depth_of(part)

        found = terms_of(node)
        if len(found) > 1:
            # The constant comes last, where it becomes part of an address.
            last = ONE if ONE in found and self.lane_of(node) is None else max(found, key=rank)
            term = from_terms({last: found.pop(last)})
            return Op.ADD, (from_terms(found), term)
        ((monomial, coefficient),) = found.items()
        factors = sorted(factors_of(monomial), key=rank)
        return Op.MUL, (from_terms({from_factors(factors[:-1]): coefficient}), factors[-1])

    # Memory

    def _parts(self, address: Expr, is_first: Callable[[Expr], bool]) -> tuple[Expr, Expr]:
        """An address as the sum of some of its terms, and of the others."""
        found = terms_of(address)
        first = from_terms({monomial: c for monomial, c in found.items() if is_first(monomial)})
        return first, address - first

    def _from(self, tensor: Expr, start: Expr, guard: Expr = TRUE, other: Expr = ZERO, count: int = 0) -> SSAValue:
        """A tensor's memory from `start` on; where `guard` is false, memory that holds `count` times `other`."""
        type_ = memory_type(tensor.dtype)

        def make(builder: Builder) -> SSAValue:
            if guard is TRUE:
                return builder.value(kernel.OffsetOp, (self.value(tensor), self.value(start)), type_)
            filled = self.cached(
                (type_, other, count),
                0,
                lambda top: top.value(kernel.FilledOp, (), type_, value=other.data, count=count),
            )
            return builder.value(arith.SelectOp, (self.value(guard), self._from(tensor, start), filled), type_)

        if start is ZERO and guard is TRUE:
            return self.value(tensor)
        return self.cached((tensor, start, guard, other, count), max(self.depth_of(start), self.depth_of(guard)), make)

    def _locate(self, tensor: Expr, address: Expr, depth: int) -> tuple[SSAValue, SSAValue]:
        """Memory and an index into it. What outer loops contribute to the address is added there."""
        start, rest = self._parts(address, lambda monomial: monomial is not ONE and self.depth_of(monomial) < depth)
        return self._from(tensor, start), self.value(rest)

    def _masks(self, mask: Expr, lane: Expr | None) -> tuple[Expr, Expr]:
        """The part of a mask that is the same for all lanes, and the rest."""
        parts = conjuncts(mask)
        return all_of(p for p in parts if lane not in p.free), all_of(p for p in parts if lane in p.free)

    def in_any_lane(self, mask: Expr) -> Expr:
        """A formula without lanes, which says whether a mask holds in any of them."""
        if self.lane_of(mask) is None:
            return mask
        depth, either = self.depth_of(mask), vector.CombiningKindAttr(vector.CombiningKindFlag.OR)
        builder = self.levels[depth].builder
        found = builder.value(vector.ReductionOp, [self.value(mask)], i1, kind=either)
        choices = [self.value(ONE), self.value(ZERO)]
        return self.named(builder.value(arith.SelectOp, [found, *choices], INDEX.ir_type), 2, depth) > 0

    def _load(self, node: Expr, lane: Expr | None, builder: Builder) -> SSAValue:
        start, varying = self._parts(recombine(node.address), lambda monomial: lane not in monomial.free)
        guard, by_lane = self._masks(node.mask, lane)
        access = _Access(start, varying, guard, by_lane)
        if lane is not None and node.other.op is Op.CONST:
            shuffled = self._load_by_shuffles(node, access, lane, builder)
            if shuffled is not None:
                return shuffled
        stored = UINT8 if node.dtype is BOOL else node.dtype
        type_ = vector_type(stored.ir_type, None if lane is None else lane.extent.data)
        fill = _constant_fill(node.other, stored)
        if lane is not None and (varying is not lane or by_lane is not TRUE or (guard is not TRUE and fill is None)):
            memory, mask = self._from(node.tensor, start), self.spread(node.mask, lane)
            other = self.spread(fill if node.dtype is BOOL and fill is not None else node.other, lane)
            if varying is lane:
                result = builder.value(vector.MaskedLoadOp, [memory, self.value(ZERO), mask, other], type_)
            else:
                result = builder.value(kernel.GatherOp, [memory, self.spread(varying, lane), mask, other], type_)
        else:
            place = self._locate_guarded(node, access, ZERO if fill is None else fill, kernel.lanes_of(type_) or 1)
            result = builder.value(memref.LoadOp if lane is None else vector.LoadOp, place, type_)
        if node.dtype is BOOL:
            result = scalars.emit_function(builder, Op.LT, UINT8, (self.spread(const(0, UINT8), lane), result), BOOL)
        if node.mask is not TRUE and node.other.op is not Op.CONST:
            kind = kernel.SelectOp if lane in node.mask.free else arith.SelectOp
            result = builder.value(kind, (self.value(node.mask), result, self.spread(node.other, lane)), result.type)
        return result

    def _load_by_shuffles(self, node: Expr, access: _Access, lane: Expr, builder: Builder) -> SSAValue | None:
        """A vector that is not contiguous, made of some that are. None if it is contiguous, or needs a gather."""
        tensor, mask, other, last = node.tensor, node.mask, node.other, lane.extent.data - 1
        start, varying, guard, by_lane = access
        pieces = straight_pieces(varying, lane)
        if pieces is not None and len(pieces) > 1:
            chosen = other
            for condition, offset in pieces:
                piece = load(tensor, [start + offset], mask & condition, other)
                chosen = piece if chosen is other else select(condition, piece, chosen)
            return self.spread(chosen, lane)
        if varying is ZERO:
            shared = load(tensor, [start], guard & self.in_any_lane(by_lane), other)
            return self.spread(select(by_lane, shared, other), lane)
        if varying is -lane:
            mirrored = load(tensor, [start - last + lane], substitute(mask, {lane: last - lane}), other)
            forward = self.spread(mirrored, lane)
            return shuffle(builder, forward, forward, range(last, -1, -1))
        if varying is 2 * lane and by_lane is TRUE:
            # The two overlap, so that nothing is read beyond the last element: [0 1 2 3], [3 4 5 6] give [0 2 4 6].
            low, high = (self.value(load(tensor, [start + first + lane], mask, other)) for first in (0, last))
            return shuffle(builder, low, high, [at if at <= last else at + 1 for at in range(0, 2 * last + 1, 2)])
        return None

    def _locate_guarded(self, node: Expr, access: _Access, fill: Expr, width: int) -> tuple[SSAValue, SSAValue]:
        """Memory and an index for a load. Where its guard is false, as in padding, the memory is full of `fill`."""
        if access.guard is TRUE:
            return self._locate(node.tensor, access.start, self.depth_of(node))
        # The memory is chosen as far out as the guard allows, if the filled one can cover what inner loops add.
        depth = self.depth_of(access.guard)
        start, rest = self._parts(access.start, lambda monomial: self.depth_of(monomial) <= depth)
        if rest.low < 0 or rest.high >= LONGEST_FILL:
            start, rest = access.start, ZERO
        count = 1 << (rest.high + width).bit_length()
        return self._from(node.tensor, start, access.guard, fill, count), self.value(rest)

    def store(self, tensor: Expr, address: Expr, value: Expr, mask: Expr, tests_mask: bool = False) -> None:
        """With `tests_mask`, a vector all of whose lanes exist is stored plainly."""
        lane = self.lane_of(address)
        address, varying = self._parts(recombine(address), lambda monomial: lane not in monomial.free)
        guard, by_lane = self._masks(mask, lane)

        data = self.spread(value, lane)
        if value.dtype is BOOL:
            wide: Attribute = vector_type(i8, kernel.lanes_of(data.type))
            data = self.builder.value(kernel.ConvertOp, [data], wide, conversion=kernel.Conversion.EXTUI)

        def emit() -> None:
            if lane is not None and varying is not lane:
                operands = [self._from(tensor, address), self.value(varying), self.spread(by_lane, lane), data]
                self.builder.op(kernel.ScatterOp, operands)
                return
            memory, index = self._locate(tensor, address, len(self.levels) - 1)
            is_full = TRUE if by_lane is TRUE else FALSE
            if tests_mask and lane is not None and _is_prefix(by_lane, lane):
                is_full = substitute(by_lane, {lane: lane.extent - 1})
            plain = memref.StoreOp if lane is None else vector.StoreOp
            self.when(is_full, lambda: self.builder.op(plain, [data, memory, index]))
            self.when(
                ~is_full, lambda: self.builder.op(vector.MaskedStoreOp, [memory, index, self.value(by_lane), data])
            )

        self.when(guard, emit)

    def prefetch(self, tensor: Expr, address: Expr, level: int) -> None:
        self.builder.op(kernel.PrefetchOp, self._locate(tensor, address, len(self.levels) - 1), level=level)
