"""The programs that `tensorscript warm` has compiled for a saved file.

The cache finds a program by its text, which depends on the sizes that were left open and on the values that earlier
calls met. A new process knows neither. So `warm` also stores them, as recipes under the identity of the file. A
loaded module describes its call by each recipe in turn, and takes the first that gives what it gave in `warm`.
"""

from __future__ import annotations

import functools
import hashlib
import inspect
import pickle
import sys
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tensorscript.backend import cache
from tensorscript.backend.cpu import selected_cpu
from tensorscript.dialects.terms import Term, spell
from tensorscript.frontend import library
from tensorscript.frontend.fields import own_fields
from tensorscript.frontend.signature import History
from tensorscript.frontend.snapshot import Snapshot
from tensorscript.jit.frozen import frozen_of
from tensorscript.jit.variants import Observed

FILE_IDENTITY = "_tensorscript_file"
"""Where a loaded module, and its copies, keep the identity of their file."""


class Recipe(NamedTuple):
    history: History
    observed: Observed
    fingerprint: str

    def covers(self, observed: Observed) -> bool:
        """Whether its program allows for these values."""
        return all({*map(repr, met)} <= {*map(repr, self.observed.get(site, ()))} for site, met in observed.items())


def fingerprint_of(arguments: Mapping[str, Term], snapshot: Snapshot) -> str:
    states = tuple((name, tuple(state.items())) for name, state in snapshot.states.items())
    return hashlib.sha256(spell((tuple(arguments.values()), states)).encode()).hexdigest()


@functools.cache
def _recipe_format() -> str:
    """A recipe is pickled, and these files of its classes are not among those that machine code depends on."""
    sources = (inspect.getsource(sys.modules[cls.__module__]) for cls in (Recipe, History))
    return hashlib.sha256("".join(sources).encode()).hexdigest()


def index_key(root: object, method: str | None, keywords: tuple[str, ...]) -> str | None:
    """Of the recipes for an entry point, under torch's present settings. None unless the root was loaded."""
    if (identity := own_fields(root).get(FILE_IDENTITY)) is None:
        return None
    is_frozen, has_torch = frozen_of(root) is not None, isinstance(root, library.torch_type("nn.Module"))
    modes = spell(library.modes())
    return cache.key_for(
        "warmed", _recipe_format(), identity, method, keywords, is_frozen, has_torch, modes, selected_cpu()
    )


def read_recipes(key: str) -> list[Recipe]:
    """Those with fewer open sizes come first, since their code is faster."""
    stored = cache.read(key)
    recipes: list[Recipe] = [] if stored is None else pickle.loads(stored)
    return sorted(recipes, key=lambda recipe: sum(map(len, recipe.history.dynamic_sizes.values())))


def add_recipes(key: str, recipes: Iterable[Recipe]) -> bool:
    """Tell whether the cache has taken them. A later recipe for the same call replaces an earlier one."""
    by_call = {recipe.fingerprint: recipe for recipe in (*read_recipes(key), *recipes)}
    content = pickle.dumps(list(by_call.values()))
    cache.write(key, content)
    return cache.read(key) == content
