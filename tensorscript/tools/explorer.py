"""`explore`: a page with the source beside the IR of each stage. `explorer.html` is its front."""

from __future__ import annotations

import dataclasses
import io
import json
import linecache
import os
from collections import defaultdict
from importlib import resources
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.printer import Printer

from tensorscript.backend.cpu import selected_cpu
from tensorscript.collector import without_collection
from tensorscript.dialects.errors import READ_SOURCES, Place
from tensorscript.dialects.ir.context import STAGES
from tensorscript.inspection import lower
from tensorscript.jit.locks import compiling
from tensorscript.jit.lowering import Lowering
from tensorscript.tools.profiler import profile

CONTEXT_LINES = 3
LONGEST_LINE = 400


class _Lines(io.StringIO):
    count = 0

    def write(self, text: str) -> int:
        self.count += text.count("\n")
        return super().write(text)


class _Listing(Printer):
    """Records the line of source behind each line that it prints."""

    def __init__(self, program: ModuleOp) -> None:
        self.lines, self.places = _Lines(), dict[int, Place]()
        super().__init__(self.lines)
        self.print_op(program)

    def print_op(self, op: Operation) -> None:
        # The name of a file may come from a saved module, and must not put an arbitrary file on the page.
        if (place := Place.of(op.location)) is not None and place.file in READ_SOURCES:
            self.places[self.lines.count] = place
        super().print_op(op)


def _shortened(line: str) -> str:
    return line if len(line) <= LONGEST_LINE else f"{line[:LONGEST_LINE]}…"


def _sources(places: list[Place]) -> dict[str, list[tuple[int, str]]]:
    """By file, the user's first, the lines that code came from and those around them."""
    wanted: dict[str, set[int]] = defaultdict(set)
    for place in sorted(places, key=lambda place: place.is_library):
        wanted[place.file].update(range(max(place.line - CONTEXT_LINES, 1), place.line + CONTEXT_LINES + 1))
    return {
        file: [(n, text.rstrip()) for n in sorted(numbers) if (text := linecache.getline(file, n))]
        for file, numbers in wanted.items()
    }


def explore(
    compiled: object,
    /,
    *args: object,
    path: str | os.PathLike[str] = "tensorscript.html",
    repeat: int = 10,
    **kwargs: object,
) -> Path:
    """Write one HTML file that shows a call at every stage, linked line to line with its source, and its profile.

    The profile makes the call `repeat` times and once more; with 0 nothing is called.
    """
    listings = {"module": _Listing(lower(compiled, *args, stage="module", backward=False, **kwargs))}
    program = lower(compiled, *args, stage="aten", backward=False, **kwargs)
    with compiling, without_collection():
        for stage in STAGES[1:]:
            Lowering().advance(program, STAGES[max(STAGES.index(stage) - 1, 1)], stage)
            listings[stage] = _Listing(program)
    kernels = profile(compiled, *args, repeat=repeat, **kwargs).kernels if repeat else ()
    # What the last stages point to is what matters most, so it comes first.
    sources = _sources([place for listing in reversed(listings.values()) for place in listing.places.values()])
    numbers = {file: number for number, file in enumerate(sources)}

    def key(place: Place | None) -> str:
        return f"{numbers[place.file]}:{place.line}" if place is not None and place.file in numbers else ""

    def place_of(source: str) -> Place | None:
        file, _, line = source.rpartition(":")
        return Place(file, int(line)) if line.isdigit() else None

    content = {
        "title": getattr(compiled, "__name__", type(compiled).__name__),
        "target": selected_cpu().target.name,
        "sources": [{"file": os.path.basename(file), "lines": lines} for file, lines in sources.items()],
        "stages": {
            stage: [
                (_shortened(text), key(listing.places.get(number)))
                for number, text in enumerate(listing.lines.getvalue().split("\n"))
            ]
            for stage, listing in listings.items()
        },
        "kernels": [
            {**dataclasses.asdict(kernel), "gflops": kernel.gflops, "source": key(place_of(kernel.source))}
            for kernel in kernels
        ],
    }
    page = resources.files(__package__).joinpath("explorer.html").read_text("utf-8")
    # Without `<`, no text can end the element that holds it. The page shows all of it as text, never as markup.
    Path(path).write_text(page.replace("{{content}}", json.dumps(content).replace("<", "\\u003c")), "utf-8")
    return Path(path)
