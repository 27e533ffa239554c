"""Guards on what surrounds a program: the Python code that was translated, and torch's settings."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterable

from tensorscript.backend.runtime.guards import Step
from tensorscript.dialects.errors import CompileError
from tensorscript.dialects.terms import UNDEFINED
from tensorscript.dialects.torch_version import loaded_torch
from tensorscript.frontend import containers, torch_modes
from tensorscript.frontend.assumptions import Assumption, Contents, Look, is_compared_by_value, is_replaced, table_of
from tensorscript.frontend.class_types import HOOKS
from tensorscript.frontend.contents import Entries, Items
from tensorscript.frontend.fields import own_fields
from tensorscript.frontend.signature import LONGEST_FIXED_CONTAINER
from tensorscript.jit import torch_state
from tensorscript.jit.guard_table import GuardTable
from tensorscript.jit.words import END_OF_SPANS, address_of_field, expect_word

BACKWARD_HOOKS = ("_backward_hooks", "_backward_pre_hooks")
"""A module's tables of them."""


def guard_assumptions(table: GuardTable, assumptions: Iterable[Assumption]) -> None:
    """Add rows that hold for as long as things are just as now, which may be with the tracer's patches in place."""
    spans, behind_spans = [], []
    for assumed in assumptions:
        if (span := _as_span(assumed)) is not None:
            spans.append(span)
            behind_spans.append(assumed)
        else:
            _guard_assumption(table, assumed)
    if spans:
        # One row compares them all. Its subject keeps alive the objects that they lie in and point to.
        table.add(Step.UNCHANGED, table.constant(b"".join(spans) + END_OF_SPANS), behind_spans)


def _names(assumed: Assumption) -> tuple[object, ...]:
    # Another thread may have added a name during the compile.
    return tuple(table_of(assumed.holder) if assumed.holds() else assumed.value)


def _as_span(assumed: Assumption) -> bytes | None:
    """The cheapest form of a guard, where one word of memory tells."""
    if assumed.look is Look.NAMES and isinstance(assumed.holder, type):
        return expect_word(address_of_field(table_of(assumed.holder), "__len__"), len(_names(assumed)))
    is_object = assumed.value is not UNDEFINED and assumed.value is not None
    if assumed.look is Look.ATTRIBUTE and is_object and not is_compared_by_value(assumed.value):
        return expect_word(address_of_field(assumed.holder, assumed.key), id(assumed.value))
    return None


def _guard_assumption(table: GuardTable, assumed: Assumption) -> None:
    holder, key = assumed.holder, assumed.key
    if assumed.look is Look.CONTENTS:
        _guard_contents(table, holder, assumed.value)
    elif assumed.look is Look.NAMES:
        table.add(Step.HAS_KEYS, table.fields(table.constant(holder), holder), _names(assumed))
    elif assumed.look is Look.ATTRIBUTE:
        _is_still(table, table.attribute(table.constant(holder), key), assumed.value)
    elif assumed.look is Look.ITEM and not is_compared_by_value(assumed.value) and not is_replaced(holder, key):
        table.item_is(holder, key, assumed.value)
    else:
        row = table.constant(holder)
        entries = holder if assumed.look is Look.ITEM else own_fields(holder)
        found = table.item(row if entries is holder else table.fields(row, holder), key)
        _is_still(table, found, entries.get(key, UNDEFINED) if is_replaced(entries, key) else assumed.value)


def _is_still(table: GuardTable, row: int, value: object) -> None:
    table.add(Step.EQUALS if is_compared_by_value(value) else Step.IS, row, value)


def _guard_contents(table: GuardTable, holder: object, before: Contents) -> None:
    """A small list or dict gets a row for each item. Anything else is compared in Python."""
    is_plain = type(holder) in (list, *containers.DICT_TYPES)
    is_small = is_plain and isinstance(holder, list | dict) and len(holder) <= LONGEST_FIXED_CONTAINER
    if is_small and isinstance(before, Items):
        row = table.constant(holder)
        table.add_number(Step.HAS_LENGTH, row, len(before.items))
        for position, item in enumerate(before.items):
            _is_still(table, table.add_number(Step.SEQUENCE_ITEM, row, position), item)
    elif is_small and isinstance(before, Entries) and all(type(key) in (str, int) for key in before.keys):
        row = table.constant(holder)
        table.has_keys(row, before.keys)
        for key, item in zip(before.keys, before.values):
            _is_still(table, table.item(row, key), item)
    else:
        table.add(Step.GIVES, table.constant(True), functools.partial(before.fits, holder))


def guard_torch_settings(table: GuardTable) -> None:
    if (torch := loaded_torch()) is None:
        return
    for query in torch_state.queries():
        table.add_number(Step.ANSWERS, query.argument, query.address, query.answer())
    if torch._C._len_torch_dispatch_stack():
        table.add(Step.GIVES, table.constant(None), torch_modes.proxy_mode)
    if torch._C._is_torch_function_mode_enabled():
        table.add(Step.GIVES, table.constant(None), torch_modes.function_mode)


def guard_no_global_hooks(table: GuardTable, records_gradients: bool) -> None:
    if (home := sys.modules.get("torch.nn.modules.module")) is None:
        return
    for name in (*HOOKS, *BACKWARD_HOOKS) if records_gradients else HOOKS:
        if hooks := getattr(home, f"_global{name}"):
            raise CompileError("global module hooks cannot run in compiled code: register them on each module")
        table.has_keys(table.constant(hooks), ())
