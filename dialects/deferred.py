"""Functions of the `module` stage that are translated only once the evaluator calls them.

A library such as `transformers` can reach thousands of functions by name, and runs a hundred. So beyond a budget, the
frontend leaves a *stub*, which has a number and whose body refuses. While the frontend's program lives, it can fill a
stub in. That may add functions, classes, members, instances and variables, and changes nothing else.
"""

from __future__ import annotations

from typing import Protocol
from weakref import WeakKeyDictionary, ref

from xdsl.dialects.builtin import IntegerAttr, ModuleOp
from xdsl.ir import Operation

from tensorscript.dialects.ir.attributes import integer_attr, number_in

STUB = "module.stub"


class Stubs(Protocol):
    """The frontend's side."""

    filled: list[int]
    """The numbers of the stubs that have been filled in, in that order."""

    def fill(self, number: int) -> None:
        """Translate the stub of this number, if there is one."""


_stubs: WeakKeyDictionary[ModuleOp, ref[Stubs]] = WeakKeyDictionary()


def mark_stub(function: Operation, number: int) -> None:
    function.attributes[STUB] = integer_attr(number)


def stub_number(function: Operation) -> int | None:
    number = function.attributes.get(STUB)
    return number_in(number) if number is not None and isinstance(number, IntegerAttr) else None


def set_stubs(program: ModuleOp, stubs: Stubs) -> None:
    _stubs[program] = ref(stubs)


def stubs_of(program: ModuleOp) -> Stubs | None:
    """None for a program that never had any, and for a copy."""
    reference = _stubs.get(program)
    return None if reference is None else reference()
