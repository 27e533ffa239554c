"""Calls. A function of the program is evaluated in place, unless it recurses at run time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tensorscript.dialects import module
from tensorscript.dialects.dtypes import DType
from tensorscript.dialects.operators.core import Raise, Tensor, Unsupported
from tensorscript.dialects.terms import Builtin, Opaque, Record, Ref
from tensorscript.passes.specialize import boxing, builtins, objects
from tensorscript.passes.specialize.machine import Frame, Machine
from tensorscript.passes.specialize.values import CLOSURE, METHOD, PARTIAL, Heap, Object, Value

Keywords = Mapping[str, Value]
_PLACEHOLDER = "functools._PlaceholderType"


def bind(
    m: Machine, function: module.FunctionLikeOp, arguments: Sequence[Value], keywords: Keywords, defaults: Keywords
) -> list[Value]:
    """One value for each parameter, by Python's rules."""
    names: tuple[str, ...] = function.parameters.data
    if not keywords and len(names) == len(arguments) and not any(name[0] in "*/" for name in names):
        return list(arguments)
    title = f"{function.title}()"
    declared, remaining, rest = dict(function.defaults.data), list(arguments), dict(keywords)
    by_position_only = names[: names.index("/")] if "/" in names else ()
    values: list[Value] = []
    for name in names:
        if name == "*" and remaining:
            break
        if name.startswith("**"):
            values.append(m.allocate("dict", {key: (key, value) for key, value in rest.items()}))
            rest = {}
        elif name.startswith("*") and name != "*":
            values.append(tuple(remaining))
            remaining = []
        elif name in ("/", "*"):
            continue
        elif remaining:
            if name in rest and name not in by_position_only:
                raise Raise("TypeError", f"{title} got multiple values for argument '{name}'")
            values.append(remaining.pop(0))
        elif name in rest and name not in by_position_only:
            values.append(rest.pop(name))
        elif name in defaults or name in declared:
            values.append(defaults[name] if name in defaults else m.inputs.value_of(declared[name]))
        else:
            raise Raise("TypeError", f"{title} missing a required argument: '{name}'")
    if remaining:
        raise Raise(
            "TypeError",
            f"{title} takes {len(arguments) - len(remaining)} positional arguments but {len(arguments)} were given",
        )
    if rest:
        raise Raise("TypeError", f"{title} got an unexpected keyword argument '{next(iter(rest))}'")
    return values


def inline(m: Machine, function: module.FunctionLikeOp, values: Sequence[Value]) -> Value:
    from tensorscript.passes.specialize.interpreter import run_block

    receiver = values[0] if values and isinstance(function, module.MethodOp) else None
    frame = Frame(function, receiver, m.state.forks, function, values, m.lattice.clock)
    m.frames.append(frame)
    try:
        return m.gather(frame, lambda: run_block(m, frame, function.body.block, values))[0]
    finally:
        m.frames.pop()


def invoke(
    m: Machine,
    function: module.FunctionLikeOp,
    arguments: Sequence[Value],
    keywords: Keywords,
    defaults: Keywords | None = None,
) -> Value:
    values = bind(m, function, arguments, keywords, defaults or {})
    if m.outlines.is_recursion(m, function, values):
        return m.outlines.call(m, function, values)
    return inline(m, function, values)


def call(m: Machine, callee: Value, arguments: Sequence[Value], keywords: Keywords) -> Value:
    callee = boxing.narrow(m, callee)
    match callee:
        case Builtin(name):
            return builtins.call_builtin(m, name, arguments, keywords)
        case Ref(symbol):
            if isinstance(function := m.program.symbols[symbol], module.FuncOp):
                return invoke(m, function, arguments, keywords)
            return builtins.call_builtin(m, "type.__call__", [callee, *arguments], keywords)
        case Record(cls, (receiver, name)) if cls == METHOD:
            return call_method(m, receiver, boxing.observe(m, name), arguments, keywords)
        case Record(cls, (target, cells, defaults)) if cls in (CLOSURE, PARTIAL):
            named = {boxing.observe(m, key): value for key, value in boxing.narrow(m, defaults)}
            target, leading = boxing.narrow(m, target), [*boxing.narrow(m, cells), *arguments]
            if cls == PARTIAL:
                if any(isinstance(part, Opaque) and _PLACEHOLDER in part.description for part in leading):
                    raise Unsupported("functools.Placeholder is not supported in compiled code: use a lambda")
                return call(m, target, leading, {**named, **keywords})
            function = m.program.symbols[target.symbol]
            assert isinstance(function, module.FuncOp)
            return invoke(m, function, leading, keywords, named)
        case Object() | Heap() | Record() if objects.class_of(m, callee):
            return call_method(m, callee, "__call__", arguments, keywords)
        case DType():
            return builtins.call_builtin(m, "aten.numpy.operator.construct", [callee, *arguments], keywords)
        case Opaque():
            raise Unsupported.of(callee)
    raise Raise("TypeError", f"'{objects.type_name(m, callee)}' object is not callable")


def call_method(
    m: Machine, receiver: Value, name: str, arguments: Sequence[Value] = (), keywords: Keywords | None = None
) -> Value:
    receiver, keywords = boxing.narrow(m, receiver), keywords or {}
    info = objects.class_of(m, receiver) or m.program.class_info(receiver)
    if info is None:
        if name == "__call__":
            return call(m, receiver, arguments, keywords)
    elif name == "__call__" and isinstance(receiver, Ref):
        return call(m, receiver, arguments, keywords)
    elif name.startswith("__") or not objects.intercepts(m, receiver, name):
        if name == "__call__" and info.is_module:
            objects.note_read(m, receiver, "__call__")
            name = name if name in info.methods else "forward"
        method = info.methods.get(name)
        if method is not None and method.kind.data != "property" and not objects.hides_method(m, receiver, name):
            kind, is_class = method.kind.data, isinstance(receiver, Ref)
            first = [info.ref] if kind == "classmethod" else [] if kind == "staticmethod" or is_class else [receiver]
            return invoke(m, method, [*first, *arguments], keywords)
    if isinstance(receiver, Tensor) or builtins.find_method(receiver, name):
        return builtins.call_builtin_method(m, receiver, name, arguments, keywords)
    callee = builtins.call_builtin(m, "getattr", [receiver, name], {})
    return m.attempt(lambda: call(m, callee, arguments, keywords))
