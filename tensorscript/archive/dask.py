"""Dask sends an `nn.Module` attribute by attribute, which would take a compiled one apart from its code."""

from __future__ import annotations

import sys


def _leave_to_pickle(module: object) -> None:
    raise NotImplementedError


def have_dask_pickle(cls: type) -> None:
    """Only if Dask has been imported: doing that would take longer than loading a model."""
    if (protocol := sys.modules.get("distributed.protocol")) is not None:
        protocol.dask_serialize.register(cls, _leave_to_pickle)
