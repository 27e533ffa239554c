"""Looking inside a compiled program."""

from __future__ import annotations

import sys
from dataclasses import replace
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from tensorscript.backend.cpu import selected_cpu
from tensorscript.collector import without_collection
from tensorscript.dialects.interface import BackwardForm, options_of, set_options
from tensorscript.dialects.ir.context import STAGES
from tensorscript.frontend.signature import History
from tensorscript.functions import ENGINE
from tensorscript.jit.engine import Engine, Entry
from tensorscript.jit.locks import compiling
from tensorscript.jit.lowering import Lowering


def entry_of(compiled: Any, keywords: tuple[str, ...] = ()) -> Entry:
    """The entry point that calling something compiled, or one of its bound methods, goes through."""
    owner = getattr(compiled, "__self__", None)
    if hasattr(type(owner), ENGINE):
        engine: Engine = getattr(owner, ENGINE)
        return engine.entry(compiled.__name__, keywords)
    if not hasattr(type(compiled), "_tensorscript_call"):
        raise TypeError(f"expected the result of script, trace or load, not {type(compiled).__name__}")
    main: Entry = compiled._tensorscript_call
    return main.engine.entry(main.method, keywords)


def lower(
    compiled: object, *example_args: object, stage: str = "llvm", backward: bool = False, **example_kwargs: object
) -> ModuleOp:
    """The program that a call with these arguments runs, at one of the stages module, aten, tensor, loops and llvm.

    With `backward`, it is the program that trains: it saves what its reverse sweep needs, and holds that sweep too.
    """
    if stage not in STAGES:
        raise ValueError(f"there is no stage '{stage}': the stages are {', '.join(STAGES)}")
    entry = entry_of(compiled, tuple(example_kwargs))
    with compiling, without_collection():
        entry.describe((*example_args, *example_kwargs.values()), History())
        source = entry.engine.program.module
        if backward and not (entry.has_gradient_sources() and sys.modules["torch"].is_grad_enabled()):
            raise ValueError("there is a backward only if grad is enabled, and an argument or a weight requires grad")
        form = BackwardForm.TAPED if backward else BackwardForm.NONE
        set_options(
            source,
            replace(
                options_of(source),
                backward=form,
                anticipates=False,
                weights=entry.cached_weights.among(entry.engine.program.snapshot),
            ),
        )
        return Lowering().from_source(source, selected_cpu(), stage)
