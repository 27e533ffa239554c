"""The classes of `collections`, and `list` and `dict` as base classes."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self, TypeVar

T = TypeVar("T")
Pairs = dict[object, object] | Iterable[tuple[object, object]]


def _delegating(*names: str) -> Callable[[type], type]:
    """Give a class these methods of its `_contents`."""

    def delegate(name: str) -> Callable[..., object]:
        return lambda self, /, *args, **kwargs: getattr(self._contents, name)(*args, **kwargs)

    def decorate(cls: type) -> type:
        for name in names:
            setattr(cls, name, delegate(name))
        return cls

    return decorate


def _plain(value: T) -> T:
    """The list or dict that holds the items of a container. It serves wherever the container would."""
    return getattr(value, "_contents", value)


@_delegating("clear", "pop", "__setitem__", "__delitem__")
class Container:
    """See `frontend.containers`."""

    _contents: Any
    """A list or a dict of the user's values."""

    def __len__(self) -> int:
        return len(self._contents)

    def __iter__(self) -> Iterator[object]:
        items: Iterator[object] = iter(self._contents)
        return items

    def __reversed__(self) -> Iterator[object]:
        items: Iterator[object] = reversed(self._contents)
        return items

    def __contains__(self, item: object) -> bool:
        return item in self._contents

    def __getitem__(self, key: object) -> object:
        return self._contents[key]

    def __eq__(self, other: object) -> bool:
        is_same: bool = self._contents == _plain(other)
        return is_same

    def __repr__(self) -> str:
        return repr(self._contents)


def _new(cls: type[T], **fields: object) -> T:
    made = object.__new__(cls)
    for name, value in fields.items():
        object.__setattr__(made, name, value)
    return made


@_delegating("append", "copy", "count", "extend", "index", "insert", "remove", "reverse", "sort")
class List(Container):
    _contents: list[object]

    def __new__(cls, /, *args: object, **kwargs: object) -> Self:
        return _new(cls, _contents=[])

    def __init__(self, iterable: Iterable[object] = (), /) -> None:
        self._contents[:] = iterable

    def __add__(self, other: list[object]) -> list[object]:
        return self._contents + _plain(other)

    def __radd__(self, other: list[object]) -> list[object]:
        return other + self._contents

    def __iadd__(self, other: Iterable[object]) -> Self:
        self._contents.extend(other)
        return self


@_delegating("count", "index", "reverse")
class Deque(Container):
    _contents: list[object]
    maxlen: int | None
    _changes: int
    """As in CPython, adding, removing and rotating items count. Assigning an item and `reverse` do not."""

    def __new__(cls, /, *args: object, **kwargs: object) -> Self:
        return _new(cls, _contents=[], maxlen=None, _changes=0)

    def __init__(self, iterable: Iterable[object] = (), maxlen: int | None = None) -> None:
        if maxlen is not None and maxlen < 0:
            raise ValueError("maxlen must be non-negative")
        self.maxlen = maxlen
        Deque.clear(self)
        self.extend(iterable)

    def append(self, item: object, /) -> None:
        self._contents.append(item)
        self._changes += 1
        if self.maxlen is not None and len(self._contents) > self.maxlen:
            del self._contents[0]

    def appendleft(self, item: object, /) -> None:
        self._contents.insert(0, item)
        self._changes += 1
        if self.maxlen is not None and len(self._contents) > self.maxlen:
            del self._contents[-1]

    def extend(self, iterable: Iterable[object], /) -> None:
        for item in list(iterable) if iterable is self else iterable:
            self.append(item)

    def extendleft(self, iterable: Iterable[object], /) -> None:
        for item in list(iterable) if iterable is self else iterable:
            self.appendleft(item)

    def __iadd__(self, other: Iterable[object]) -> Self:
        self.extend(other)
        return self

    def insert(self, position: int, item: object, /) -> None:
        if len(self._contents) == self.maxlen:
            raise IndexError("deque already at its maximum size")
        self._contents.insert(position, item)
        self._changes += 1

    def pop(self) -> object:
        item = self._contents.pop()
        self._changes += 1
        return item

    def popleft(self) -> object:
        item = self._contents.pop(0)
        self._changes += 1
        return item

    def remove(self, item: object, /) -> None:
        self._contents.remove(item)
        self._changes += 1

    def __delitem__(self, position: int) -> None:
        del self._contents[position]
        self._changes += 1

    def clear(self) -> None:
        self._changes += min(len(self._contents), 1)
        self._contents.clear()

    def rotate(self, n: int = 1, /) -> None:
        items = self._contents
        if len(items) > 1:
            self._changes += 1
        right = n % max(len(items), 1)
        if 2 * right <= len(items):
            for _ in range(right):
                items.insert(0, items.pop())
        else:
            for _ in range(len(items) - right):
                items.append(items.pop(0))

    def __iter__(self) -> Iterator[object]:
        return self._forwards(self._changes)

    def __reversed__(self) -> Iterator[object]:
        return self._backwards(self._changes, len(self._contents))

    def _forwards(self, changes: int) -> Iterator[object]:
        for item in self._contents:
            if self._changes != changes:
                break
            yield item
        if self._changes != changes:
            raise RuntimeError("deque mutated during iteration")

    def _backwards(self, changes: int, remaining: int) -> Iterator[object]:
        """In this direction, CPython overlooks a change after the last item."""
        for item in reversed(self._contents):
            if self._changes != changes:
                break
            remaining -= 1
            yield item
        if remaining:
            raise RuntimeError("deque mutated during iteration")

    def copy(self) -> Self:
        return type(self)(self._contents, self.maxlen)

    def __eq__(self, other: object) -> bool:
        return hasattr(other, "maxlen") and self._contents == _plain(other)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._contents}{'' if self.maxlen is None else f', maxlen={self.maxlen}'})"


