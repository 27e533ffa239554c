"""Calls. A function of the program is evaluated in place, unless it recurses at run time."""

from __future__ import annotations

from collections.abc import Sequence

from tensorscript.dialects import module
from tensorscript.dialects.dtypes import DType
from tensorscript.dialects.operators.core import Raise, Tensor, Unsupported
from tensorscript.dialects.terms import UNDEFINED, Builtin, Opaque, Ref
from tensorscript.passes.specialize import recursion, tensors
from tensorscript.passes.specialize.abstract.program import ClassInfo
from tensorscript.passes.specialize.abstract.values import (
    CLOSURE,
    FROZENSET,
    METHOD,
    PARTIAL,
    Heap,
    Keywords,
    Object,
    Record,
    Value,
    declared_class,
    expect_tuple,
    kind_of,
)
from tensorscript.passes.specialize.core import inputs
from tensorscript.passes.specialize.core.machine import Machine
from tensorscript.passes.specialize.core.narrowing import narrow, observe_str
from tensorscript.passes.specialize.core.registry import BUILTINS
from tensorscript.passes.specialize.core.session import Restart
from tensorscript.passes.specialize.language import exceptions, objects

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
            values.append(m.new_dict(rest.items()))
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
            values.append(defaults[name] if name in defaults else inputs.value_of(m, declared[name]))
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


def _fill_stub(m: Machine, function: module.FunctionLikeOp) -> None:
    sources = m.program.inputs_that_require_grad
    if m.program.fill(function) and m.program.inputs_that_require_grad != sources:
        # It reads a global tensor that requires grad.
        m.session.autograd.is_tracking |= m.program.is_grad_enabled
        raise Restart


def invoke(
    m: Machine,
    function: module.FunctionLikeOp,
    arguments: Sequence[Value],
    keywords: Keywords,
    defaults: Keywords | None = None,
) -> Value:
    if function.attributes:
        _fill_stub(m, function)
    values = bind(m, function, arguments, keywords, defaults or {})
    if recursion.is_recursion(m, function, values):
        return recursion.call(m, function, values)
    return m.inline(function, values)


def call(m: Machine, callee: Value, arguments: Sequence[Value], keywords: Keywords) -> Value:
    callee = narrow(m, callee)
    match callee:
        case Builtin(name):
            return call_builtin(m, name, arguments, keywords)
        case Ref(symbol):
            if isinstance(function := m.program.symbols[symbol], module.FuncOp):
                return invoke(m, function, arguments, keywords)
            return call_builtin(m, "type.__call__", [callee, *arguments], keywords)
        case Record(cls, (receiver, member)) if cls == METHOD:
            return call_method(m, receiver, observe_str(m, member), arguments, keywords)
        case Record(cls) if cls in (CLOSURE, PARTIAL):
            return _call_bound(m, callee, arguments, keywords)
        case Object() | Heap() | Record() if objects.class_of(m, callee):
            return call_method(m, callee, "__call__", arguments, keywords)
        case DType():
            return call_builtin(m, "aten.numpy.operator.construct", [callee, *arguments], keywords)
        case Opaque(_, operator) if operator:
            return tensors.call_in_torch(m, callee, arguments, keywords)
        case Opaque():
            raise Unsupported.of(callee)
    raise Raise("TypeError", f"'{objects.type_name(m, callee)}' object is not callable")


def _call_bound(m: Machine, callee: Record, arguments: Sequence[Value], keywords: Keywords) -> Value:
    """A closure and a `partial` both hold a function, its leading arguments, and values for some parameters."""
    target, bound, defaults = callee.items
    pairs = [expect_tuple(narrow(m, pair)) for pair in expect_tuple(narrow(m, defaults))]
    named = {observe_str(m, key): value for key, value in pairs}
    target, leading = narrow(m, target), [*expect_tuple(narrow(m, bound)), *arguments]
    if callee.cls == PARTIAL:
        if any(isinstance(part, Opaque) and _PLACEHOLDER in part.description for part in leading):
            raise Unsupported("functools.Placeholder is not supported in compiled code: use a lambda")
        return call(m, target, leading, {**named, **keywords})
    assert isinstance(target, Ref)
    function = m.program.symbols[target.symbol]
    assert isinstance(function, module.FuncOp)
    return invoke(m, function, leading, keywords, named)


