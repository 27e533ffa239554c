"""Finding out more about a value than its type says: by a branch where the options are known, else by a guard.

A guard is an `rt.assume`. A call that fails one is undone, and the caller compiles again with the offending value added
to `Program.observed`. So each guard comes to cover the cases that really occur.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeVar

from xdsl.ir import BlockArgument, OpResult, SSAValue

from tensorscript.dialects import abi, aten, rt
from tensorscript.dialects.abi import Kind
from tensorscript.dialects.dtypes import BOOL, INDEX
from tensorscript.dialects.formula import Expr, Op, Operand, as_expr, plain, substitute, symbol
from tensorscript.dialects.operators.core import Raise, Unsupported
from tensorscript.dialects.routines import Routine
from tensorscript.dialects.terms import UNDEFINED
from tensorscript.passes.specialize.abstract import types
from tensorscript.passes.specialize.abstract.facts import NARROWED
from tensorscript.passes.specialize.abstract.types import Anything, HeapType, Single, StaticType, TensorType, TupleType
from tensorscript.passes.specialize.abstract.values import Tagged, Text, Value, expect_number, kind_of
from tensorscript.passes.specialize.core import boxing
from tensorscript.passes.specialize.core.machine import Machine

Case = TypeVar("Case")
MOST_MERGED_CONSTANTS = 3
"""Up to so many known values of a number get a branch each. More would multiply the code that follows."""


def narrow(m: Machine, value: Value, *expected: int) -> Value:
    """A value of one type. For a tagged value, the enclosing attempt runs once for each that it may have.

    One that may have any type is taken to have an `expected` tag, or one that a call has met.
    """
    value = boxing.current(m, value)
    if not isinstance(value, Tagged):
        return value
    if isinstance(value.type, Anything):
        return boxing.settle(m, value, _observe_type(m, value, expected))
    possible = boxing.possible_types(m, value)
    for member in possible:
        if member is possible[-1] or m.decide(value.tag == member.tag):
            m.assume(value.tag == member.tag, True)
            m.learn(NARROWED, True)
            if m.frames:
                m.frames[-1].split = (m.frames[-1].op, value)
            return boxing.settle(m, value, member)
    boxing.unreachable(m)


def _type_of_tag(m: Machine, tag: int) -> Single | None:
    kind, number = abi.kind_of_tag(tag), tag >> abi.NUMBER_SHIFT
    if number and number not in m.lattice.numbered:
        return None
    meaning = m.lattice.numbered.get(number)
    if isinstance(meaning, StaticType):
        return meaning
    if kind is Kind.TENSOR:
        dtype, rank, flavor = abi.decode_tensor_tag(tag)
        return TensorType(aten.TensorInfo(dtype, (None,) * rank, None, (None,) * rank, flavor), (None,) * rank)
    if kind is Kind.TUPLE and (length := abi.decode_tuple_length(tag)) is not None:
        return TupleType(meaning, (types.ANYTHING,) * length)
    if kind in types.CONTAINER_KINDS.values():
        return HeapType(m.lattice.unknown(kind.name.lower(), meaning))
    simple = (types.BOOLEAN, types.INTEGER, types.REAL, types.STRING, StaticType(None), StaticType(UNDEFINED))
    return next((type_ for type_ in simple if type_.tag == tag), None)


def _observe_type(m: Machine, value: Tagged, expected: Sequence[int]) -> Single:
    site = m.site("type")
    tags = [tag for tag in m.program.observed.get(site, ()) or expected if isinstance(tag, int)]
    seen = {tag: type_ for tag in tags if (type_ := _type_of_tag(m, tag))}
    return seen[_one_of(m, site, value.tag, [(tag, value.tag == tag) for tag in seen])]


def _guard(m: Machine, site: str, condition: Operand, found: Value, apart: tuple[SSAValue, ...] = ()) -> None:
    m.builder.op(rt.AssumeOp, (*m.numbers(condition), boxing.box(m, found), *apart), site=site)
    if site not in m.boundary.places and (users := [place for place in m.chain() if not place.is_library]):
        m.boundary.places[site] = str(users[-1])


def _one_of(m: Machine, site: str, value: Value, cases: Sequence[tuple[Case, Operand]]) -> Case:
    """The case whose condition holds. If none does, the guard fails, and the caller compiles again."""
    if m.rule_starts:
        raise Unsupported("in the `backward` of an autograd.Function, this value must be known when compiling")
    for case, condition in cases[:-1]:
        if m.decide(condition):
            return case
    condition = cases[-1][1] if cases else False
    if m.known(condition) is not True:
        _guard(m, site, condition, value)
        if m.known(condition) is False:
            boxing.unreachable(m)
        m.assume(as_expr(condition), True)
    return cases[-1][0]


def likely(m: Machine, condition: Expr, apart: tuple[SSAValue, ...] = ()) -> bool:
    """As `decide`, but the false case is compiled only once a call has met it. See `rt.assume` for `apart`."""
    site = m.site("likely")
    if (truth := m.known(condition)) is not None:
        return truth
    # A reverse sweep cannot be undone and compiled again.
    if site in m.program.observed or m.rule_starts:
        return m.decide(condition)
    _guard(m, site, condition, False, apart)
    if not apart:
        # The other kind may yet be dropped, so nothing may be concluded from it.
        m.assume(condition, True)
    return True


def _merged_constants(ssa: SSAValue) -> list[Expr] | None:
    """The constants that paths have brought to an argument of a block, if they brought nothing else."""
    found: set[Expr] = set()
    sources = [ssa]
    for source in sources:
        if isinstance(source, BlockArgument) and source.block.first_use is not None:
            brought = [use.operation.operands[source.index] for use in source.block.uses]
            sources += [value for value in dict.fromkeys(brought) if value not in sources]
        elif isinstance(source, OpResult) and isinstance(source.op, aten.ScalarOp):
            found.add(source.op.closed.results[source.index])
        else:
            return None
    return sorted(found, key=lambda case: case.order) if all(case.op is Op.CONST for case in found) else None


def _choose_among_merged(m: Machine, value: Expr) -> Expr | None:
    """Branch on the few values that a number can have, such as the rank of a tensor that has one of two."""
    if len(value.free) != 1:
        return None
    (leaf,) = value.free
    cases = _merged_constants(leaf.data[0]) if leaf.dtype is INDEX else None
    if cases is None or len(cases) > MOST_MERGED_CONSTANTS:
        return None
    chosen = next((case for case in cases[:-1] if m.decide(leaf == case)), cases[-1])
    m.assume(leaf == chosen, True)
    m.learn(NARROWED, True)
    result = substitute(value, {leaf: chosen})
    return result if result.op is Op.CONST else None


def observe(m: Machine, value: Value) -> Value:
    """A number or string as a constant: the code is compiled for each value that a call has met here."""
    value = narrow(m, value)
    if not isinstance(value, Expr | Text):
        return value
    if isinstance(value, Expr) and value.op is Op.CONST:
        return plain(value)
    if isinstance(value, Expr) and value.dtype is BOOL:
        return m.decide(value)
    site = m.site("str" if isinstance(value, Text) else value.dtype.short)
    if value in m.state.facts:
        return plain(m.fact(value))
    m.needs_constant(value.free)
    if isinstance(value, Expr) and (chosen := _choose_among_merged(m, value)) is not None:
        return plain(chosen)
    seen = [case for case in m.program.observed.get(site, ()) if isinstance(case, int | float | str)]
    if any(isinstance(case, float) and math.isnan(case) for case in seen):
        raise Unsupported("this value must be known when compiling, and it is NaN")
    result = _one_of(m, site, value, [(case, _equals(m, value, case)) for case in seen])
    if isinstance(value, Text):
        m.learn(value, result)
    return result


def observe_int(m: Machine, value: Value) -> int:
    if not isinstance(found := observe(m, value), int):
        raise Raise("TypeError", f"'{kind_of(found)}' object cannot be interpreted as an integer")
    return found


def observe_str(m: Machine, value: Value, what: str = "argument") -> str:
    if not isinstance(found := observe(m, value), str):
        raise Raise("TypeError", f"{what} must be string, not {kind_of(found)}")
    return found


def _equals(m: Machine, value: Expr | Text, case: float | str) -> Expr:
    if isinstance(value, Expr):
        return value == expect_number(case)
    return symbol(m.runtime(Routine.STRINGS_EQUAL, (value.ssa, boxing.lower(m, case))), BOOL)
