"""Spells out what a write does to the tensors that share its memory, for the ONNX exporter that is built on the tracer.

That exporter takes a view for a copy, unless one line of Python both makes it and writes to it. An archive has
`y[:, 0] = 1` as a `select` and then a `copy_`, so the write would be lost.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only


@dataclass
class _View:
    root: Tensor
    take: Callable[[Tensor], Tensor]
    """Makes the view of the root, or of any tensor of that shape."""
    latest: Tensor
    version: int


def _shares_memory(first: Tensor, second: Tensor) -> bool:
    is_dense = first.layout == second.layout == torch.strided
    return is_dense and first is not second and first.untyped_storage() is second.untyped_storage()


def _take_part(parent: _View | None, make: Callable[[Tensor], object], position: int, root: Tensor) -> Tensor:
    return tree_leaves(make(root if parent is None else parent.take(root)))[position]


class ExplicitAliases(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self._views: dict[Tensor, _View] = {}

    def current(self, value: object) -> object:
        """With each view taken anew whose root has been written to."""
        return tree_map_only(Tensor, self._current, value) if any(map(self._is_stale, tree_leaves(value))) else value

    def _is_stale(self, value: object) -> bool:
        view = self._views.get(value) if isinstance(value, Tensor) else None
        return view is not None and (view.latest is not value or view.version != view.root._version)

    def _current(self, tensor: Tensor) -> Tensor:
        if (view := self._views.get(tensor)) is None:
            return tensor
        if view.version != view.root._version:
            view.latest, view.version = view.take(view.root), view.root._version
            self._views[view.latest] = view
        return view.latest

    def __torch_function__(
        self,
        function: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        first, *rest = [self.current(each) for each in args] or [None]
        keywords = {name: self.current(each) for name, each in (kwargs or {}).items()}
        if not isinstance(first, Tensor):
            return function(*[first, *rest][: len(args)], **keywords)
        view, version = self._views.get(first), first._version
        result = function(first, *rest, **keywords)
        if view is not None and first._version != version:
            _write_back(view, first)
        for position, part in enumerate(tree_leaves(result)):
            if isinstance(part, Tensor) and _shares_memory(part, first):
                take = partial(_take_part, view, lambda source: function(source, *rest, **keywords), position)
                self._views[part] = _View(first if view is None else view.root, take, part, first._version)
        return result


def _write_back(view: _View, written: Tensor) -> None:
    flat = view.root.flatten()
    positions = view.take(torch.arange(flat.size(0)).view_as(view.root))
    view.root.copy_(flat.scatter(0, positions.flatten(), written.flatten()).view_as(view.root))
