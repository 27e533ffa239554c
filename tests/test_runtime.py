"""The runtime is compiled only as programs need it, so a fault in a rare part could go unseen."""

import importlib
import inspect
import pkgutil
import typing

import llvmlite.binding as binding
import pytest

from tensorscript.backend import runtime
from tensorscript.backend.cpu import library_cpu
from tensorscript.backend.llvm_text import to_llvm
from tensorscript.backend.native import layout
from tensorscript.backend.native.compiler import compile_runtime
from tensorscript.backend.native.unit import PACKAGE
from tensorscript.backend.runtime.structs import Call, Tensor
from tensorscript.backend.systems import SYSTEMS
from tensorscript.dialects import abi
from tensorscript.dialects.routines import Routine


def test_generated_code_and_the_runtime_agree_on_offsets():
    call, tensor = layout.fields_of(Call)[0], layout.fields_of(Tensor)[0]
    assert (call["slots"][0], call["fuel"][0]) == (abi.CALL_SLOTS, abi.CALL_FUEL)
    assert (tensor["data"][0], tensor["layout"][0]) == (abi.TENSOR_DATA, abi.TENSOR_SIZES)


@pytest.mark.parametrize(("system", "cpu"), [("Linux", "aarch64"), ("Windows", "haswell")])
def test_every_function_of_the_runtime_is_valid(system, cpu):
    symbols = [
        f"{abi.RUNTIME_PREFIX}{found.name.removeprefix(PACKAGE)}.{name}"
        for found in pkgutil.walk_packages(runtime.__path__, PACKAGE)
        for name, function in inspect.getmembers(importlib.import_module(found.name), inspect.isfunction)
        if function.__module__ == found.name and not hasattr(function, "is_extern")
    ]
    text, defined, _ = to_llvm(compile_runtime(symbols, (), library_cpu(cpu, SYSTEMS[system])))
    binding.parse_assembly(text).verify()
    assert set(defined) >= set(symbols)


def _passed(hint):
    kinds = {int: "int", float: "float", bool: "bool", type(None): "void"}
    is_named = getattr(hint, "__name__", "") in ("Value", "String", "Sequence", "Table", "Tensor")
    return kinds.get(hint) or (hint.__name__.lower() if is_named else "pointer")


@pytest.mark.parametrize("routine", Routine)
def test_a_routine_is_defined_as_it_is_declared(routine):
    home, name = routine.split(".")
    hints = typing.get_type_hints(getattr(importlib.import_module(f"tensorscript.backend.runtime.{home}"), name))
    *parameters, result = hints.values()
    if routine.takes_call:
        assert parameters.pop(0).__name__ == "Call"
    assert (tuple(map(_passed, parameters)), _passed(result)) == (routine.parameters, routine.result or "bool")
