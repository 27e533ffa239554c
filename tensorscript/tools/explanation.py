"""`explain`."""

from __future__ import annotations

import sys
import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.ir import SSAValue

from tensorscript.dialects import prim
from tensorscript.dialects.errors import Place
from tensorscript.dialects.interface import BackwardForm
from tensorscript.dialects.terms import UNDEFINED, Builtin, Term
from tensorscript.frontend.assumptions import Assumption, Look
from tensorscript.frontend.class_types import SOURCE
from tensorscript.frontend.coded_weights import CODES
from tensorscript.frontend.fields import own_fields
from tensorscript.frontend.signature import tensor_info
from tensorscript.frontend.stored import StoredClass
from tensorscript.frontend.trace.preconditions import PRECONDITIONS, TracedStates
from tensorscript.functions import ENGINE
from tensorscript.inspection import entry_of
from tensorscript.jit.compile_log import ProgramRecord
from tensorscript.jit.engine import Engine
from tensorscript.jit.locks import compiling
from tensorscript.jit.objects import is_module, modules_in
from tensorscript.passes.module.layers import BYTES

MOST_REASONS = 4
"""For one program. A change of dtype, say, gives a reason for each weight."""
SLOWEST_STEPS = 3
LONGEST_TITLE = 200
MOST_NAMES = 12
"""Of the globals that a trace depends on."""


class Section(NamedTuple):
    title: str
    lines: tuple[str, ...]


@dataclass(frozen=True, repr=False)
class Explanation:
    """Print it."""

    compiles: int
    """How many programs this process has had to compile or to load."""
    programs: tuple[ProgramRecord, ...]
    """The latest of those."""
    sections: tuple[Section, ...]

    def __repr__(self) -> str:
        seconds = sum(program.seconds for program in self.programs)
        count = f"{self.compiles} program{'' if self.compiles == 1 else 's'}"
        summary = f"{count}, {seconds:.1f} s" if self.compiles else "Nothing is compiled until the first call."
        if len(self.programs) < self.compiles:
            summary += f" for the last {len(self.programs)}"
        parts = [f"{title}\n" + textwrap.indent("\n".join(lines), "  ") for title, lines in self.sections]
        return "\n\n".join([summary, *parts])


def _first(texts: Sequence[str], most: int) -> list[str]:
    return [*texts[:most], f"and {len(texts) - most} more"] if len(texts) > most else list(texts)


def _records(engines: Sequence[Engine]) -> list[ProgramRecord]:
    return [record for engine in engines for record in engine.log.records]


def _programs(engines: Sequence[Engine]) -> Iterator[str]:
    for number, record in enumerate(_records(engines), 1):
        backward = ", with its backward" if record.interface.backward is BackwardForm.TAPED else ""
        yield f"{number}. {textwrap.shorten(record.title, LONGEST_TITLE, placeholder=' ...)')}{backward}"
        yield from (f"   why: {reason}" for reason in _first(record.reasons, MOST_REASONS))
        totals: Counter[str] = Counter()
        for step, seconds in record.timings:
            totals[step] += seconds  # type: ignore[assignment]
        steps = ", ".join(f"{step} {seconds:.2f} s" for step, seconds in totals.most_common(SLOWEST_STEPS))
        yield f"   {record.origin} in {record.seconds:.2f} s" + (f" ({steps})" if steps else "")


def _python_functions(engines: Sequence[Engine]) -> Iterator[str]:
    names = {name.rstrip("#") for engine in engines if engine.log.calls_python for name in engine.program.callbacks}
    yield from (f"{name}, which is marked `ignore`" for name in sorted(names))
    operators = {name for record in _records(engines) for name in record.interface.in_torch}
    yield from (f"{name}, an operator that has no definition here" for name in sorted(operators))


def _constant(value: SSAValue) -> Term:
    return value.owner.value.data if isinstance(value.owner, prim.ConstantOp) else None


def _is_users_global(assumption: Assumption) -> bool:
    """A trace also depends on much of torch's own code, which is not worth listing."""
    home = assumption.holder.get("__name__") if assumption.look is Look.ITEM else None
    is_library = not isinstance(home, str) or home.split(".")[0] in ("torch", "tensorscript", *sys.stdlib_module_names)
    return not is_library and assumption.value is not UNDEFINED


def _trace_guards(engines: Sequence[Engine]) -> Iterator[str]:
    """They are read from the IR, which a loaded trace has too."""
    root = engines[0]
    traced = [own_fields(module) for module in modules_in(root.root) if PRECONDITIONS in own_fields(module)]
    stored = {source.stored for own in traced if isinstance(source := own[SOURCE], StoredClass)}
    programs = [each.code for each in stored]
    if any(not isinstance(own[SOURCE], StoredClass) for own in traced):
        programs.append(root.graph())
    found: dict[str, None] = {}
    for op in (op for program in programs for op in program.walk()):
        if isinstance(op, prim.CallOp) and _constant(op.callee) == Builtin("expect_as_traced"):
            place, reason = Place.of(op.location), _constant(op.arguments[1])
            if place is not None and isinstance(reason, str):
                found[f"{place}: {reason}"] = None
    yield from found
    states = [
        state for own in traced if isinstance(own[PRECONDITIONS], TracedStates) for state in own[PRECONDITIONS].states
    ]
    if names := list(dict.fromkeys(str(each.key) for state in states for each in state if _is_users_global(each))):
        yield f"the globals {', '.join(_first(names, MOST_NAMES))}"
    if states:
        yield "the functions that ran, and what they read of other Python objects"


def _float_weights(engines: Sequence[Engine]) -> Iterator[str]:
    """Of a quantized module. Vectors, such as biases, always stay float."""
    root = engines[0].root
    modules = dict(root.named_modules()) if is_module(root) else {}
    if not any(name.endswith((CODES, BYTES)) for module in modules.values() for name in module._buffers):
        return
    weights = {
        f"{path}.{name}".lstrip("."): tensor_info(weight)
        for path, module in modules.items()
        for name, weight in module._parameters.items()
        if weight is not None and weight.ndim > 1
    }
    yield from (f"{name}: {info.dtype.name}{list(info.shape)}" for name, info in weights.items())


SECTIONS: dict[str, Callable[[Sequence[Engine]], Iterator[str]]] = {
    "Programs": _programs,
    "Runs in Python": _python_functions,
    "The trace guards": _trace_guards,
    "Weights that stayed float": _float_weights,
}
"""By title, what gives the lines of a section. It gets the root's engine, and then those of submodules that Python has
called by themselves. A section without lines is left out."""


def explain(compiled: object) -> Explanation:
    """An account of each program that was compiled or loaded for something compiled: why, and how long that took.

    It also says what runs in Python, what a trace guards, and which weights of a quantized module stayed float.
    """
    root = entry_of(compiled).engine
    below = (own_fields(module).get(ENGINE) for module in modules_in(root.root))
    engines = list(dict.fromkeys([root, *filter(None, below)]))
    with compiling:
        found = {title: tuple(lines(engines)) for title, lines in SECTIONS.items()}
        records, count = tuple(_records(engines)), sum(engine.log.count for engine in engines)
    return Explanation(count, records, tuple(Section(title, lines) for title, lines in found.items() if lines))
