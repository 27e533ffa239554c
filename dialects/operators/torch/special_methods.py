"""Python's operators where they are called by name, as in `x.__add__(y)`."""

from __future__ import annotations

from tensorscript.dialects.operators.core import Argument, Result, Tensor, call, forward, operator, signatures_of


def _special_method(name: str, target: str) -> None:
    @operator(f"tensor.__{name}__", takes=signatures_of(target))
    def body(*operands: Argument) -> Result:
        return forward(target, *operands)


def _reflected_method(name: str, target: str) -> None:
    @operator(f"tensor.__r{name}__")
    def body(input: Argument, other: Argument) -> Tensor:
        return call(target, other, input)


for _name, _target in {
    **{name: name for name in ("add", "sub", "mul", "div", "pow", "matmul")},
    **{name: f"bitwise_{name}" for name in ("and", "or", "xor")},
    **{"truediv": "div", "floordiv": "floor_divide", "mod": "remainder"},
    **{"lshift": "bitwise_left_shift", "rshift": "bitwise_right_shift"},
}.items():
    _special_method(_name, _target)
    _reflected_method(_name, _target)
    if _name != "matmul":
        _special_method(f"i{_name}", f"{_target}_")
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "abs", "getitem", "setitem"):
    _special_method(_name, _name)
for _name, _target in {"pos": "positive", "invert": "bitwise_not", "bool": "is_nonzero"}.items():
    _special_method(_name, _target)
