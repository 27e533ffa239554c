"""The pass manager, through which every pass is run: by the JIT, the exporter, `transformed` and `tsopt` alike.

This file imports no pass.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tensorscript.dialects import make_context, to_text

RECURSION_LIMIT = 12_000
"""The evaluator uses a dozen Python frames for each of the program's, and a program may use Python's usual 1,000."""


@contextmanager
def deep_recursion() -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, RECURSION_LIMIT))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


class Timing(NamedTuple):
    step: str
    seconds: float


class Instrumentation:
    """Override these to watch the passes run."""

    def before(self, step: str) -> None:
        pass

    def after(self, timing: Timing, program: ModuleOp) -> None:
        """Called before the program is verified, so that what a faulty pass has made can be shown."""


class Pipeline(ModulePass):
    """Passes that together take a program to the next stage."""

    stage: ClassVar[str]
    """The stage that it leads to."""
    passes: ClassVar[tuple[ModulePass, ...]]

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        PassManager(ctx).run(self.passes, op)


@dataclass
class PassManager:
    """Runs passes and times them. If asked, it verifies the program after each, and dumps it after each pipeline."""

    context: Context = field(default_factory=make_context)
    verifies_passes: bool = False
    verifies_stages: bool = False
    dump_folder: Path | None = None
    instrumentations: Sequence[Instrumentation] = ()
    timings: list[Timing] = field(default_factory=list)
    """Of all that it has run, in order."""

    @staticmethod
    def from_environment(*instrumentations: Instrumentation) -> PassManager:
        """One that follows `TENSORSCRIPT_VERIFY` and `TENSORSCRIPT_DUMP_DIR`."""
        folder = os.environ.get("TENSORSCRIPT_DUMP_DIR")
        return PassManager(
            verifies_stages=bool(os.environ.get("TENSORSCRIPT_VERIFY")),
            dump_folder=Path(folder) if folder else None,
            instrumentations=instrumentations,
        )

    def run(self, passes: Iterable[ModulePass], program: ModuleOp, name: str = "program") -> None:
        """Change a program in place. The names of its dumps start with `name`."""
        for each in passes:
            if isinstance(each, Pipeline):
                self.run(each.passes, program, name)
                self.end_stage(each.stage, program, name)
            else:
                with self.step(each.name, program):
                    each.apply(self.context, program)

    @contextmanager
    def step(self, name: str, program: ModuleOp) -> Iterator[None]:
        """Treat some work on a program as one pass."""
        for instrumentation in self.instrumentations:
            instrumentation.before(name)
        start = time.perf_counter()
        with deep_recursion():
            yield
        timing = Timing(name, time.perf_counter() - start)
        self.timings.append(timing)
        for instrumentation in self.instrumentations:
            instrumentation.after(timing, program)
        if self.verifies_passes:
            program.verify()

    def end_stage(self, stage: str, program: ModuleOp, name: str) -> None:
        if self.verifies_stages:
            program.verify()
        self.dump(stage, program, name)

    def dump(self, stage: str, program: ModuleOp, name: str) -> None:
        if self.dump_folder is not None:
            write_program(program, self.dump_folder / f"{name}.{stage}.mlir")


def write_program(program: ModuleOp, file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(to_text(program, locations=True) + "\n")
