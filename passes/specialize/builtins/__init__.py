"""Python's builtin functions, operators and methods, on abstract values.

Each works now on what is known now, and emits code for the rest. Importing this package fills `core.registry`.
"""

from tensorscript.passes.specialize.builtins import (  # noqa: F401
    arithmetic,
    attributes,
    backward,
    callbacks,
    comparison,
    construction,
    dicts,
    formatting,
    general,
    grad_modes,
    gradients,
    identity,
    iteration,
    iterators,
    math_functions,
    numbers,
    ordering,
    reports,
    sequences,
    set_order,
    sets,
    string_methods,
    strings,
    structures,
    sums,
    tensor_classes,
    torchscript,
    traces,
    type_tests,
    unpacking,
)
from tensorscript.passes.specialize.core.registry import BUILTINS

__all__ = ["BUILTINS"]
