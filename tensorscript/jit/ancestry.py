"""Tells from the name of a result what it may have been computed from. `passes.autodiff.lineage` is the other side."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tensorscript.dialects.abi import NAME_COUNTERS, NAME_SITES
from tensorscript.dialects.interface import Interface


class Ancestry(NamedTuple):
    site: int
    sites: frozenset[int]
    """Those of the tensors that it may depend on."""
    unreached: tuple[int, ...]
    """The positions of the inputs that require grad, and that it does not depend on."""

    @property
    def depth(self) -> int:
        """It is greater than that of any ancestor, unless a loop leads back to that."""
        return len(self.sites | {self.site})


_UNKNOWN = Ancestry(0, frozenset(), ())


class Ancestries:
    """Those of one program."""

    def __init__(self, interface: Interface, inputs: Sequence[str]) -> None:
        self._lineages, sources = interface.lineages, set(interface.requires_grad)
        self._positions = {name: position for position, name in enumerate(inputs) if name in sources}
        self._known = {0: _UNKNOWN}

    def of(self, name: int) -> Ancestry:
        site = name // NAME_COUNTERS % NAME_SITES if name > 0 and self._lineages else 0
        if site not in self._known:
            self._known[site] = self._search(site)
        return self._known[site]

    def _search(self, site: int) -> Ancestry:
        sites, pending = set[int](), list(self._lineages[site].sites)
        while pending:
            if (other := pending.pop()) not in sites:
                sites.add(other)
                pending += self._lineages[other].sites
        reached = {name for other in (site, *sites) for name in self._lineages[other].inputs}
        unreached = tuple(position for name, position in self._positions.items() if name not in reached)
        return Ancestry(site, frozenset(sites), unreached)
