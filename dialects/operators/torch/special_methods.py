"""Python's operators where they are called by name, as in `x.__add__(y)`."""

from __future__ import annotations

from typing import Any

from tensorscript.dialects.operators.core import call, operator


def _special_method(name: str, target: str, reflected: bool = False) -> None:
    @operator(f"tensor.__{name}__")
    def body(*operands: Any) -> Any:
        return call(target, *(reversed(operands) if reflected else operands))


for _name, _target in {
    **{name: name for name in ("add", "sub", "mul", "div", "pow", "matmul")},
    **{name: f"bitwise_{name}" for name in ("and", "or", "xor")},
    **{"truediv": "div", "floordiv": "floor_divide", "mod": "remainder"},
    **{"lshift": "bitwise_left_shift", "rshift": "bitwise_right_shift"},
}.items():
    _special_method(_name, _target)
    _special_method(f"r{_name}", _target, reflected=True)
    if _name != "matmul":
        _special_method(f"i{_name}", f"{_target}_")
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "abs", "getitem", "setitem"):
    _special_method(_name, _name)
for _name, _target in {"pos": "positive", "invert": "bitwise_not", "bool": "is_nonzero"}.items():
    _special_method(_name, _target)
