"""Takes a program through the pipelines, dumps its stages, and saves it if a pass fails."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from tensorscript.backend.cpu import Cpu
from tensorscript.dialects import make_context, to_text
from tensorscript.dialects.errors import CompileError, InternalError
from tensorscript.dialects.interface import (
    options_of,
    set_options,
)
from tensorscript.dialects.ir.context import STAGES
from tensorscript.dialects.target import set_target
from tensorscript.jit.garbage import collect_if_crowded
from tensorscript.jit.progress import Progress


def _dump(program: ModuleOp, name: str, folder: str | None) -> Path | None:
    if folder:
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(to_text(program, locations=True) + "\n")
    return Path(folder, name) if folder else None


@contextmanager
def reporting_faults(source: ModuleOp) -> Iterator[None]:
    try:
        yield
    except (CompileError, MemoryError):
        raise
    except Exception as error:
        folder = os.environ.get("TENSORSCRIPT_DUMP_DIR") or tempfile.mkdtemp(prefix="tensorscript-")
        file = _dump(source, "failure.mlir", folder)
        command = " ".join(["tsopt", *(f"--pass=lower-to-{stage}" for stage in STAGES[1:]), "--emit=asm", str(file)])
        raise InternalError(
            f"internal error in tensorscript, not in your program: {type(error).__name__}: {error}\n"
            f"The IR is saved, and this repeats the failure:\n  {command}"
        ) from error


def lower_from(
    program: ModuleOp, start: str, stop: str, name: str = "program", progress: Progress | None = None
) -> None:
    from tensorscript.passes.manager import deep_recursion
    from tensorscript.passes.pipelines import PIPELINES

    context = make_context()
    for stage in STAGES[STAGES.index(start) + 1 : STAGES.index(stop) + 1]:
        # `specialize` has run already, on a source that it must not change.
        with deep_recursion():
            for step in PIPELINES[stage].passes[stage == "aten" :]:
                if progress is not None:
                    progress.show(step.name)
                step.apply(context, program)
                collect_if_crowded()
        if os.environ.get("TENSORSCRIPT_VERIFY"):
            program.verify()
        _dump(program, f"{name}.{stage}.mlir", os.environ.get("TENSORSCRIPT_DUMP_DIR"))


def configure(source: ModuleOp, cpu: Cpu) -> bool:
    """Note in a program how to compile it; tell whether that is with checks."""
    set_target(source, cpu.target)
    is_checked = os.environ.get("TENSORSCRIPT_CHECKED", "") not in ("", "0")
    set_options(source, replace(options_of(source), checked=is_checked))
    return is_checked


def lowered(
    source: ModuleOp, cpu: Cpu, stage: str, name: str = "program", progress: Progress | None = None
) -> ModuleOp:
    """A program at a later stage. `source` stays as it is."""
    from tensorscript.passes.specialize.specialize import specialize

    configure(source, cpu)
    _dump(source, f"{name}.module.mlir", os.environ.get("TENSORSCRIPT_DUMP_DIR"))
    if stage == "module":
        return source.clone()
    with reporting_faults(source):
        program = specialize(source)
        lower_from(program, "module", stage, name, progress)
    return program
