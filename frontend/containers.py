"""Objects that are containers too: instances of `deque`, `defaultdict`, `Counter`, and of subclasses of list and dict.

Compiled code sees such an object as an ordinary one, whose slot `_contents` holds a plain list or dict.
"""

from __future__ import annotations

from collections import OrderedDict, defaultdict, deque
from typing import Any

CONTENTS = "_contents"
CHANGES = "_changes"
"""The slot in which a deque counts its changes, for its iterators. It starts at 0 in each call."""


class ListContents(list[Any]):
    """A copy of the items of `owner`, to which `refill` passes changes on."""

    owner: Any


class DictContents(dict[Any, Any]):
    owner: Any


LIST_TYPES = (list, ListContents)
DICT_TYPES = (dict, OrderedDict, DictContents)
"""What compiled code takes for a plain list or dict."""


def has_contents(obj: object) -> bool:
    return isinstance(obj, list | dict | deque) and type(obj) not in (*LIST_TYPES, *DICT_TYPES)


def _base(container: object) -> Any:
    """The class that stores the items. Its methods are used, and not those that a subclass puts over them."""
    return next(base for base in (OrderedDict, dict, list, deque, set) if isinstance(container, base))


def builtin_fields(obj: object) -> dict[str, object]:
    """The slots of such an object that are not in its `__dict__`."""
    base = _base(obj)
    contents = DictContents(base.items(obj)) if isinstance(obj, dict) else ListContents(base.__iter__(obj))
    contents.owner = obj
    if isinstance(obj, deque):
        return {CONTENTS: contents, "maxlen": obj.maxlen, CHANGES: 0}
    if isinstance(obj, defaultdict):
        return {CONTENTS: contents, "default_factory": obj.default_factory}
    return {CONTENTS: contents}


def refill(container: object, items: Any) -> None:
    """Give a container of any kind the items of a plain list, dict or set."""
    base = _base(container)
    base.clear(container)
    if isinstance(container, dict):
        for key, value in items.items():
            base.__setitem__(container, key, value)
    elif isinstance(container, set):
        set.update(container, items)
    else:
        base.extend(container, items)
    if isinstance(container, ListContents | DictContents):
        refill(container.owner, items)


def set_field(obj: object, name: str, value: Any) -> None:
    """Assign a slot of any object."""
    if name == CONTENTS and has_contents(obj):
        refill(obj, value)
    elif name == "maxlen" and isinstance(obj, deque):
        deque.__init__(obj, list(deque.__iter__(obj)), value)
    elif name != CHANGES or not isinstance(obj, deque):
        object.__setattr__(obj, name, value)
