"""Raising and catching. Inside a `try`, raising is a jump; outside any, it ends the call."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from tensorscript.dialects import rt
from tensorscript.dialects.dtypes import INDEX
from tensorscript.dialects.errors import REFUSAL, CompileError, Place, compile_error_class
from tensorscript.dialects.formula import Expr, Operand
from tensorscript.dialects.operators.core import Raise
from tensorscript.dialects.terms import UNDEFINED, Builtin, Ref
from tensorscript.passes.specialize.abstract.facts import NARROWED
from tensorscript.passes.specialize.abstract.types import members_of
from tensorscript.passes.specialize.abstract.values import (
    Fields,
    Mutable,
    Object,
    String,
    Value,
    expect_mutable,
    expect_number,
    is_mutable,
    is_string,
    kind_of,
)
from tensorscript.passes.specialize.core import boxing, merging
from tensorscript.passes.specialize.core.machine import Edge, Machine, PathEnded
from tensorscript.passes.specialize.core.narrowing import narrow
from tensorscript.passes.specialize.core.registry import run_builtin
from tensorscript.passes.specialize.core.session import Refusal
from tensorscript.passes.specialize.language import objects, texts

MISTAKES = ("TypeError", "AttributeError")
"""When the evaluator itself raises one of these, the program is wrong, and that is a `CompileError` too."""
WHERE = "__where__"
CAUSE, CONTEXT, SUPPRESS_CONTEXT = "__cause__", "__context__", "__suppress_context__"
CHAIN_DEFAULTS = {CAUSE: None, CONTEXT: None, SUPPRESS_CONTEXT: False}
_MENTION = re.compile("\0(\\d+)\0")


def mention(m: Machine, value: Expr) -> str:
    """What stands for a run-time number in a message, until the message is emitted."""
    m.session.mentions.append(value)
    return f"\0{len(m.session.mentions) - 1}\0"


def _split(m: Machine, message: str) -> tuple[list[str], list[Expr]]:
    """The literal parts of a message, and the run-time numbers that stand between them."""
    pieces = _MENTION.split(message)
    return pieces[::2], [m.session.mentions[int(number)] for number in pieces[1::2]]


def new_exception(m: Machine, name: str, *arguments: Value) -> Object:
    fields: Fields = {"args": arguments}
    return m.allocate("object", fields, Builtin(name))


def require(m: Machine, condition: Operand, message: str, exception: str) -> None:
    if (truth := m.known(condition)) is False:
        raise Raise(exception, message)
    if truth:
        return
    assert isinstance(condition, Expr)
    literals, numbers = _split(m, message)
    if ((m.handlers or m.handling) and exception != REFUSAL) or any(number.dtype is not INDEX for number in numbers):
        m.unless(condition, lambda: raise_builtin(m, exception, message))
        return
    literals[-1] += m.whereabouts()
    template = "{}".join(text.replace("{", "{{") for text in literals)
    m.builder.op(rt.CheckOp, m.numbers(condition, *numbers), exception=exception, message=template)
    m.assume(condition, True)


def _conflict(m: Machine) -> str:
    """If this operation fails on one of the types of a value, where each of those comes from."""
    split = m.frames[-1].split if m.frames else None
    if split is None:
        return ""
    op, value = split
    if op is not m.frames[-1].op:
        return ""
    places = {
        objects.describe_type(m, member): Place.of(source.location)
        for member in members_of(value.type)
        if (source := value.sources.get(member.tag)) is not None
    }
    listed = "".join(f"\n{name} from\n{place.excerpt(caret=False)}" for name, place in places.items() if place)
    if not listed:
        return ""
    return f"\nThe value has several types; tell them apart with `isinstance` or `is None`:{listed}"


def raise_builtin(m: Machine, name: str, message: str) -> NoReturn:
    if name == REFUSAL:
        _leave(m, REFUSAL, _MENTION.sub("?", message) + m.whereabouts())
    if name in MISTAKES and not m.handlers:
        error = compile_error_class(name)(_MENTION.sub("?", message) + _conflict(m), m.chain())
        if not m.state.forks:
            raise error
        _leave(m, f"{REFUSAL}:{name}", str(error))
    literals, numbers = _split(m, message)
    pieces: list[String] = [literals[0]]
    for number, literal in zip(numbers, literals[1:]):
        pieces += [texts.number_text(m, number), literal]
    throw(m, new_exception(m, name, texts.concatenate(m, pieces)))


def refuse(m: Machine, reason: str, operator: str = "") -> NoReturn:
    """Something cannot be compiled. That is an error if this path is still there at the end."""
    for handler in reversed(m.handlers):
        if handler in m.fallbacks:
            m.jump(handler, new_exception(m, "SyntaxError"))
    error = CompileError(_MENTION.sub("?", reason), m.chain())
    try:
        _leave(m, REFUSAL, str(error))
    finally:
        # A path that picked one type of several may be one that no run takes, so it fails only if one does.
        if NARROWED not in m.state.facts:
            m.session.refusals.append(Refusal(m.builder.log[-1], error, operator))


def _leave(m: Machine, exception: str, message: String, payload: Value = None) -> NoReturn:
    m.builder.op(rt.RaiseOp, (boxing.lower(m, message), boxing.box(m, payload)), exception=exception)
    raise PathEnded


def is_exception_class(m: Machine, cls: Value) -> bool:
    return isinstance(cls, Builtin | Ref) and "builtins:BaseException" in m.program.lineage(cls)


def _is_of(m: Machine, exception: Mutable, name: str) -> bool:
    return f"builtins:{name}" in m.program.lineage(exception.cls)


def instance_of(m: Machine, value: Value) -> Mutable:
    exception = narrow(m, value)
    if not is_mutable(exception, "object") or not is_exception_class(m, exception.cls):
        raise Raise("TypeError", f"exceptions must derive from BaseException, not {kind_of(exception)}")
    return exception


def set_cause(m: Machine, exception: Mutable, cause: Value) -> None:
    objects.set_field(m, exception, CAUSE, cause)
    objects.set_field(m, exception, SUPPRESS_CONTEXT, True)


def _set_context(m: Machine, exception: Mutable, handled: Value) -> None:
    def link() -> None:
        earlier = expect_mutable(narrow(m, handled))
        # As in Python, two exceptions are never each other's context.
        is_circular = _are_identical(m, objects.get_field(m, earlier, CONTEXT), exception)
        m.when(is_circular, lambda: objects.set_field(m, earlier, CONTEXT, None))
        objects.set_field(m, exception, CONTEXT, earlier)

    is_raised_again = expect_number(m.attempt(lambda: _are_identical(m, handled, exception)))
    m.unless(is_raised_again, lambda: m.attempt(link))


def _are_identical(m: Machine, a: Value, b: Value) -> Operand:
    return expect_number(run_builtin(m, "is", a, b))


def throw(m: Machine, value: Value) -> NoReturn:
    """`raise value`, of an instance."""
    exception = instance_of(m, value)
    if m.handling:
        _set_context(m, exception, m.handling[-1])
    propagate(m, exception)


def throw_on(m: Machine, value: Value) -> NoReturn:
    """Raise what a recursive function has raised, which did not know what its caller was handling."""
    exception = instance_of(m, value)
    if m.handling:
        lacks_context = _are_identical(m, objects.get_field(m, exception, CONTEXT), UNDEFINED)
        m.when(lacks_context, lambda: _set_context(m, exception, m.handling[-1]))
    propagate(m, exception)


def propagate(m: Machine, value: Value) -> NoReturn:
    """Pass an exception that has been raised to the next handler."""
    exception = instance_of(m, value)
    if m.generators[-1:] == [len(m.handlers)] and _is_of(m, exception, "StopIteration"):
        stop, exception = exception, new_exception(m, "RuntimeError", "generator raised StopIteration")
        set_cause(m, exception, stop)
        objects.set_field(m, exception, CONTEXT, stop)
    if not objects.may_have_field(m, exception, WHERE):
        objects.set_field(m, exception, WHERE, m.whereabouts())
    if m.handlers:
        m.jump(m.handlers[-1], exception)
    m.attempt(lambda: _report(m, exception))
    raise PathEnded


def _report(m: Machine, exception: Mutable) -> NoReturn:
    """End the call with an exception that nothing caught."""
    arguments = narrow(m, objects.get_field(m, exception, "args"))
    where = narrow(m, objects.get_field(m, exception, WHERE))
    first = narrow(m, arguments[0]) if isinstance(arguments, tuple) and len(arguments) == 1 else None
    name = objects.class_name(m, exception.cls)
    is_chained = any(objects.may_have_field(m, exception, link) for link in (CAUSE, CONTEXT))
    is_simple = isinstance(exception.cls, Builtin) and name != "KeyError" and is_string(first) and not is_chained
    text = first if is_string(first) else ""
    _leave(m, name, texts.concatenate(m, [text, where if is_string(where) else ""]), None if is_simple else exception)


def while_handling(m: Machine, exception: Value, body: Callable[[], Value]) -> Value:
    """What `body` raises has `exception` as its context."""
    m.handling.append(exception)
    try:
        return body()
    finally:
        m.handling.pop()


def run_try(m: Machine, body: Callable[[], Value], handler: Callable[[Value], Value]) -> Value:
    done, caught = object(), object()

    def guarded() -> None:
        m.handlers.append(caught)
        try:
            result = body()
        finally:
            m.handlers.pop()
        m.jump(done, result)

    def both() -> None:
        (exception,) = m.gather(caught, guarded)
        m.jump(done, handler(exception))

    return m.gather(done, both)[0]


def catch(m: Machine, body: Callable[[], Value], name: str, instead: Callable[[], Value]) -> Value:
    """What `body` gives, or `instead` if it raises a builtin exception of this name."""

    def handle(error: Value) -> Value:
        caught = expect_mutable(narrow(m, error))
        return instead() if _is_of(m, caught, name) else propagate(m, caught)

    return run_try(m, lambda: m.attempt(body), lambda error: m.attempt(lambda: handle(error)))


def run_finally(m: Machine, body: Callable[[], Value], cleanup: Callable[[], Value], is_local: bool = False) -> None:
    """Run `cleanup` once for each place that `body` goes on to. See `prim.finally` for `is_local`."""
    done, caught = object(), object()
    # With no handler, a check stays one operation and does not end its block, so that kernels fuse across it.
    handlers = [] if is_local and not m.handlers else [caught]

    def everything() -> None:
        since, stamp = len(m.edges), m.lattice.clock
        depth = len(m.handlers)
        m.handlers += handlers
        try:
            body()
            m.jump(done)
        except PathEnded:
            pass
        finally:
            del m.handlers[depth:]
        leaving: dict[object, list[Edge]] = {}
        for edge in m.edges[since:]:
            leaving.setdefault(edge.target, []).append(edge)
        del m.edges[since:]
        for target, edges in leaving.items():
            try:
                values = merging.merge(m, edges, stamp)
                if target is caught:
                    while_handling(m, values[0], cleanup)
                    m.attempt(partial(propagate, m, values[0]))
                cleanup()
                m.jump(target, *values)
            except PathEnded:
                pass

    m.gather(done, everything)
