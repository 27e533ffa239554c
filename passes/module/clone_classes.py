"""The `clone-classes` pass."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tensorscript.dialects import module
from tensorscript.dialects.ir.builder import erase
from tensorscript.dialects.ir.copying import changed_copy
from tensorscript.dialects.terms import Ref, Term
from tensorscript.passes.module.classes import next_version


@dataclass(frozen=True)
class CloneClasses(ModulePass):
    """Replaces each class of a module instance by a new one, which the instances that shared it share again.

        module.class @Leaf, ...
        module.instance @a, @Leaf, []
        module.instance @b, @Leaf, []

    becomes

        module.class @Leaf.1, ...
        module.instance @a, @Leaf.1, []
        module.instance @b, @Leaf.1, []

    Every use goes through one table, be it in a slot, a signature, a body or an instance, so none can be left
    naming an old type. Interfaces stay, since other programs' modules conform to them too.
    """

    name = "clone-classes"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        symbols = module.symbol_table(op)
        ops = list(op.body.block.ops)
        used = {instance.cls.data.symbol for instance in ops if isinstance(instance, module.InstanceOp)}
        taken, renamed = set(symbols), {}
        for cls in ops:
            if isinstance(cls, module.ClassOp) and cls.is_module and cls.symbol in used:
                renamed[cls.symbol] = next_version(cls.symbol, taken)
                taken.add(renamed[cls.symbol])

        def change(term: Term) -> Term:
            if isinstance(term, module.ObjectType):
                return module.ObjectType(renamed.get(term.data, term.data))
            return Ref(renamed.get(term.symbol, term.symbol)) if isinstance(term, Ref) else term

        for old in ops:
            op.body.block.insert_op_before(changed_copy(old, change), old)
            erase(old)
