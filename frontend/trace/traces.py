"""Traces: the steps that runs of a method took, and their translation. `tensorscript.tracing` records them.

A run is straight-line code with a guard wherever Python looked at a value. Two runs are the same up to a guard that
found different values, so the runs of one method form a tree, and that tree is its code.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from xdsl.ir import Attribute, Block, Region, SSAValue

from tensorscript.dialects import module, prim
from tensorscript.dialects.errors import Place
from tensorscript.dialects.ir.builder import create
from tensorscript.dialects.terms import Builtin, Term, spell
from tensorscript.frontend.program import ClassBuilder, add_call
from tensorscript.frontend.python.classes import PythonClass
from tensorscript.frontend.python.scopes import Scope
from tensorscript.frontend.python.source import definition_of
from tensorscript.frontend.python.statements import StatementTranslator
from tensorscript.frontend.python.translator import Static, Value

StepKind = Literal["parameter", "captured", "call", "method", "get", "set", "guard", "return"]
MOST_RUNS = 8
"""Each run adds its steps to the method, and so to the time that it takes to compile."""
CHANGED, FOUND_MODULE = "there has been ", "a module has been changed or replaced, and is now "
"""The reasons for guards whose subjects, if they are not as they were, say what has changed."""


@dataclass(frozen=True)
class Result:
    """What the step at this position gave."""

    position: int


@dataclass(frozen=True)
class Code:
    """A function as an operand. It is compiled from its source."""

    function: object


@dataclass(frozen=True)
class Class:
    """A class as an operand. Its constructor is not compiled, since a trace has recorded what that did."""

    cls: type


@dataclass(frozen=True)
class Step:
    """
    | `kind` | `target` | `operands` |
    |---|---|---|
    | `parameter` | its position, `self` being 0 | |
    | `captured` | a holder of an object from outside, under `.value` | |
    | `call` | a function, a class or a `Builtin` | the arguments |
    | `method`, `get`, `set` | the name | the receiver, and any arguments |
    | `guard` | why the value matters | the value, and the constant that it was |
    | `return` | | the result |

    An operand is a `Result`, a constant, `Code`, a `Class`, or a tuple, list, dict or slice of operands.
    """

    kind: StepKind
    target: Any
    operands: tuple[object, ...]
    keywords: tuple[tuple[str, object], ...]
    place: Place
    is_pure: bool
    """Whether it may be left out if nothing uses its result."""


Run = tuple[Step, ...]


def results_in(operand: object) -> Iterator[Result]:
    if isinstance(operand, Result):
        yield operand
    elif isinstance(operand, slice):
        yield from results_in((operand.start, operand.stop, operand.step))
    elif isinstance(operand, tuple | list | dict):
        for part in operand.values() if isinstance(operand, dict) else operand:
            yield from results_in(part)


def unexplained_difference(one: Run, other: Run) -> Step | None:
    """The step of `one` at which two runs diverge, unless that is a guard."""
    for ours, theirs in zip(one, other):
        if ours != theirs:
            is_branch = ours.kind == theirs.kind == "guard" and ours.operands[0] == theirs.operands[0]
            return None if is_branch else ours
    return None


def _needed(run: Run) -> set[int]:
    needed: set[int] = set()
    for position, step in reversed(list(enumerate(run))):
        if position in needed or not step.is_pure:
            needed.add(position)
            needed.update(result.position for result in results_in((step.operands, step.keywords)))
    return needed


def outline(value: object, tensor_class: type) -> str | tuple[str, object]:
    """What a run takes for granted about a value that comes from outside. Recording and the code both call it."""
    if isinstance(value, tensor_class):
        return "a tensor"
    if isinstance(value, (dict, list)) and hasattr(value, "_contents"):
        return "an object"
    if isinstance(value, dict):
        return ("a dict with the keys", tuple(value))
    if isinstance(value, list):
        return ("a list of length", len(value))
    if isinstance(value, tuple):
        return ("a tuple of length", len(value))
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int):
        return "an int"
    if isinstance(value, float):
        return "a float"
    if isinstance(value, str):
        return ("the string", value)
    if value is None:
        return "None"
    return "not given" if value is ... else "an object"


def have_same_elements(one: Any, other: Any) -> bool:
    """NaN equals NaN here. Recording and the code both call it."""
    if one.dtype != other.dtype or one.shape != other.shape:
        return False
    return bool(((one == other) | ((one != one) & (other != other))).all())


@dataclass(frozen=True, eq=False)
class Trace:
    """A method as far as it has been traced."""

    parameters: tuple[str, ...] = ("*args", "**kwargs")
    """As `module.method` has them, without `self`."""
    defaults: tuple[tuple[str, Any], ...] = ()
    runs: tuple[Run, ...] = ()

    def is_contradicted_by(self, run: Run) -> bool:
        return any(unexplained_difference(run, old) for old in self.runs)

    def with_run(self, run: Run) -> Trace:
        """Older runs make way for it if they contradict it, or if there are too many."""
        kept = [old for old in self.runs if old != run and not unexplained_difference(run, old)]
        return dataclasses.replace(self, runs=(*kept, run)[-MOST_RUNS:])


@dataclass(frozen=True)
class TracedClass(PythonClass):
    """A `ClassSource` whose methods are traces. Its source is compiled only for methods that are marked `export`."""

    traces: tuple[tuple[str, Trace], ...] = ()
    edition: object = dataclasses.field(default_factory=object, compare=False)
    """It stays the same while runs are only added, since the code for the earlier ones is then still right."""

    @cached_property
    def methods(self) -> dict[str, Trace]:
        return {"forward": Trace(), **dict(self.traces)}

    def with_run(self, method: str, trace: Trace, run: Run) -> TracedClass:
        """`trace` is that of the method so far."""
        traces = tuple({**dict(self.traces), method: trace.with_run(run)}.items())
        return TracedClass(self.cls, traces, object() if trace.is_contradicted_by(run) else self.edition)

    def with_captured(self, replacements: dict[int, object]) -> TracedClass:
        """With other objects from outside in place of those that have these ids."""

        def moved(step: Step) -> Step:
            if step.kind != "captured" or id(step.target.value) not in replacements:
                return step
            value = replacements[id(step.target.value)]
            return dataclasses.replace(step, target=dataclasses.replace(step.target, value=value))

        def in_runs(trace: Trace) -> Trace:
            return dataclasses.replace(trace, runs=tuple(tuple(map(moved, run)) for run in trace.runs))

        return TracedClass(self.cls, tuple((name, in_runs(trace)) for name, trace in self.traces))

    def start(self, builder: ClassBuilder) -> None:
        builder.set_lineage([builder.program.python_name(owner) for owner in self.cls.__mro__[:-1]])
        for name in (*self.methods, *self.entry_points()):
            builder.need(name)

    def add_member(self, builder: ClassBuilder, name: str) -> None:
        if name in self.methods:
            builder.reserve(name)
            builder.program.later(lambda: builder.add(_Translator(builder, name, self.methods[name]).method()))
        elif not add_call(builder, name) and not self.methods.keys() >= set(self.entry_points()):
            super().add_member(builder, name)


_UNUSED = Static(None)
"""The value of a step that gives none, or that is left out."""


class _Translator(StatementTranslator):
    def __init__(self, cls: ClassBuilder, name: str, trace: Trace) -> None:
        self.name, self.trace = name, trace
        types: list[Attribute] = [prim.ANY for parameter in trace.parameters if parameter not in ("*", "/")]
        self.block = Block(arg_types=[cls.self_type, *types])
        # A trace has no variables, so the scope of any function will do.
        super().__init__(cls.program, outline, Scope(definition_of(outline)), self.block)  # type: ignore[arg-type]
        self.needed = {id(run): _needed(run) for run in trace.runs}
        self.captured: dict[int, str] = {}
        self.preamble = Block()
        self.constants: dict[str, SSAValue] = {}
        self.namespace = self.program.namespace(f"{cls.ref.symbol}.{name}.captured", {})

    def method(self) -> module.MethodOp:
        if self.trace.runs:
            self.builder.location = self.trace.runs[0][0].place.location
        receiver, *arguments = self.block.args
        self.request = self.builtin("make_tuple", receiver, Static(self.name), self.builtin("make_tuple", *arguments))
        if self.trace.runs:
            self.follow(self.trace.runs, [])
        else:
            self.expect(Static(False), Static("this submodule was traced only as a part of its parent"))
            self.dead_end()
        assert self.block.first_op is not None
        self.block.insert_ops_before(
            [self.preamble.detach_op(op) for op in list(self.preamble.ops)], self.block.first_op
        )
        signature = {
            "parameters": ("self", *self.trace.parameters),
            "defaults": self.trace.defaults,
            "returns": prim.ANY,
        }
        properties = {**{"member": self.name, "kind": "method"}, **signature}
        return create(module.MethodOp, (), (), [Region(self.block)], **properties)

    def constant(self, term: Term) -> SSAValue:
        """Each stands once, at the top. They would otherwise be half of a long trace."""
        if (text := spell(term)) not in self.constants:
            self.constants[text] = self.inside(self.preamble, functools.partial(super().constant, term))
        return self.constants[text]

    def expect(self, condition: Value, reason: Value) -> None:
        self.builtin("expect_as_traced", condition, reason, self.request)

    def follow(self, runs: Sequence[Run], values: list[Value]) -> None:
        """Emit the rest of some runs that have been the same so far. `values` has one for each of those steps."""
        for position in range(len(values), max(map(len, runs))):
            step = runs[0][position]
            self.builder.location = step.place.location
            while others := [run for run in runs if run[position].operands[1:] != step.operands[1:]]:
                self.branch(step, [run for run in runs if all(run is not other for other in others)], values)
                runs, step = others, others[0][position]
            is_needed = any(position in self.needed[id(run)] for run in runs)
            values.append(self.step(step, values) if is_needed else _UNUSED)
            if step.kind == "return":
                return

    def branch(self, guard: Step, runs: Sequence[Run], values: list[Value]) -> None:
        test, taken, skipped = self.holds(guard, values), Block(), Block()
        self.inside(taken, lambda: self.follow(runs, [*values, _UNUSED]))
        self.inside(skipped, lambda: self.builder.op(prim.YieldOp))
        self.builder.op(prim.IfOp, [test], (), [Region(taken), Region(skipped)])

    def holds(self, guard: Step, values: list[Value]) -> SSAValue:
        subject, found = self.operand(guard.operands[0], values), guard.operands[1]
        if isinstance(found, Class | Code):
            return self.builtin("is", subject, self.operand(found, values))
        return self.builtin("ne", subject, subject) if found != found else self.builtin("eq", subject, Static(found))

    def operand(self, operand: object, values: list[Value]) -> Value:
        if isinstance(operand, Result):
            return values[operand.position]
        if isinstance(operand, Code):
            return Static(operand.function)
        if isinstance(operand, Class):
            return self.constant(self.program.class_ref(operand.cls, is_constructible=False))
        if isinstance(operand, slice):
            kind, parts = "slice", [operand.start, operand.stop, operand.step]
        elif isinstance(operand, dict):
            kind, parts = "make_dict", list(operand.items())
        elif isinstance(operand, tuple | list):
            kind, parts = "make_list" if isinstance(operand, list) else "make_tuple", list(operand)
        else:
            return Static(operand)
        items = [self.operand(part, values) for part in parts]
        constants = tuple(item.value for item in items if isinstance(item, Static))
        return (
            Static(constants) if kind == "make_tuple" and len(constants) == len(items) else self.builtin(kind, *items)
        )

    def step(self, step: Step, values: list[Value]) -> Value:
        if step.kind == "guard":
            reason: Value = Static(step.target)
            if step.target in (CHANGED, FOUND_MODULE):
                reason = self.builtin("make_string", reason, self.operand(step.operands[0], values))
            self.expect(self.holds(step, values), reason)
            return _UNUSED
        operands = [self.operand(operand, values) for operand in step.operands]
        arguments = [("", each) for each in operands] + [(key, self.operand(v, values)) for key, v in step.keywords]
        match step.kind:
            case "parameter":
                return self.block.args[step.target]  # type: ignore[no-any-return]
            case "captured":
                name = self.captured.setdefault(id(step.target.value), f"value{len(self.captured)}")
                self.namespace.write(name, step.target.value)
                holder = self.constant(self.program.variable(self.namespace, name))
                return self.builder.value(module.GetAttrOp, [holder], prim.ANY, member=name)
            case "call":
                callee = self.term_of(step.target)
                return Static(None) if callee == Builtin("nothing") else self.call_term(callee, arguments)
            case "method":
                return self.call_method(operands[0], step.target, arguments[1:])
            case "get":
                return self.attribute(operands[0], step.target)
            case "set":
                self.set_attribute(operands[0], step.target, operands[1])
            case "return":
                self.builder.op(prim.ReturnOp, [self.ssa(operands[0])])
        return _UNUSED
