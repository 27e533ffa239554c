"""Python's unary and binary operators: which implementation a pair of types selects."""

from __future__ import annotations

from collections.abc import Callable

from tensorscript.dialects import module, prim
from tensorscript.dialects.operators.core import Raise, Tensor, Unsupported
from tensorscript.dialects.terms import Opaque
from tensorscript.passes.specialize import calls, tensors
from tensorscript.passes.specialize.abstract.values import (
    NOT_IMPLEMENTED,
    Value,
    is_composite,
    is_number,
    is_numpy_scalar,
    kind_of,
)
from tensorscript.passes.specialize.builtins import numbers
from tensorscript.passes.specialize.builtins.general import has_method
from tensorscript.passes.specialize.builtins.identity import is_
from tensorscript.passes.specialize.calls import call_builtin
from tensorscript.passes.specialize.core.machine import Machine
from tensorscript.passes.specialize.core.narrowing import narrow
from tensorscript.passes.specialize.core.registry import builtin, is_builtin
from tensorscript.passes.specialize.language import objects

_TORCH_NAMES = {
    **{"truediv": "div", "floordiv": "floor_divide", "mod": "remainder", "invert": "bitwise_not", "pos": "positive"},
    **{name: f"bitwise_{name}" for name in ("and", "or", "xor")},
    **{"lshift": "bitwise_left_shift", "rshift": "bitwise_right_shift"},
}
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}


def tensor_operation(m: Machine, name: str, operands: list[Value], in_place: bool = False) -> Value:
    """An operator of which an operand is a tensor. One torch tensor makes it torch's."""
    is_torch = any(is_composite(v) or (isinstance(v, Tensor) and v.flavor == "torch") for v in operands)
    operator = _TORCH_NAMES.get(name, name) if is_torch else f"numpy.operator.{name}"
    target = operands[0]
    can_store = (isinstance(target, Tensor) and target.flavor != "numpy_scalar") or kind_of(target) == "torch.complex"
    # torch has no `matmul_`, so `a @= b` makes a new tensor.
    if in_place and can_store and not (is_torch and name == "matmul"):
        operator += "_"
    return tensors.call_operator(m, operator, operands, {})


def fits_tensor(a: Value, b: Value) -> bool:
    """Whether a binary operator on these is an operator on tensors."""
    if is_composite(a) or is_composite(b):
        return all(is_composite(v) or is_number(v) or kind_of(v) == "Tensor" or is_numpy_scalar(v) for v in (a, b))
    pair = [value for value in (a, b) if isinstance(value, Tensor)]
    accepted = ("list", "tuple") if pair and all(tensor.flavor != "torch" for tensor in pair) else ()
    return bool(pair) and all(isinstance(v, Tensor) or is_number(v) or kind_of(v) in accepted for v in (a, b))


def _goes_first(m: Machine, right: Value, left: Value, reflected: str) -> bool:
    """Python asks a subclass first: to compare, or if it has a reflected method of its own."""
    derived, base = objects.class_of(m, right), objects.class_of(m, left)
    if derived is None or base is None or base.python_name not in derived.lineage[1:]:
        return False
    owner = f"__{reflected}__{module.OWNER}"
    return reflected in _MIRRORED or derived.attributes.get(owner) != base.attributes.get(owner)


def by_method(m: Machine, name: str, a: Value, b: Value, fallback: Callable[[], Value]) -> Value:
    """The result of `a.__name__(b)`, else of the reflected method of `b`, else `fallback()`."""
    reflected = _MIRRORED.get(name, f"r{name}")
    options = [(a, name, b)]
    is_in_place = name.startswith("i") and name.removeprefix("i") in prim.BINARY_OPERATORS
    if not is_in_place:
        options.append((b, reflected, a))
    options = [option for option in options if has_method(m, option[0], f"__{option[1]}__")]
    if len(options) == 2 and _goes_first(m, b, a, reflected):
        options.reverse()

    def attempt(position: int) -> Value:
        if position == len(options):
            return fallback()
        receiver, method, other = options[position]
        result = calls.call_method(m, receiver, f"__{method}__", [other])
        return m.branch(is_(m, result, NOT_IMPLEMENTED), lambda: attempt(position + 1), lambda: result)

    return attempt(0)


def _builtin_binary(m: Machine, name: str, a: Value, b: Value, in_place: bool) -> Value:
    if name == "mul" and {kind_of(a), kind_of(b)} & {"list", "tuple", "str"}:
        a, b = tensors.plain_number(m, a), tensors.plain_number(m, b)
    if fits_tensor(a, b):
        return tensor_operation(m, name, [a, b], in_place)
    for side in (a, b):
        if isinstance(side, Opaque):
            raise Unsupported(side.description)
        if (info := objects.class_of(m, side)) and "enum:Flag" in info.lineage:
            raise Unsupported(f"operators on the flags of {info.name} are not supported; use their values")
    is_formatting = kind_of(a) == "str" and name == "mod"
    a, b = objects.enum_value(m, a), b if is_formatting else objects.enum_value(m, b)
    options = [(a, name, b), (b, f"r{name}", a)]
    if in_place:
        options.insert(0, (a, f"i{name}", b))
    for receiver, method, other in options:
        if is_builtin(implementation := f"{kind_of(receiver)}.__{method}__"):
            result = call_builtin(m, implementation, [receiver, other], {})
            if result is not NOT_IMPLEMENTED:
                return result
    left, right = (numbers.scalar(m, side) if objects.class_of(m, side) else side for side in (a, b))
    if is_number(left) and is_number(right):
        return numbers.binary(m, name, left, right)
    sign = prim.BINARY_OPERATORS[name] + ("=" if in_place else "")
    names = f"'{objects.type_name(m, a)}' and '{objects.type_name(m, b)}'"
    raise Raise("TypeError", f"unsupported operand type(s) for {sign}: {names}")


def binary(m: Machine, name: str, a: Value, b: Value, in_place: bool = False) -> Value:
    a, b = narrow(m, a), narrow(m, b)
    if is_number(a) and is_number(b):
        return numbers.binary(m, name, a, b)

    def ordinary() -> Value:
        return by_method(m, name, a, b, lambda: _builtin_binary(m, name, a, b, in_place))

    return by_method(m, f"i{name}", a, b, ordinary) if in_place else ordinary()


def _define_binary(name: str) -> None:
    builtin(name, f"operator.{name}", f"operator.{name}_")(lambda m, a, b: binary(m, name, a, b))
    builtin(f"i{name}", f"operator.i{name}")(lambda m, a, b: binary(m, name, a, b, in_place=True))


def _define_unary(name: str) -> None:
    @builtin(name, f"operator.{name}")
    def unary(m: Machine, value: Value) -> Value:
        value = narrow(m, value)
        if isinstance(value, Tensor) or is_composite(value):
            return tensor_operation(m, name, [value])
        if has_method(m, value, f"__{name}__"):
            return calls.call_method(m, value, f"__{name}__")
        if not is_number(number := numbers.scalar(m, value)):
            raise Raise("TypeError", f"bad operand type for {name}: '{objects.type_name(m, value)}'")
        return numbers.unary(name, number)


for _name in prim.BINARY_OPERATORS:
    _define_binary(_name)
for _name in (*prim.UNARY_OPERATORS, "abs"):
    _define_unary(_name)
