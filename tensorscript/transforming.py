"""Running passes of the `module` stage on a compiled module, which gives a new module with new types."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, TypeVar

from xdsl.passes import ModulePass

from tensorscript.dialects import make_context, module
from tensorscript.execution.compiler import without_collection
from tensorscript.execution.engine import compiling
from tensorscript.execution.guards import is_module
from tensorscript.frontend import library
from tensorscript.frontend.class_types import SOURCE
from tensorscript.frontend.program import ROOT, Program
from tensorscript.frontend.signature import History
from tensorscript.frontend.stored import StoredClass, StoredProgram

T = TypeVar("T")


def program_of(root: Any) -> Program:
    """A program that holds an object as it is now, with every value but the tensors spelt out."""
    with compiling, without_collection():
        program = Program()
        is_bare = is_module(root) and not isinstance(root, library.torch_type("nn.Module"))
        describe = History().describer(lambda _: is_bare, lambda _: False)
        program.take_snapshot(
            lambda name, value: describe(name, value) if library.is_tensor(value) else None, **{ROOT: root}
        )
    return program


def transformed(root: T, passes: Sequence[ModulePass]) -> T:
    """A copy of a tree of modules, each of which has the class that the passes leave its instance with."""
    program = program_of(root)
    with compiling, without_collection():
        for step in passes:
            step.apply(make_context(), program.module)
    stored = StoredProgram.of(program, program.module)
    copies: dict[int, Any] = {}
    twin = copy.deepcopy(root, copies)
    for symbol, op in stored.symbols.items():
        if isinstance(op, module.InstanceOp):
            own = getattr(copies.get(id(program.snapshot.objects.get(symbol))), "__dict__", {})
            if SOURCE in own:
                own[SOURCE] = StoredClass(stored, op.cls.data.symbol)
    return twin