@_delegating("copy", "get", "items", "keys", "move_to_end", "popitem", "setdefault", "update", "values")
class Dict(Container):
    _contents: dict[object, object]

    def __new__(cls, /, *args: object, **kwargs: object) -> Self:
        return _new(cls, _contents={})

    def __init__(self, source: Pairs = (), /, **keywords: object) -> None:
        self._contents.update(source, **keywords)

    def __getitem__(self, key: object) -> object:
        is_missing = hasattr(type(self), "__missing__") and key not in self._contents
        return self.__missing__(key) if is_missing else self._contents[key]  # type: ignore[attr-defined]

    def __or__(self, other: dict[object, object]) -> object:
        merged = self.copy()  # type: ignore[attr-defined]
        merged |= _plain(other)
        return merged

    def __ror__(self, other: dict[object, object]) -> object:
        return other | self._contents

    def __ior__(self, other: Pairs) -> Self:
        self._contents.update(other)
        return self


class OrderedDict(Dict):
    """Unlike a dict, it stores through the `__setitem__` of a subclass."""

    def update(self, source: Pairs = (), /, **keywords: object) -> None:
        for key, value in dict(source, **keywords).items():
            self[key] = value  # type: ignore[index]

    __init__ = update

    def copy(self) -> object:
        return type(self)(self)

    def __eq__(self, other: object) -> bool:
        is_same = self._contents == _plain(other)
        return is_same and (
            not isinstance(other, collections.OrderedDict) or list(self._contents) == list(_plain(other))
        )

    def __repr__(self) -> str:
        return type(self).__name__ + repr(collections.OrderedDict(self._contents)).removeprefix("OrderedDict")


class DefaultDict(Dict):
    def __new__(cls, /, *args: object, **kwargs: object) -> Self:
        return _new(cls, _contents={}, default_factory=None)

    def __init__(
        self, default_factory: Callable[[], object] | None = None, source: Pairs = (), /, **keywords: object
    ) -> None:
        self.default_factory = default_factory
        self._contents.update(source, **keywords)

    def __missing__(self, key: object) -> object:
        if self.default_factory is None:
            raise KeyError(key)
        self[key] = value = self.default_factory()  # type: ignore[index]
        return value

    def copy(self) -> Self:
        return type(self)(self.default_factory, self._contents)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.default_factory}, {self._contents})"


class Counter(Dict):
    _contents: dict[object, int]  # type: ignore[assignment]

    def __missing__(self, key: object) -> int:
        return 0

    def __delitem__(self, key: object) -> None:
        self._contents.pop(key, None)

    def _add(self, source: Iterable[object] | None, sign: int) -> None:
        if isinstance(source, dict):
            for key, amount in list(source.items()):
                self._contents[key] = self._contents.get(key, 0) + sign * amount
        elif source is not None:
            for key in source:
                self._contents[key] = self._contents.get(key, 0) + sign

    def update(self, source: Iterable[object] | None = None, /, **keywords: int) -> None:
        self._add(source, 1)
        self._add(keywords, 1)

    __init__ = update

    def subtract(self, source: Iterable[object] | None = None, /, **keywords: int) -> None:
        self._add(source, -1)
        self._add(keywords, -1)

    def total(self) -> int:
        return sum(self._contents.values())

    def most_common(self, n: int | None = None) -> list[tuple[object, int]]:
        ranked = sorted(self._contents.items(), key=lambda entry: entry[1], reverse=True)
        return ranked if n is None else ranked[: max(n, 0)]

    def elements(self) -> Iterator[object]:
        return iter([key for key, amount in self._contents.items() for _ in range(amount)])

    def copy(self) -> object:
        return type(self)(self._contents)

    def _combined(self, other: Any, combine: Callable[[Any, Any], int]) -> dict[object, int]:
        amounts = {key: combine(self[key], other[key]) for key in self._contents | other._contents}
        return {key: amount for key, amount in amounts.items() if amount > 0}

    def __eq__(self, other: object) -> bool:
        if not hasattr(other, "most_common"):
            return self._contents == _plain(other)
        return not self._combined(other, lambda a, b: a != b)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({dict(self.most_common()) if self._contents else ''})"


def _define_counting(name: str, combine: Callable[[int, int], int]) -> None:
    def in_place(self: Counter, other: Counter) -> Counter:
        amounts = self._combined(other, combine)
        self._contents.clear()
        self._contents.update(amounts)
        return self

    setattr(Counter, f"__{name}__", lambda self, other: type(self)(self._combined(other, combine)))
    setattr(Counter, f"__i{name}__", in_place)


_define_counting("add", lambda a, b: a + b)
_define_counting("sub", lambda a, b: a - b)
_define_counting("or", max)
_define_counting("and", min)
if hasattr(collections.Counter, "__xor__"):
    _define_counting("xor", lambda a, b: abs(a - b))


CLASSES: dict[str, type] = {
    "builtins.list": List,
    "builtins.dict": Dict,
    "collections.deque": Deque,
    "collections.OrderedDict": OrderedDict,
    "collections.defaultdict": DefaultDict,
    "collections.Counter": Counter,
}
