"""Checking, when a slot is assigned from Python, that the value fits the interface that it is declared with."""

from __future__ import annotations

from tensorscript.dialects import module
from tensorscript.dialects.errors import CompileError
from tensorscript.frontend.class_types import ClassSource, ClassType, is_instance
from tensorscript.frontend.python.classes import class_type_of
from tensorscript.frontend.python.program import PythonProgram
from tensorscript.frontend.signature import History


def check_assignment(source: ClassSource, name: str, value: object) -> None:
    declared = source.declared(name)
    if not isinstance(declared, ClassType) or value is None:
        return
    reason: str | None = "it is no object that can be compiled"
    if is_instance(value):
        program = PythonProgram()
        program.take_snapshot(History().describer(lambda _: False, lambda _: False))
        interface, candidate = (program.class_builder(each).op for each in (declared, class_type_of(value)))
        program.extend_snapshot()
        assert isinstance(interface, module.InterfaceOp) and isinstance(candidate, module.ClassOp)
        reason = interface.mismatch(candidate)
    if reason is not None:
        raise CompileError(
            f"{type(value).__name__} cannot be assigned to {source.name}.{name}, "
            f"whose type is the interface {declared.source.name}: {reason}"
        )
