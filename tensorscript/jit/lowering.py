"""Takes a program through the pipelines, and saves it if a pass fails."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from tensorscript.backend.cpu import Cpu
from tensorscript.dialects import deferred
from tensorscript.dialects.errors import CompileError, InternalError
from tensorscript.dialects.interface import options_of, set_options
from tensorscript.dialects.ir.context import STAGES
from tensorscript.dialects.target import set_target
from tensorscript.dialects.torch_version import loaded_torch
from tensorscript.passes.manager import Instrumentation, PassManager, write_program


def may_call_torch() -> bool:
    return os.environ.get("TENSORSCRIPT_CALL_TORCH") != "0" and loaded_torch() is not None


def configure(source: ModuleOp, cpu: Cpu) -> None:
    """Record in a program how it is to be compiled."""
    set_target(source, cpu.target)
    is_checked = os.environ.get("TENSORSCRIPT_CHECKED", "") not in ("", "0")
    set_options(source, replace(options_of(source), checked=is_checked, calls_torch=may_call_torch()))


class Lowering:
    """One program's way through the stages. Its dumps are called `name`."""

    def __init__(self, name: str = "program", *instrumentations: Instrumentation) -> None:
        self.name = name
        self.passes = PassManager.from_environment(*instrumentations)

    def from_source(self, source: ModuleOp, cpu: Cpu, stage: str) -> ModuleOp:
        """A new program at a stage, from one at the `module` stage whose code stays as it is."""
        from tensorscript.passes.pipelines import LowerToAten
        from tensorscript.passes.specialize.specialize import specialize

        configure(source, cpu)
        if deferred.stubs_of(source) is not None and (stage == "module" or self.passes.dump_folder is not None):
            # A copy of the program must hold all that its call runs.
            with suppress(CompileError):
                specialize(source)
        self.passes.dump("module", source, self.name)
        if stage == "module":
            return source.clone()
        first, *others = LowerToAten.passes
        with self.reporting_faults(source):
            # As a pass, `specialize` replaces its input. Calling the function spares a copy of the source.
            with self.passes.step(first.name, source):
                program = specialize(source)
            self.passes.run(others, program, self.name)
            self.passes.end_stage("aten", program, self.name)
            self.advance(program, "aten", stage)
        return program

    def advance(self, program: ModuleOp, start: str, stop: str, suffix: str = "") -> None:
        """Take a program, in place, from one stage to a later one. `suffix` tells its dumps from the others."""
        from tensorscript.passes.pipelines import PIPELINES

        stages = STAGES[STAGES.index(start) + 1 : STAGES.index(stop) + 1]
        self.passes.run([PIPELINES[stage] for stage in stages], program, self.name + suffix)

    @contextmanager
    def reporting_faults(self, source: ModuleOp) -> Iterator[None]:
        """Turn a crash of the compiler into an error that says how to repeat it."""
        try:
            yield
        except (CompileError, MemoryError):
            raise
        except Exception as error:
            file = (self.passes.dump_folder or Path(tempfile.mkdtemp(prefix="tensorscript-"))) / "failure.mlir"
            write_program(source, file)
            pipelines = " ".join(f"--pass=lower-to-{stage}" for stage in STAGES[1:])
            raise InternalError(
                f"internal error in tensorscript, not in your program: {type(error).__name__}: {error}\n"
                f"The IR is saved, and this repeats the failure:\n  tsopt {pipelines} --emit=asm {file}"
            ) from error
