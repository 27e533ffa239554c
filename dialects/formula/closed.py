"""A formula closed over its operands: the form in which an operation holds one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from xdsl.ir import SSAValue

from tensorscript.dialects.dtypes import INDEX
from tensorscript.dialects.formula.expr import INT_RANGE, SIZE_RANGE, Expr, symbol, tensor_symbol, variable
from tensorscript.dialects.formula.ops import Op
from tensorscript.dialects.formula.rewrite import Substitution, rebuild
from tensorscript.dialects.formula.tree import MAX_SIZE, Source, nodes

_VARIABLE, _TENSOR, _SYMBOL = Op.VARIABLE, Op.TENSOR, Op.SYMBOL


def _like(leaf: Expr, source: Source) -> Expr:
    """A leaf of the same kind for another source. Of its bounds, it keeps only whether it is a size."""
    if leaf.op is Op.TENSOR:
        return tensor_symbol(source, leaf.dtype)
    is_size = leaf.dtype is INDEX and leaf.low >= 0 and leaf.high <= MAX_SIZE
    return symbol(source, leaf.dtype, SIZE_RANGE if is_size else INT_RANGE)


def _rename(parts: Sequence[Expr], done: dict[Expr, Expr], numbers: Mapping[Expr, int]) -> list[Expr]:
    """Replace the leaves in `done`, and give every variable, bound ones included, its new number."""
    renamed = []
    for old in parts:
        if (new := done.get(old)) is None:
            new = old
            if old.args:
                args = _rename(old.args, done, numbers)
                new = done[old] = variable(args[0], numbers.get(old)) if old.op is _VARIABLE else rebuild(old, args)
        renamed.append(new)
    return renamed


@dataclass(frozen=True, eq=False)
class Formula:
    """`results` at every point of `loops`. Inputs and variables are numbered in order of appearance, so
    formulas that differ only in what they are applied to are equal."""

    inputs: tuple[Expr, ...]
    loops: tuple[Expr, ...]
    results: tuple[Expr, ...]

    @cached_property
    def _key(self) -> tuple[int, ...]:
        return (len(self.inputs), len(self.loops), *map(id, self.inputs + self.loops + self.results))

    @cached_property
    def has_reductions(self) -> bool:
        return any(part.op is Op.REDUCE for part in nodes(*self.results))

    def __reduce__(self) -> tuple[type[Formula], tuple[object, ...]]:
        return Formula, (self.inputs, self.loops, self.results)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Formula) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @staticmethod
    def close(
        loops: Sequence[Expr], results: Sequence[Expr], first: Sequence[Expr] = ()
    ) -> tuple[Formula, list[SSAValue]]:
        """The formula, and what its inputs stood for. The leaves in `first` become the first inputs."""
        parts = nodes(*first, *loops, *results)
        leaves = [part for part in parts if part.op is _TENSOR]
        leaves += [part for part in parts if part.op is _SYMBOL]
        inputs = {leaf: _like(leaf, position) for position, leaf in enumerate(leaves)}
        variables = dict.fromkeys([*loops, *(part for part in parts if part.op is _VARIABLE)])
        renamed = _rename([*loops, *results], dict(inputs), {v: number for number, v in enumerate(variables)})
        formula = Formula(tuple(inputs.values()), tuple(renamed[: len(loops)]), tuple(renamed[len(loops) :]))
        return formula, [leaf.source for leaf in leaves]

    def open(self, sources: Sequence[Source]) -> tuple[list[Expr], list[Expr]]:
        """The loops and results over `sources`, with fresh variables."""
        leaves = {leaf: _like(leaf, source) for leaf, source in zip(self.inputs, sources, strict=True)}
        opened = _rename(self.loops + self.results, leaves, {})
        return opened[: len(self.loops)], opened[len(self.loops) :]

    def at(self, arguments: Sequence[Expr]) -> list[Expr]:
        """The results of a formula without loops, for these inputs."""
        substitution = Substitution(dict(zip(self.inputs, arguments, strict=True)))
        return [substitution(result) for result in self.results]
