"""Dask sends an `nn.Module` attribute by attribute, which would take a compiled one apart from its code."""

from __future__ import annotations

import sys


def _leave_to_pickle(module: object) -> None:
    raise NotImplementedError


class _Registration:
    """An import hook that finds nothing. It registers its classes with Dask while that is being imported."""

    def __init__(self) -> None:
        self.waiting: set[type] = set()

    def attempt(self) -> None:
        serializers = getattr(sys.modules.get("distributed.protocol"), "dask_serialize", None)
        while serializers is not None and self.waiting:
            serializers.register(self.waiting.pop(), _leave_to_pickle)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name.startswith("distributed."):
            self.attempt()


_registration = _Registration()


def have_dask_pickle(cls: type) -> None:
    """Now, or when Dask is imported: to import it here would take longer than loading a model."""
    _registration.waiting.add(cls)
    _registration.attempt()
    if _registration.waiting and _registration not in sys.meta_path:
        sys.meta_path.insert(0, _registration)
