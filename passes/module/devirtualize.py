"""The `devirtualize` pass."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute
from xdsl.passes import ModulePass

from tensorscript.dialects import module, prim
from tensorscript.dialects.builder import Builder, replace
from tensorscript.dialects.terms import Builtin, Ref, TermAttr, subterms

_SETTERS = (Builtin("setattr"), Builtin("object.__setattr__"))


def _fixed_slot_types(program: ModuleOp) -> dict[tuple[str, str], Attribute]:
    """By class and slot, the type that the slot has in every instance, for as long as the program runs."""
    found: dict[tuple[str, str], set[Attribute]] = defaultdict(set)
    assigned, constructed = set(), set()
    for op in program.walk():
        if isinstance(op, module.InstanceOp):
            for name, value in op.state.data:
                found[op.cls.data.symbol, name].add(module.type_of_term(op, value))
        elif isinstance(op, module.SetAttrOp):
            assigned.add(op.member.data)
        elif isinstance(op, prim.BuiltinOp) and Builtin(op.builtin) in _SETTERS:
            return {}
        for name, value in op.properties.items():
            for part in subterms(value.data) if isinstance(value, TermAttr) and name not in ("sym", "cls") else ():
                if isinstance(part, Builtin) and part in _SETTERS:
                    return {}
                if isinstance(part, Ref):
                    constructed.add(part.symbol)
    return {
        (cls, slot): types.pop()
        for (cls, slot), types in found.items()
        if len(types) == 1 and slot not in assigned and cls not in constructed
    }


@dataclass(frozen=True)
class Devirtualize(ModulePass):
    """Calls a method directly where an interface slot holds one class in all instances, and nothing assigns it.

    Passes that rewrite a callee together with its caller can then see through the interface.
    """

    name = "devirtualize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        fixed = _fixed_slot_types(op)
        for call in [inner for inner in op.walk() if isinstance(inner, module.CallInterfaceOp)]:
            source, known = call.receiver.owner, None
            if isinstance(source, module.ConformOp):
                known = source.object.type
            elif isinstance(source, module.GetAttrOp) and isinstance(source.object.type, module.ObjectType):
                known = fixed.get((source.object.type.data, source.member.data))
            if isinstance(known, module.ObjectType):
                builder = Builder.at(call)
                operands = [builder.value(prim.CastOp, [call.receiver], known), *call.arguments]
                replace(call, [builder.value(module.CallMethodOp, operands, call.result.type, call.properties)])
