"""Networks repeat their layers, so a pass meets the same statement again and again. It rewrites only the first.

What the pass made of that one is kept as a template, and copied for each later one with other operands.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from tensorscript.dialects import aten
from tensorscript.dialects.formula import Expr
from tensorscript.dialects.ir.builder import Builder, erase
from tensorscript.dialects.ir.internals import new_operation, operands_of
from tensorscript.passes.analysis.aliasing import is_private
from tensorscript.passes.analysis.functions import host_functions
from tensorscript.passes.analysis.invariants import Invariants
from tensorscript.passes.analysis.statements import (
    GROUP,
    Statement,
    is_made_in_group,
    join_group,
    shared_loops,
    sizes_of,
    statements,
)
from tensorscript.passes.analysis.zeros import zero_share


class _Copy(NamedTuple):
    """An operation that a rewrite has made, as it was then. Later rewrites change its operands."""

    kind: type[Operation]
    operands: tuple[SSAValue, ...]
    results: tuple[SSAValue, ...]
    properties: dict[str, Attribute]
    attributes: dict[str, Attribute]

    @staticmethod
    def of(op: Operation) -> _Copy:
        return _Copy(type(op), tuple(operands_of(op)), tuple(op.results), dict(op.properties), dict(op.attributes))


class _Template(NamedTuple):
    operands: list[SSAValue]
    """Of the statements that it was made from."""
    group: Attribute | None
    made: list[_Copy]
    """They stand where the last statement stood. None at all means that the statements stay as they are."""
    replacements: list[SSAValue | None]
    """For the result of each statement, if anything else uses that."""


def _is_static(info: aten.TensorInfo) -> bool:
    return None not in info.shape and None not in (info.strides or ())


class Repeats:
    """The templates of one pass, for the statements of one function.

    The pass may look at the statements, and at what `_describe` knows of their tensors. It must put all that it makes
    before the last statement, and then erase all of them.
    """

    def __init__(self, invariants: Invariants | None = None) -> None:
        """Without `invariants`, the pass must not ask which tensors are frozen, have zeros or outlast a loop."""
        self._invariants = invariants
        self._templates: dict[Hashable, _Template] = {}
        self._facts: dict[tuple[SSAValue, Block | None], tuple[Hashable, ...]] = {}
        self._groups = itertools.count(1)

    def rewrite(self, members: Sequence[Statement], action: Callable[[], object]) -> None:
        """Do what `action` would do to these statements."""
        operands = [operand for member in members for operand in operands_of(member)]
        key = self._describe(members, operands)
        if (template := self._templates.get(key)) is None:
            self._templates[key] = _record(members, operands, action)
        elif template.made:
            self._replay(template, members, operands)

    def _describe(self, members: Sequence[Statement], operands: Sequence[SSAValue]) -> Hashable:
        parts: list[Hashable] = []
        for member in members:
            flags = tuple([name for name in member.attributes if name != GROUP])
            parts.append((type(member), *member.properties.items(), flags, shared_loops(member)))
        last, results = members[-1], [result for member in members for result in member.results]
        values = [*results, *operands]
        sizes: set[SSAValue] = set()
        for value in dict.fromkeys(values):
            if not isinstance(type_ := value.type, aten.TensorType):
                continue
            is_inside = len(members) > 1 and all(use.operation in members for use in value.uses)
            parts.append((self._facts_of(value, last), is_inside, value.first_use is None))
            if shared_loops(last):
                parts.append(is_made_in_group(value, last))
            if not _is_static(type_.data):
                # A template that reads or names a size can serve only where that is the same value.
                found = sizes_of(value) if type_.data.strides is None else None
                parts.append((last.parent, value if found is None else _Identical(found)))
                sizes.update(leaf.source for size in found or () if isinstance(size, Expr) for leaf in size.free)
        first: dict[SSAValue, int] = {}
        pattern = [value if value in sizes else first.setdefault(value, len(first)) for value in values]
        return (*parts, *pattern)

    def _facts_of(self, tensor: SSAValue, user: Operation) -> Hashable:
        """Finding these takes a look at each use of the tensor, and no rewrite changes them."""
        if (facts := self._facts.get((tensor, user.parent))) is None:
            facts = (aten.info_of(tensor), is_private(tensor))
            if self._invariants is not None:
                facts += (self._invariants.is_frozen(tensor), self._invariants.outlasts(tensor, user))
                facts += (zero_share(tensor),)
            self._facts[tensor, user.parent] = facts
        return facts

    def _replay(self, template: _Template, members: Sequence[Statement], operands: Sequence[SSAValue]) -> None:
        builder, values = Builder.at(members[-1]), dict(zip(template.operands, operands))
        own_group, number = members[-1].attributes.get(GROUP), next(self._groups)
        for copy in template.made:
            given = [values.get(operand, operand) for operand in copy.operands]
            op = new_operation(copy.kind, given, [result.type for result in copy.results], dict(copy.properties))
            op.attributes = dict(copy.attributes)
            if isinstance(group := op.attributes.get(GROUP), aten.GroupAttr):
                if own_group is not None and group == template.group:
                    op.attributes[GROUP] = own_group
                else:
                    join_group(op, f"{group.data.name}.{number}", group.data.shared_loops)
            values.update(zip(copy.results, builder.insert(op).results))
        for member, replacement in zip(members, template.replacements):
            if replacement is not None:
                member.results[0].replace_all_uses_with(values[replacement])
        for member in reversed(members):
            erase(member)


class _Identical:
    """Sizes as a key. To `==`, formulas answer with another formula."""

    def __init__(self, sizes: Sequence[int | Expr]) -> None:
        self._sizes = sizes
        self._key = tuple([size if isinstance(size, int) else (id(size),) for size in sizes])

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identical) and self._key == other._key


def _record(members: Sequence[Statement], operands: list[SSAValue], action: Callable[[], object]) -> _Template:
    last = members[-1]
    block, before, after, group = last.parent, last.prev_op, last.next_op, last.attributes.get(GROUP)
    assert block is not None
    # A pass may move the operation that reads a size.
    while before in members or isinstance(before, aten.DimensionOp):
        assert before is not None
        before = before.prev_op
    while isinstance(after, aten.DimensionOp):
        after = after.next_op
    older = set(_between(block.first_op if before is None else before.next_op, after))
    uses = [
        next((use for result in member.results for use in result.uses if use.operation not in members), None)
        for member in members
    ]
    action()
    if last.parent is not None:
        return _Template(operands, group, [], [])
    made = [op for op in _between(block.first_op if before is None else before.next_op, after) if op not in older]
    replacements = [None if use is None else operands_of(use.operation)[use.index] for use in uses]
    return _Template(operands, group, list(map(_Copy.of, made)), replacements)


def _between(first: Operation | None, end: Operation | None) -> list[Operation]:
    ops = []
    while first is not None and first is not end:
        ops.append(first)
        first = first.next_op
    return ops


def rewrite_statements(
    program: ModuleOp, action: Callable[[Statement, Invariants], object], only_reductions: bool = False
) -> None:
    """Apply a rewrite to each statement that runs in every call, or only to those that have a reduction."""
    for function in host_functions(program):
        repeats = Repeats(invariants := Invariants(function))
        for statement in [statement for block in function.body.blocks for statement in statements(block)]:
            if only_reductions and not statement.closed.has_reductions:
                continue
            if not (statement.results and invariants.is_frozen(statement.results[0])):
                repeats.rewrite([statement], partial(action, statement, invariants))
