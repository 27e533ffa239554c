"""What the bytecode of a function tells of the names that it uses, and of the objects that it compares with `is`."""

from __future__ import annotations

import dis
import functools
from dataclasses import dataclass, field
from types import CodeType, FrameType

import torch

from tensorscript.dialects.module import REGISTRIES
from tensorscript.frontend import library
from tensorscript.frontend.fields import own_fields, slot_fields

UNKNOWN = object()
"""The value of an expression that cannot be found without running it."""
_REFLECTION = {"__dict__", "vars", "globals", "attrgetter", "__getattribute__", "asdict", "astuple"}
BY_NAME = ("getattr", "hasattr")
_WITHOUT_EFFECT = ("EXTENDED_ARG", "NOP", "NOT_TAKEN", "PRECALL", "PUSH_NULL")


def is_user_code(variables: dict[str, object]) -> bool:
    """Whether these are the globals of a model's code, as against those of Python, torch or this compiler."""
    home = str(variables.get("__name__"))
    return library.is_compiled_source(home) and home.partition(".")[0] not in ("torch", "tensorscript")


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


@dataclass(frozen=True)
class _Constant:
    value: object


@dataclass(frozen=True)
class _Variable:
    name: str


@dataclass(frozen=True)
class _Attribute:
    holder: Expression
    name: str


@dataclass(frozen=True)
class _Item:
    holder: Expression
    key: Expression


Expression = _Constant | _Variable | _Attribute | _Item | None


def value_of(expression: Expression, frame: FrameType) -> object:
    """What an expression has just given in a frame, found without running any of the user's code."""
    match expression:
        case _Constant(value):
            return value
        case _Variable(name):
            tables = (frame.f_locals, frame.f_globals, frame.f_builtins)
            return next((table[name] for table in tables if name in table), UNKNOWN)
        case _Attribute(holder, name) if (obj := value_of(holder, frame)) is not UNKNOWN:
            own = own_fields(obj)
            registries = [own.get(registry, {}) for registry in REGISTRIES.values()]
            if isinstance(obj, torch.Tensor) and name not in own:
                # Its dtype, its device, or a view that is made for the occasion.
                return None
            return next((table[name] for table in (own, *registries, slot_fields(obj)) if name in table), UNKNOWN)
        case _Item(holder, key):
            container, index = value_of(holder, frame), value_of(key, frame)
            if isinstance(container, dict) and type(index) in (int, str):
                return dict.get(container, index, UNKNOWN)
            if type(container) in (tuple, list) and type(index) is int:
                return container[index]  # type: ignore[index]
    return UNKNOWN


@dataclass
class CodeInfo:
    """The names and comparisons in the code of one function."""

    globals: dict[str, int] = field(default_factory=dict)
    """Those that it reads or assigns, each with its first line."""
    attributes: dict[str, int] = field(default_factory=dict)
    """The same for attributes, and for the strings that may name one."""
    imports: set[str] = field(default_factory=set)
    is_reflective: bool = False
    """Whether it may reach attributes that it does not name."""
    comparisons: dict[int, tuple[Expression, Expression]] = field(default_factory=dict)
    """By its offset, the operands of each `is` of which neither is a constant."""

    @property
    def may_test_for_numbers(self) -> bool:
        """Whether it may ask `type(n) is int`, which is false for a traced size."""
        return "type" in self.globals and ("int" in self.globals or "float" in self.globals)


def _simulate(stack: list[Expression], instruction: dis.Instruction) -> None:
    """Do to the known top of the stack what an instruction does. One that is not understood leaves nothing known."""
    name, argument = instruction.opname, instruction.argval

    def pop() -> Expression:
        return stack.pop() if stack else None

    if name.startswith("LOAD_FAST") or name in ("LOAD_DEREF", "LOAD_GLOBAL"):
        stack += map(_Variable, argument if isinstance(argument, tuple) else [argument])
    elif name == "STORE_FAST_LOAD_FAST":
        stack[:] = [_Variable(argument[1])]
    elif name in ("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT"):
        stack.append(_Constant(argument))
    elif name == "LOAD_ATTR":
        stack.append(_Attribute(pop(), argument))
    elif name == "BINARY_SUBSCR" or (name == "BINARY_OP" and instruction.argrepr == "[]"):
        key = pop()
        stack.append(_Item(pop(), key))
    elif name == "CALL" and argument == 1 and stack[-2:-1] == [_Variable("type")]:
        stack[-2:] = [_Constant(type)]
    elif name not in _WITHOUT_EFFECT:
        stack.clear()


@functools.lru_cache(maxsize=4096)
def analyze(code: CodeType) -> CodeInfo:
    # Each `getattr` counts as computing its name, until its call is seen to have a constant for that.
    info, computed_names = CodeInfo(), 0
    stack: list[Expression] = []
    for instruction in dis.get_instructions(code):
        name, argument = instruction.opname, instruction.argval
        line = getattr(instruction.positions, "lineno", None) or code.co_firstlineno
        if instruction.is_jump_target:
            stack.clear()
        if name.endswith("_GLOBAL"):
            info.globals.setdefault(argument, line)
            if argument in BY_NAME:
                computed_names += 1
        elif name == "IMPORT_NAME":
            info.imports.add(argument)
        elif instruction.opcode in dis.hasname or instruction.opcode in dis.hasfree:
            info.attributes.setdefault(argument, line)
        elif name == "LOAD_CONST":
            for constant in argument if isinstance(argument, tuple | frozenset) else [argument]:
                if isinstance(constant, str):
                    info.attributes.setdefault(constant, line)
        elif name == "CALL" and 2 <= argument < len(stack):
            function, _, attribute, *_ = stack[-argument - 1 :]
            if isinstance(function, _Variable) and function.name in BY_NAME and isinstance(attribute, _Constant):
                computed_names -= 1
        elif name == "IS_OP":
            left, right = [None, None, *stack][-2:]
            if not isinstance(left, _Constant) and not isinstance(right, _Constant):
                info.comparisons[instruction.offset] = left, right
        _simulate(stack, instruction)
    info.is_reflective = computed_names > 0 or not _REFLECTION.isdisjoint(code.co_names)
    return info
