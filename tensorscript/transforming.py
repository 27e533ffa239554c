"""Running passes of the `module` stage on a compiled module, which gives a new module with new types."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from xdsl.passes import ModulePass

from tensorscript.collector import without_collection
from tensorscript.dialects import module
from tensorscript.frontend import library
from tensorscript.frontend.class_types import HOOKS, SOURCE, slot_values
from tensorscript.frontend.program import ROOT, Program
from tensorscript.frontend.python.program import PythonProgram
from tensorscript.frontend.signature import History
from tensorscript.frontend.snapshot import Describe
from tensorscript.frontend.stored import StoredClass, StoredProgram
from tensorscript.functions import ENGINE
from tensorscript.jit.frozen import FROZEN, unfrozen_copy
from tensorscript.jit.locks import compiling
from tensorscript.jit.memory_regions import copies_that_share
from tensorscript.jit.objects import is_module, modules_in
from tensorscript.passes.manager import PassManager

T = TypeVar("T")
Supply = Callable[[Any, str], object]
"""From a module as it was, and the name of a slot that a pass has added to its class, the value of that slot."""


def spelt_out(is_bare: bool) -> Describe:
    """For a snapshot in which only tensors are inputs. In a bare module, arrays follow torch's rules."""
    describe = History().describer(lambda _: is_bare, lambda _: False)
    return lambda name, value: describe(name, value) if library.is_tensor(value) else None


def program_of(root: object) -> Program:
    """A program that holds an object as it is now, with every value but the tensors spelt out."""
    with compiling, without_collection():
        program = PythonProgram()
        is_bare = is_module(root) and not isinstance(root, library.torch_type("nn.Module"))
        program.take_snapshot(spelt_out(is_bare), **{ROOT: root})
    return program


def _lacking(obj: object, cls: StoredClass, supply: Supply) -> dict[str, object]:
    present = {name for name, _, _ in slot_values(obj)}
    return {name: supply(obj, name) for name in cls.slots if name not in present}


def _adopt(obj: object, cls: StoredClass, added: dict[str, object]) -> None:
    """Give a module a new class, and just the slots of that. Its registries may be those of its eager original."""
    own = vars(obj)
    if FROZEN in own:
        own[FROZEN].announce_change()
    if ENGINE in own:
        own[ENGINE].forget_code()
    for name in (FROZEN, ENGINE, "_tensorscript_call"):
        own.pop(name, None)
    own.update({name: copy.copy(own[name]) for name in (*module.TENSOR_SLOTS.values(), "_non_persistent_buffers_set")})
    for name, kind, _ in list(slot_values(obj)):
        if name not in cls.slots and name not in HOOKS:
            del (own[module.REGISTRIES[kind]] if kind in module.REGISTRIES else own)[name]
    for name, value in added.items():
        registry = module.REGISTRIES.get(cls.slots[name].kind.data)
        (own[registry] if registry else own)[name] = value
    own[SOURCE] = cls


def transformed(root: T, passes: Sequence[ModulePass], supply: Supply = getattr, inplace: bool = False) -> T:
    """A copy of a tree of modules, each of which has the class that the passes leave its instance with.

    `supply` gives the value of a slot that they add, from the module as it was. Nothing changes if anything fails.
    """
    program = program_of(root)
    program.snapshot.require_premises()
    with compiling, without_collection():
        PassManager().run(passes, program.module)
    stored, changes = StoredProgram.of(program, program.module), []
    for symbol, op in stored.symbols.items():
        obj = program.snapshot.objects.get(symbol)
        if isinstance(op, module.InstanceOp) and is_module(obj) and SOURCE in vars(obj):
            cls = StoredClass(stored, op.cls.data.symbol)
            changes.append((obj, cls, _lacking(obj, cls, supply)))
    modules = modules_in(root)
    copies = {id(obj): obj for obj in modules} if inplace else copies_that_share(modules)
    twin = unfrozen_copy(root, copies)
    is_torch, tensors = isinstance(root, library.torch_type("nn.Module")), dict[int, object]()
    for obj, cls, added in changes:
        for name, value in added.items():
            if is_torch and isinstance(value, np.ndarray):
                added[name] = tensors.setdefault(id(value), sys.modules["torch"].from_numpy(value))
        if id(obj) in copies:
            _adopt(copies[id(obj)], cls, added)
    return twin
