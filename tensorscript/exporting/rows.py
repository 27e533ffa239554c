"""The guards of a library's variant, as the rows that `backend.runtime.exported.state` follows."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from tensorscript.backend.assembly import Word
from tensorscript.backend.runtime.exported.image import NOWHERE, Code, Row, Step
from tensorscript.dialects.abi import Kind
from tensorscript.dialects.interface import Member
from tensorscript.dialects.terms import Container, Input, Record, Term
from tensorscript.exporting.recipes import Composite, Recipes, items_of
from tensorscript.exporting.search import LoweredVariant
from tensorscript.jit.patterns import pattern_of
from tensorscript.jit.showing import shown
from tensorscript.passes.specialize.abstract.types import number_of


class GuardRows:
    def __init__(
        self, variant: LoweredVariant, slots: dict[str, int], cells: Sequence[Member], recipes: Recipes
    ) -> None:
        self.slots, self.recipes = slots, recipes
        self.rows: list[Word] = []
        self.row_of: dict[str, int] = {}
        self.size_names: dict[str, int] = {}
        self._containers: list[int] = []
        self._code = Code.BAD_ARGUMENT
        for position, (name, term) in enumerate(variant.arguments.items()):
            self._value(self._add(Step.ARGUMENT, 0, position), name, term)
        self._code = Code.NOT_COMPILED
        for cell in variant.interface.reads:
            if cell in cells:
                self._value(self._add(Step.CELL, 0, cells.index(cell)), ".".join(cell), variant.term_of(cell))
        known = [pair for pair in variant.interface.distinct if self.row_of.keys() >= set(pair)]
        pairs = [(self.row_of[first], self.row_of[second]) for first, second in known]
        for first, second in [*pairs, *itertools.combinations(self._containers, 2)]:
            self._add(Step.DIFFERS_FROM, first, second, complaint="two parts of the state have become one object")

    def _add(self, step: Step, source: int, first: Word, second: Word = 0, complaint: str = "") -> int:
        data = self.recipes.data
        fields = {"step": step, "source": source, "first": first, "second": second}
        self.rows.append(data.struct(Row, **fields, code=self._code, complaint=data.text(complaint)))
        return len(self.rows) - 1

    def _value(self, row: int, name: str, term: Term) -> None:
        complaint = f"{name} must be {shown(term)}"
        if self._code == Code.NOT_COMPILED:
            complaint = f"the state has left what the examples reached: {complaint}"
        if isinstance(term, Input | Container) and self.row_of.setdefault(term.name, row) != row:
            self._add(Step.SAME_AS, row, self.row_of[term.name], complaint=f"{complaint}, the same as {term.name}")
        elif isinstance(term, Input):
            pattern = self.recipes.data.words(pattern_of(term, self.size_names))
            self._add(Step.INPUT, row, pattern, self.slots.get(term.name, NOWHERE), complaint)
        elif isinstance(term, tuple | Record | Container):
            self._container(row, name, term, complaint)
        else:
            self._add(Step.EQUALS, row, *self.recipes.scalar(term), complaint)

    def _container(self, row: int, name: str, term: Composite, complaint: str) -> None:
        items, is_state = items_of(term), self._code == Code.NOT_COMPILED
        kind = Kind[term.kind.upper()] if isinstance(term, Container) else Kind.TUPLE
        is_table = kind in (Kind.DICT, Kind.SET)
        self._add(Step.CONTAINER, row, kind, len(items) // 2 if is_table else len(items), complaint)
        if is_state and isinstance(term, Container):
            self._containers.append(row)
        if is_state and kind is Kind.TUPLE:
            self._add(Step.CLASS, row, number_of(term.cls) if isinstance(term, Record) else 0, complaint=complaint)
        for position, item in enumerate(items):
            if not is_table:
                part = f"{name}[{position}]"
            else:
                part = f"{name}[{shown(items[position - 1])}]" if position % 2 else f"key {position // 2} of {name}"
            self._value(self._add(Step.ITEM, row, position), part, item)
