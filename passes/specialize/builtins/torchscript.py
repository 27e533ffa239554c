"""The builtins of TorchScript's archives, where they are not Python's."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NoReturn

from tensorscript.dialects import aten, dtypes
from tensorscript.dialects.dtypes import FLOAT64, DType
from tensorscript.dialects.formula import Expr, Op, Operand, apply, cast, plain
from tensorscript.dialects.operators.core import Raise, Tensor, Unsupported, require, stage
from tensorscript.dialects.operators.schemas.numbered import NUMBERED
from tensorscript.dialects.terms import Builtin, Ref, Token
from tensorscript.passes.specialize import calls, tensors
from tensorscript.passes.specialize.abstract.values import (
    RANGE,
    Items,
    Record,
    Tagged,
    Value,
    is_composite,
    is_integer,
    is_number,
    is_string,
    kind_of,
    tuple_items,
)
from tensorscript.passes.specialize.builtins import (
    attributes,
    general,
    numbers,
    sequences,
    strings,
    structures,
    unpacking,
)
from tensorscript.passes.specialize.builtins.identity import is_
from tensorscript.passes.specialize.calls import call_builtin
from tensorscript.passes.specialize.core import boxing
from tensorscript.passes.specialize.core.machine import Machine
from tensorscript.passes.specialize.core.narrowing import narrow, observe, observe_int, observe_str
from tensorscript.passes.specialize.core.registry import builtin
from tensorscript.passes.specialize.language import exceptions, objects
from tensorscript.passes.specialize.language.texts import concatenate

_NUMBERS: dict[Value, int] = {value: number for table in NUMBERED.values() for number, value in table.items()}


def _call(m: Machine, name: str, /, *arguments: Value, **keywords: Value) -> Value:
    return call_builtin(m, name, arguments, keywords)


# Operators


@builtin("torchscript.either")
def either(m: Machine, operator: Value, counterpart: Value, /, *arguments: Value, **keywords: Value) -> Value:
    """The operator if the call is one on tensors, and else its counterpart."""
    leading = [narrow(m, argument) for argument in arguments[:2]]
    deciding = leading if leading and is_number(leading[0]) else leading[:1]
    chosen = operator if any(isinstance(value, Tensor) or is_composite(value) for value in deciding) else counterpart
    return calls.call(m, chosen, [*leading, *arguments[2:]], keywords)


@builtin("torchscript.listed")
def listed(m: Machine, value: Value) -> Value:
    value = narrow(m, value)
    return unpacking.to_list(m, value) if kind_of(value) in ("tuple", "range", "dict_view") else value


@builtin("torchscript.named")
def named(m: Machine, kind: str, value: Value) -> Value:
    """The dtype, layout or memory format that has this number."""
    if not is_integer(value := narrow(m, value)):
        return value
    if (number := observe_int(m, value)) not in NUMBERED[kind]:
        raise Unsupported(f"the {kind} that torch numbers {number} is not supported")
    return NUMBERED[kind][number]


@builtin("torchscript.dtype")
def dtype_number(m: Machine, tensor: Value) -> int:
    return _NUMBERS[attributes.get_attribute(m, tensor, "dtype")]


@builtin("torchscript.layout")
def layout_number(m: Machine, tensor: Value) -> int:
    return _NUMBERS[attributes.get_attribute(m, tensor, "layout")]


@builtin("torchscript.to")
def to(m: Machine, input: Value, /, *options: Value, **keywords: Value) -> Value:
    """An int is a dtype, or after the flags a memory format."""
    kind, given = "dtype", []
    for option in (narrow(m, option) for option in options):
        if kind_of(option) == "bool":
            kind = "memory_format"
            given.append(observe(m, option))
        elif is_integer(option):
            keywords[kind] = named(m, kind, option)
        else:
            given.append(option)
    return tensors.call_operator(m, "tensor.to", [input, *given], keywords)


# Numbers, which follow C: they give infinities and NaN where Python raises


def _c_function(name: str, formula: str = "", known: Callable[..., float] | None = None) -> Callable[..., Value]:
    @builtin(f"torchscript.{name}")
    def function(m: Machine, *arguments: Value) -> Value:
        operands = [numbers.real(m, argument) for argument in arguments]
        if name == "log" and len(operands) == 2:
            return _call(m, "torchscript.div", *[function(m, operand) for operand in operands])
        if not any(isinstance(operand, Expr) for operand in operands):
            try:
                return float((known or getattr(math, name))(*operands))
            except (ArithmeticError, ValueError):
                pass
        return plain(stage().evaluate(apply(Op(formula or name), *[cast(operand, FLOAT64) for operand in operands])))

    return function


for _name in ("sqrt", "exp", "expm1", "log", "log1p", "log10", "erf", "erfc", "lgamma", "pow", "atan2", "copysign"):
    _c_function(_name)
for _name in ("sin", "cos", "tan"):
    for _form in (_name, f"a{_name}", f"{_name}h", f"a{_name}h"):
        _c_function(_form)
_fmod = _c_function("fmod", "rem")
_floor = _c_function("floor", known=lambda x: math.copysign(math.floor(x), x))
_c_function("div", known=lambda a, b: a / b)
_c_function("round", "roundeven", round)


def _alike(m: Machine, *arguments: Value) -> list[Value]:
    """Ints become floats beside a float."""
    values = [narrow(m, argument) for argument in arguments]
    return [numbers.float_(m, value) for value in values] if "float" in map(kind_of, values) else values


for _name in ("min", "max"):
    # Of two that do not compare, such as NaN and a number, Python takes the first and TorchScript the second.
    builtin(f"torchscript.{_name}")(lambda m, *arguments, name=_name: _call(m, name, *_alike(m, *arguments)[::-1]))


@builtin("torchscript.divmod")
def divmod_(m: Machine, a: Value, b: Value) -> Value:
    return _call(m, "divmod", *_alike(m, a, b))


def _are_floats(a: Value, b: Value) -> bool:
    return is_number(a) and is_number(b) and "float" in (kind_of(a), kind_of(b))


@builtin("torchscript.floordiv")
def floordiv(m: Machine, a: Value, b: Value) -> Value:
    """The quotient of floats is rounded before its floor is taken, so `1 // 0.1` is 10."""
    a, b = narrow(m, a), narrow(m, b)
    return _floor(m, _call(m, "torchscript.div", a, b)) if _are_floats(a, b) else _call(m, "floordiv", a, b)


@builtin("torchscript.remainder")
def remainder(m: Machine, a: Value, b: Value) -> Value:
    a, b = narrow(m, a), narrow(m, b)
    return _fmod(m, _call(m, "add", b, _fmod(m, a, b)), b) if _are_floats(a, b) else _call(m, "mod", a, b)


@builtin("torchscript.round_to_zero_floordiv")
def truncated_quotient(m: Machine, a: Value, b: Value) -> Value:
    a, b = numbers.index(m, a), numbers.index(m, b)
    rounds_down = (numbers.arithmetic("mod", a, b) != 0) & ((a < 0) != (b < 0))
    return numbers.arithmetic("add", numbers.arithmetic("floordiv", a, b), rounds_down)


@builtin("torchscript.range_length")
def range_length(m: Machine, start: Value, stop: Value, step: Value) -> Value:
    return sequences.length(m, _call(m, RANGE.name, start, stop, step))


@builtin("torchscript.derive_index")
def derive_index(m: Machine, number: Value, start: Value, step: Value) -> Value:
    return _call(m, "add", start, _call(m, "mul", number, step))


@builtin("torchscript.number")
def number(m: Machine, value: Value) -> Value:
    found = _remembered(m, value)
    return numbers.scalar(m, value) if found is None else found


# A trace holds sizes in tensors. Their numbers are remembered, so that shapes stay known.


def _remembered(m: Machine, value: Value) -> Operand | None:
    """The number in a tensor, if nothing can have changed it."""
    if not isinstance(value, Tensor):
        return None
    found = m.fact(("size", value))
    if not is_number(found) or any(frame.loops for frame in m.frames):
        return None
    return found if all(isinstance(use.operation, aten.ComputeOp) for use in value.base.uses) else None


@builtin("torchscript.size_tensor")
def size_tensor(m: Machine, value: Value) -> Value:
    value = narrow(m, value)
    dtype = {"float": FLOAT64, "bool": dtypes.BOOL}.get(kind_of(value), dtypes.INT64)
    tensor = tensors.call_operator(m, "scalar_tensor", [value], {"dtype": dtype})
    if dtype is dtypes.INT64:
        m.learn(("size", tensor), value)
    return tensor


@builtin("torchscript.int")
def int_(m: Machine, value: Value) -> Value:
    found = _remembered(m, value)
    return numbers.int_(m, value) if found is None else found


@builtin("torchscript.on_sizes")
def on_sizes(m: Machine, name: str, callee: Value, /, *arguments: Value, **keywords: Value) -> Value:
    """`callee(*arguments)`, which is the arithmetic that `name` says."""
    operands = arguments[2:] if callee == Builtin("torchscript.either") else arguments
    known = [value if type(value) is int else _remembered(m, value) for value in operands]
    if any(value is None for value in known) or not any(isinstance(value, Tensor) for value in operands):
        return calls.call(m, callee, arguments, keywords)
    match name, len(known), [*keywords.items()]:
        case "add" | "sub" | "mul", 2, []:
            return size_tensor(m, _call(m, name, *known))
        case "neg", 1, []:
            return size_tensor(m, _call(m, name, *known))
        case "remainder", 2, []:
            return size_tensor(m, _call(m, "mod", *known))
        case ("floor_divide", 2, []) | ("div", 2, [("rounding_mode", "floor")]):
            return size_tensor(m, _call(m, "floordiv", *known))
        case "div", 2, [("rounding_mode", "trunc")]:
            return size_tensor(m, truncated_quotient(m, *known))
    return calls.call(m, callee, arguments, keywords)


# A quantized tensor is held as floats. Its scale and zero point are remembered, so that a layer can take its bytes.


@builtin("torchscript.with_levels")
def with_levels(m: Machine, tensor: Value, levels: Value) -> Value:
    m.learn(("levels", tensor := narrow(m, tensor)), levels)
    return tensor


@builtin("torchscript.levels_of")
def levels_of(m: Machine, value: Value) -> Value:
    return m.fact(("levels", value)) if isinstance(value, Tensor) else None


# Strings, containers and objects


@builtin("torchscript.format")
def format_(m: Machine, text: Value, *arguments: Value) -> Value:
    """Only `{}` is a field."""
    first, *rest = observe_str(m, text).split("{}")
    require(len(rest) <= len(arguments), f"Too few arguments for format string: {first}")
    filled = [part for argument, piece in zip(arguments, rest) for part in (strings.to_str(m, argument), piece)]
    return concatenate(m, [first, *filled])


@builtin("torchscript.percentFormat")
def percent_format(m: Machine, text: Value, *arguments: Value) -> Value:
    is_packed = len(arguments) == 1 and kind_of(arguments[0]) == "tuple"
    return _call(m, "mod", text, arguments[0] if is_packed else arguments)


@builtin("torchscript.slice")
def slice_(m: Machine, items: Value, start: Value = None, end: Value = None, step: Value = None) -> Value:
    return _call(m, "getitem", items, sequences.make_slice(m, start, end, step))


@builtin("torchscript.sort")
def sort(m: Machine, items: Value, reverse: Value = False) -> Value:
    return calls.call_method(m, items, "sort", (), {"reverse": reverse})


@builtin("torchscript.unwrap")
def unwrap(m: Machine, optional: Value) -> Value:
    require(general.negate(is_(m, optional, None)), "Unwrapping null optional")
    return optional


@builtin("torchscript.new")
def new(m: Machine, cls: Ref) -> Value:
    return m.allocate("object", {}, cls)


@builtin("torchscript.raise")
def raise_(m: Machine, exception: Value) -> NoReturn:
    exceptions.throw(m, exception)


@builtin("torchscript.warn")
def warn(m: Machine, message: Value, stacklevel: Value = None) -> Value:
    """An archive does not keep the category, so it is a `UserWarning`."""
    return _call(m, "warnings.warn", message)


@builtin("torchscript.fork")
def fork(m: Machine, function: Value, *arguments: Value) -> tuple[Value]:
    """A future is a tuple of its result."""
    return (calls.call(m, function, arguments, {}),)


@builtin("torchscript.wait")
def wait(m: Machine, future: Value) -> Value:
    return _call(m, "getitem", future, 0)


# Arguments from Python

_NUMBER_TYPES = {Builtin("int"), Builtin("float"), Builtin("bool")}


def _generic_argument(m: Machine, value: Value, kind: str, parts: Items, with_floats: Value) -> Value:
    if kind != "dict" and kind_of(value) in ("range", "set"):
        value = _call(m, "list", value)
    elif kind != "dict" and isinstance(value, Tensor) and value.rank == 1 and _NUMBER_TYPES.issuperset(parts):
        # TorchScript takes a NumPy array here, and a loaded module sees those as tensors.
        value = calls.call_method(m, value, "tolist")
    if kind_of(value) not in (("dict",) if kind == "dict" else ("list", "tuple")):
        return value
    items = None if kind == "dict" else sequences.known_items(m, value)
    if items is None:
        value = value if kind_of(value) == kind else _call(m, kind, value)
        holds_floats = kind != "tuple" and parts[-1] == Builtin("float")
        return calls.call(m, with_floats, [value], {}) if with_floats is not None and holds_floats else value
    wanted = parts * len(items) if kind == "list" else parts
    require(len(wanted) == len(items), f"expected a tuple of {len(wanted)} items, not {len(items)}")
    converted = tuple(argument(m, item, part, with_floats) for item, part in zip(items, wanted))
    if kind == "tuple":
        return converted
    is_unchanged = kind_of(value) == "list" and all(a is b for a, b in zip(items, converted))
    return value if is_unchanged else m.allocate("list", converted)


def _instance_argument(m: Machine, value: Value, cls: Ref) -> Value:
    info, own = m.program.class_info(cls), objects.class_of(m, value)
    assert info is not None
    if "_fields" in info.attributes and (items := tuple_items(value)) is not None and not isinstance(value, Record):
        return calls.call(m, cls, items, {})
    if info.is_enum and own is not None and own.is_enum and own.python_name != info.python_name:
        return calls.call(m, cls, [attributes.get_attribute(m, value, "value")], {})
    return value


@builtin("torchscript.argument")
def argument(m: Machine, value: Value, wanted: Value, with_floats: Value = None) -> Value:
    """A value as a parameter of this type takes it. `wanted` is as for `matches_type`.

    `with_floats` is the function that converts the numbers in a dict, or in a list whose length is not known.
    """
    if isinstance(value := boxing.current(m, value), Tagged):
        return value
    match wanted:
        case "of", Builtin(kind), *parts:
            return _generic_argument(m, value, kind, tuple(parts), with_floats)
        case option, None if value is not None:
            return argument(m, value, option, with_floats)
        case Builtin("int") if isinstance(value, DType | Token) and value in _NUMBERS:
            return _NUMBERS[value]
        case Builtin("int") if isinstance(value, Tensor) or kind_of(value) == "bool":
            return numbers.int_(m, value)
        case Builtin("bool") if value is None or isinstance(value, Tensor) or is_number(value):
            return _call(m, "bool", value)
        case Builtin("float") if isinstance(value, Tensor) or is_number(value):
            return numbers.float_(m, value)
        case Builtin("torch.device") if is_string(value):
            return _call(m, "torch.device", value)
        case Ref():
            return _instance_argument(m, value, wanted)
    return value


def _accepted(m: Machine, wanted: Value) -> Value:
    """The types that a converted argument may have."""
    match wanted:
        case "of", cls, *parts:
            return "of", cls, *(_accepted(m, part) for part in parts)
        case tuple():
            return tuple(_accepted(m, option) for option in wanted)
        case Builtin("torch.Tensor"):
            # None is TorchScript's undefined tensor.
            return wanted, Builtin("numpy.ndarray"), None
        case Builtin("float"):
            return wanted, Builtin("int")
        case Builtin("complex"):
            return Builtin("numbers.Number")
        case Ref() if (info := m.program.class_info(wanted)) is not None and "_fields" in info.attributes:
            return Builtin("tuple")
        case Ref():
            # The caller's class has another name than its copy in the archive. A lacking member raises by itself.
            return Builtin("object")
    return wanted


@builtin("torchscript.parameter")
def parameter(m: Machine, value: Value, wanted: Value, described: str, with_floats: Value) -> Value:
    """`argument`, which must then have the declared type. TorchScript has checked the calls within an archive."""
    # The frontend gives an archive's files such names.
    if any(place.file.startswith("<archive ") for place in m.chain()[-2:-1]):
        return argument(m, value, wanted, with_floats)
    value = narrow(m, value)
    converted = argument(m, value, wanted, with_floats)

    def refuse() -> NoReturn:
        raise Raise("TypeError", f"{described}, which this {objects.type_name(m, value)} is not")

    m.unless(structures.matches_type(m, converted, _accepted(m, wanted)), refuse)
    return converted
