"""Reading the pickles of a TorchScript archive, with only the opcodes that TorchScript writes.

Python's unpickler is not used. A name in the pickle stays a `Global`, whose meaning the caller decides.
"""

from __future__ import annotations

import pickletools
from dataclasses import dataclass
from typing import Any, Protocol

from tensorscript.dialects.errors import LoadError

MOST_OPCODES = 10_000_000
_LITERALS = ("BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT", "BINUNICODE", "BINUNICODE8", "NONE")
_CONSTANTS = {"NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}


@dataclass(frozen=True)
class Global:
    module: str
    name: str

    def __str__(self) -> str:
        return f"{self.module}.{self.name}"


class Meaning(Protocol):
    def call(self, function: Global, arguments: Any) -> Any: ...

    def new(self, cls: Global) -> Any: ...

    def build(self, obj: Any, state: Any) -> None: ...

    def storage(self, description: Any) -> Any: ...

    def check_key(self, key: Any) -> None: ...


def _expect(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise LoadError(f"the file is damaged: a pickle has a {type(value).__name__} in place of a {kind.__name__}")
    return value


def unpickle(data: bytes, meaning: Meaning) -> Any:
    stack: list[Any] = []
    outer: list[list[Any]] = []
    """The stacks that a `MARK` has set aside."""
    memo: dict[int, Any] = {}
    argument: Any
    for count, (opcode, argument, _) in enumerate(pickletools.genops(data)):
        if count > MOST_OPCODES:
            raise LoadError(f"a pickle has more than the limit of {MOST_OPCODES:,} opcodes")
        match name := opcode.name:
            case "BINPUT" | "LONG_BINPUT":
                memo[argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case _ if name in _LITERALS or name in _CONSTANTS:
                stack.append(_CONSTANTS.get(name, argument))
            case "MARK":
                outer.append(stack)
                stack = []
            case "TUPLE" | "APPENDS" | "SETITEMS" | "APPEND" | "SETITEM":
                if name in ("APPEND", "SETITEM"):
                    items = [stack.pop() for _ in range(1 + (name == "SETITEM"))][::-1]
                else:
                    items, stack = stack, outer.pop()
                if name == "TUPLE":
                    stack.append(tuple(items))
                elif name.startswith("APPEND"):
                    _expect(stack[-1], list).extend(items)
                else:
                    for key, value in zip(items[::2], items[1::2], strict=True):
                        meaning.check_key(key)
                        _expect(stack[-1], dict)[key] = value
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple([stack.pop() for _ in range(int(name[-1]))][::-1]))
            case "EMPTY_LIST" | "EMPTY_DICT":
                stack.append([] if name == "EMPTY_LIST" else {})
            case "GLOBAL":
                stack.append(Global(*argument.split(" ", 1)))
            case "REDUCE" | "NEWOBJ":
                arguments, callee = stack.pop(), _expect(stack.pop(), Global)
                stack.append(meaning.call(callee, arguments) if name == "REDUCE" else meaning.new(callee))
            case "BUILD":
                state = stack.pop()
                meaning.build(stack[-1], state)
            case "BINPERSID":
                stack.append(meaning.storage(_expect(stack.pop(), tuple)))
            case "PROTO" | "STOP":
                pass
            case _:
                raise LoadError(f"the file has the pickle opcode {name}, which is not supported")
    if outer or len(stack) != 1:
        raise LoadError("the file is damaged: a pickle does not end with one value")
    return stack[0]