def _implicit_arguments(method: module.MethodOp, info: ClassInfo, receiver: Value) -> list[Value]:
    if method.kind.data is module.MethodKind.CLASSMETHOD:
        return [info.ref]
    return [] if method.kind.data is module.MethodKind.STATICMETHOD or isinstance(receiver, Ref) else [receiver]


def call_method(
    m: Machine, receiver: Value, name: str, arguments: Sequence[Value] = (), keywords: Keywords | None = None
) -> Value:
    receiver, keywords = narrow(m, receiver), keywords or {}
    info = objects.class_of(m, receiver) or m.program.class_info(receiver)
    if info is None:
        if name == "__call__":
            return call(m, receiver, arguments, keywords)
    elif name == "__call__" and isinstance(receiver, Ref):
        return call(m, receiver, arguments, keywords)
    elif name.startswith("__") or not objects.intercepts(m, receiver, name):
        if name == "__call__" and info.is_module:
            objects.depend_on(m, receiver, "__call__")
            name = name if name in info.methods else "forward"
        method = info.methods.get(name)
        if (
            method is not None
            and method.kind.data is not module.MethodKind.PROPERTY
            and not objects.hides_method(m, receiver, name)
        ):
            return invoke(m, method, [*_implicit_arguments(method, info, receiver), *arguments], keywords)
    if isinstance(receiver, Tensor) or find_method(receiver, name):
        return call_builtin_method(m, receiver, name, arguments, keywords)
    callee = call_builtin(m, "getattr", [receiver, name], {})
    return m.attempt(lambda: call(m, callee, arguments, keywords))


def call_builtin(m: Machine, name: str, arguments: Sequence[Value], keywords: Keywords) -> Value:
    """An operator is named `aten.name`, and `method.name` is that method of whatever builtin type comes first."""
    if name.startswith("aten."):
        return tensors.call_operator(m, name, arguments, keywords)
    if name.startswith("method.") and arguments:
        receiver = objects.contents_of(m, narrow(m, arguments[0]))
        return call_builtin_method(m, receiver, name[len("method.") :], arguments[1:], keywords)
    if name not in BUILTINS:
        if exceptions.is_exception_class(m, Builtin(name)):
            return exceptions.new_exception(m, name, *arguments)
        raise Unsupported(f"'{name}' is not supported in compiled code")
    try:
        return BUILTINS[name](m, *arguments, **keywords)
    except TypeError as error:
        # Only an error of the call itself, with no frame below this one, is the program's mistake.
        if error.__traceback__ is None or error.__traceback__.tb_next is not None:
            raise
        raise Raise("TypeError", f"{name}() does not take these {len(arguments) + len(keywords)} argument(s)") from None


def find_method(receiver: Value, name: str) -> str | None:
    if declared_class(receiver) == FROZENSET and not hasattr(frozenset, name):
        return None
    if (qualified := f"{kind_of(receiver)}.{name}") in BUILTINS:
        return qualified
    found = tensors.operator_name(receiver, name)
    return None if found is None else f"aten.{found}"


def call_builtin_method(
    m: Machine, receiver: Value, name: str, arguments: Sequence[Value], keywords: Keywords
) -> Value:
    found = find_method(receiver, name)
    if found is None:
        if isinstance(receiver, Tensor):
            missing = Opaque.of_operator(f"{kind_of(receiver)}.{name}")
            return tensors.call_in_torch(m, missing, [receiver, *arguments], keywords)
        raise Raise("AttributeError", f"'{kind_of(receiver)}' object has no attribute '{name}'")
    return call_builtin(m, found, [receiver, *arguments], keywords)


def find_property(m: Machine, value: Value, name: str) -> Value:
    own = BUILTINS.get(f"{kind_of(value)}:{name}")
    if own is None and (operator := tensors.operator_name(value, name, "property")):
        return tensors.call_operator(m, operator, [value], {})
    found = own or BUILTINS.get(f":{name}")
    return UNDEFINED if found is None else found(m, value)
