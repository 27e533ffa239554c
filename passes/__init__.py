"""Every pass, as an xDSL `ModulePass`, and the pipelines that take a program from one stage to the next.

    from tensorscript import dialects, passes

    passes.LowerToTensor().apply(dialects.make_context(), program)

Passes are imported when first asked for, so a process that runs cached code does not pay for them.
"""

from __future__ import annotations

import importlib
import inspect
import pkgutil
from functools import cache

from xdsl.passes import ModulePass


@cache
def all_passes() -> dict[str, type[ModulePass]]:
    """By the name that `tsopt` knows them by."""
    found = {}
    for module in pkgutil.walk_packages(__path__, f"{__name__}."):
        for member in vars(importlib.import_module(module.name)).values():
            if inspect.isclass(member) and issubclass(member, ModulePass) and "name" in vars(member):
                found[member.name] = member
    return dict(sorted(found.items()))


def __getattr__(name: str) -> type[ModulePass]:
    # Python also asks here for a submodule that it is about to import, which must not load all the others.
    if name[0].isupper():
        for found in all_passes().values():
            if found.__name__ == name:
                return found
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")


def __dir__() -> list[str]:
    return ["all_passes", *(found.__name__ for found in all_passes().values())]
