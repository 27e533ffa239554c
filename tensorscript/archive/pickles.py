"""Reading the pickles of a TorchScript archive, with only the opcodes that TorchScript writes.

Python's unpickler is not used. A name in the pickle stays a `Global`, whose meaning the caller decides.
"""

from __future__ import annotations

import pickletools
from dataclasses import dataclass
from typing import Protocol, TypeVar

from tensorscript.dialects.errors import LoadError

T = TypeVar("T")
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
    """Gets every opcode for which Python's unpickler would run code that the pickle names."""

    def call(self, function: Global, arguments: object) -> object: ...

    def new(self, cls: Global) -> object: ...

    def build(self, obj: object, state: object) -> None: ...

    def storage(self, description: tuple[object, ...]) -> object: ...

    def check_key(self, key: object) -> None: ...


def _expect(value: object, kind: type[T]) -> T:
    if type(value) is not kind:
        raise LoadError(f"the file is damaged: a pickle has a {type(value).__name__} in place of a {kind.__name__}")
    return value


class _Machine:
    """The stack machine that a pickle is a program for."""

    def __init__(self, meaning: Meaning) -> None:
        self.meaning = meaning
        self.stack: list[object] = []
        self.outer: list[list[object]] = []
        """The stacks that a `MARK` has set aside."""
        self.memo: dict[object, object] = {}

    def pop(self, count: int) -> list[object]:
        """The topmost values, in the order in which they were pushed."""
        return [self.stack.pop() for _ in range(count)][::-1]

    def pop_to_mark(self) -> list[object]:
        items, self.stack = self.stack, self.outer.pop()
        return items

    def append(self, items: list[object]) -> None:
        _expect(self.stack[-1], list).extend(items)

    def set_items(self, items: list[object]) -> None:
        for key, value in zip(items[::2], items[1::2], strict=True):
            self.meaning.check_key(key)
            _expect(self.stack[-1], dict)[key] = value

    def execute(self, opcode: str, argument: object) -> None:
        match opcode:
            case "BINPUT" | "LONG_BINPUT":
                self.memo[argument] = self.stack[-1]
            case "MARK":
                self.outer.append(self.stack)
                self.stack = []
            case "APPEND":
                self.append(self.pop(1))
            case "APPENDS":
                self.append(self.pop_to_mark())
            case "SETITEM":
                self.set_items(self.pop(2))
            case "SETITEMS":
                self.set_items(self.pop_to_mark())
            case "BUILD":
                state = self.stack.pop()
                self.meaning.build(self.stack[-1], state)
            case "PROTO" | "STOP":
                pass
            case _:
                # `make` may go back to an outer stack, so it must run before `self.stack` is read.
                made = self.make(opcode, argument)
                self.stack.append(made)

    def make(self, opcode: str, argument: object) -> object:
        """The value that an opcode pushes."""
        match opcode:
            case "BINGET" | "LONG_BINGET":
                return self.memo[argument]
            case _ if opcode in _LITERALS or opcode in _CONSTANTS:
                return _CONSTANTS.get(opcode, argument)
            case "TUPLE":
                return tuple(self.pop_to_mark())
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                return tuple(self.pop(int(opcode[-1])))
            case "EMPTY_LIST":
                return []
            case "EMPTY_DICT":
                return {}
            case "GLOBAL":
                return Global(*str(argument).split(" ", 1))
            case "REDUCE":
                callee, arguments = self.pop(2)
                return self.meaning.call(_expect(callee, Global), arguments)
            case "NEWOBJ":
                cls, _ = self.pop(2)
                return self.meaning.new(_expect(cls, Global))
            case "BINPERSID":
                return self.meaning.storage(_expect(self.stack.pop(), tuple))
        raise LoadError(f"the file has the pickle opcode {opcode}, which is not supported")


def unpickle(data: bytes, meaning: Meaning) -> object:
    machine = _Machine(meaning)
    for count, (opcode, argument, _) in enumerate(pickletools.genops(data)):
        if count > MOST_OPCODES:
            raise LoadError(f"a pickle has more than the limit of {MOST_OPCODES:,} opcodes")
        machine.execute(opcode.name, argument)
    if machine.outer or len(machine.stack) != 1:
        raise LoadError("the file is damaged: a pickle does not end with one value")
    return machine.stack[0]
