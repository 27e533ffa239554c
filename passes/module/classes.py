"""The classes of a program together with their instances, for passes that change both."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterator

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.rewriter import Rewriter

from tensorscript.dialects import module, prim
from tensorscript.dialects.ir.builder import Builder, create, erase, set_properties
from tensorscript.dialects.ir.copying import changed_copy, changed_type
from tensorscript.dialects.terms import Input, Ref, Term

_UNBOUND = (module.MethodKind.STATICMETHOD, module.MethodKind.CLASSMETHOD)


def state_of(instance: module.InstanceOp) -> dict[str, Term]:
    return dict(instance.state.data)


def uncast(value: SSAValue) -> SSAValue:
    while isinstance(value.owner, prim.CastOp):
        value = value.owner.value
    return value


def next_version(symbol: str, taken: Container[str]) -> str:
    """A name for a copy of a class: `Linear.1`, then `Linear.2`."""
    stem = re.sub(r"\.\d+$", "", symbol)
    return next(name for n in itertools.count(1) if (name := f"{stem}.{n}") not in taken)


class Classes:
    """An index of one program. Its methods change a class and all its instances alike."""

    def __init__(self, program: ModuleOp) -> None:
        self.program, self.symbols = program, module.symbol_table(program)
        self.instances: dict[module.ClassOp, list[module.InstanceOp]] = defaultdict(list)
        for op in program.body.block.ops:
            if isinstance(op, module.InstanceOp):
                self.instances[self.named(op.cls.data.symbol)].append(op)

    def named(self, symbol: str) -> module.ClassOp:
        found = self.symbols[symbol]
        assert isinstance(found, module.ClassOp)
        return found

    def _instance(self, term: Term) -> module.InstanceOp:
        assert isinstance(term, Ref)
        found = self.symbols[term.symbol]
        assert isinstance(found, module.InstanceOp)
        return found

    def methods(self) -> list[module.MethodOp]:
        """Those of the classes that have instances."""
        return [method for cls in self.instances for method in cls.members(module.MethodOp)]

    def of(self, value: SSAValue) -> module.ClassOp | None:
        """The class of a method's receiver, or of what is reached from it through slots."""
        value = uncast(value)
        op, type_ = value.owner, None
        if isinstance(op, module.GetAttrOp):
            holder = self.of(op.object)
            slot = None if holder is None else holder.slot(op.member.data)
            type_ = slot.type if slot else None
        elif isinstance(op, Block) and isinstance(op.parent_op(), module.MethodOp) and value is op.args[0]:
            type_ = value.type
        return self.of_type(type_)

    def of_type(self, type_: Attribute | None) -> module.ClassOp | None:
        return self.named(type_.data) if isinstance(type_, module.ObjectType) else None

    def instances_at(self, value: SSAValue) -> list[module.InstanceOp]:
        """Those that a value whose class is known may be."""
        op, cls = uncast(value).owner, self.of(value)
        if cls is None:
            return []
        if not isinstance(op, module.GetAttrOp):
            return self.instances[cls]
        held = {state_of(holder)[op.member.data] for holder in self.instances_at(op.object)}
        return [instance for instance in self.instances[cls] if Ref(instance.symbol) in held]

    def paths(self, symbol: str, path: str = "") -> Iterator[tuple[str, module.InstanceOp]]:
        """An instance and its submodules at every depth, as `named_modules` names them. A shared one comes again."""
        instance = self._instance(Ref(symbol))
        yield path, instance
        kinds = {
            slot.member.data: slot.kind.data for slot in self.named(instance.cls.data.symbol).members(module.SlotOp)
        }
        for name, value in instance.state.data:
            if kinds[name] == module.SlotKind.SUBMODULE and isinstance(value, Ref):
                yield from self.paths(value.symbol, f"{path}.{name}" if path else name)

    def add_slot(
        self, cls: module.ClassOp, name: str, kind: module.SlotKind, type_of: Callable[[module.InstanceOp], Attribute]
    ) -> None:
        """Each instance gets an input, named after it and the slot. Whoever runs the pass supplies the values."""
        for instance in self.instances[cls]:
            value = Input(f"{instance.symbol}.{name}", type_of(instance))
            set_properties(instance, state=(*instance.state.data, (name, value)))
        slot = create(module.SlotOp, member=name, kind=kind, type=module.type_of_term(cls, value))
        cls.body.block.insert_op_after(slot, list(cls.members(module.SlotOp))[-1])

    def remove_slot(self, cls: module.ClassOp, name: str) -> None:
        if (slot := cls.slot(name)) is not None:
            erase(slot)
            for instance in self.instances[cls]:
                set_properties(
                    instance, state=tuple((each, value) for each, value in instance.state.data if each != name)
                )

    def replace_by_property(
        self, cls: module.ClassOp, name: str, compute: Callable[[Builder, SSAValue], SSAValue]
    ) -> None:
        """Code that reads the slot gets what `compute` makes of the object."""
        self.remove_slot(cls, name)
        builder = Builder(Block(arg_types=[module.ObjectType(cls.symbol)]))
        builder.block.args[0].name_hint = "self"
        builder.op(prim.ReturnOp, [compute(builder, builder.block.args[0])])
        signature = {
            "member": name,
            "kind": module.MethodKind.PROPERTY,
            "parameters": ("self",),
            "defaults": (),
            "returns": prim.ANY,
        }
        cls.body.block.add_op(create(module.MethodOp, (), (), [Region(builder.block)], **signature))

    def split(self, key: Callable[[module.InstanceOp], Hashable]) -> None:
        """Afterwards two instances share a class only if their keys are equal, and so are those of all they hold."""
        chosen: dict[module.InstanceOp, module.ClassOp] = {}
        versions: dict[module.ClassOp, dict[Hashable, module.ClassOp]] = defaultdict(dict)

        def class_for(instance: module.InstanceOp) -> module.ClassOp:
            if instance not in chosen:
                old, state = self.named(instance.cls.data.symbol), state_of(instance)
                typed = [s.member.data for s in old.members(module.SlotOp) if isinstance(s.type, module.ObjectType)]
                held = tuple((name, class_for(self._instance(state[name])).symbol) for name in typed)
                known, signature = versions[old], (key(instance), held)
                if signature not in known:
                    new = known[signature] = self._copy(old) if known else old
                    for slot in new.members(module.SlotOp):
                        if (symbol := dict(held).get(slot.member.data)) is not None:
                            set_properties(slot, type=module.ObjectType(symbol))
                chosen[instance] = known[signature]
            return chosen[instance]

        instances = [instance for group in self.instances.values() for instance in group]
        self.instances = defaultdict(list)
        for instance, cls in [(instance, class_for(instance)) for instance in instances]:
            set_properties(instance, cls=Ref(cls.symbol))
            self.instances[cls].append(instance)
        if ambiguous := {old.symbol for old, known in versions.items() if len(known) > 1}:
            self._retype(ambiguous)

    def _copy(self, cls: module.ClassOp) -> module.ClassOp:
        symbol = next_version(cls.symbol, self.symbols)
        copy = self.symbols[symbol] = changed_copy(cls, lambda term: term)
        set_properties(copy, sym=Ref(symbol))
        self.program.body.block.insert_op_after(copy, cls)
        return copy

    def _retype(self, ambiguous: set[str]) -> None:
        """A type that named a split class now names the copy that the value is known to be of, or becomes `any`."""

        def widen(term: Term) -> Term:
            return prim.ANY if isinstance(term, module.ObjectType) and term.data in ambiguous else term

        def retype(value: SSAValue, owner: Operation | None) -> None:
            new = changed_type(value.type, widen)
            if new != value.type and isinstance(owner, module.ClassOp):
                new = module.ObjectType(owner.symbol)
            elif new != value.type and isinstance(value.owner, module.GetAttrOp) and (known := self.of(value)):
                new = module.ObjectType(known.symbol)
            if new != value.type:
                Rewriter.replace_value_with_new_type(value, new)

        for op in self.program.walk():
            if isinstance(op, module.FunctionLikeOp):
                set_properties(op, returns=changed_type(op.returns, widen))
            has_receiver = isinstance(op, module.MethodOp) and op.kind.data not in _UNBOUND
            for region in op.regions:
                for position, argument in enumerate(region.block.args):
                    retype(argument, op.parent_op() if has_receiver and not position else None)
            for result in op.results:
                retype(result, None)
