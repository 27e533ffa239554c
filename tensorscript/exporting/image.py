"""The machine code of a library's variants, and the tables of `backend.runtime.exported.image` that describe it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from xdsl.dialects.builtin import ModuleOp, StringAttr, SymbolRefAttr

from tensorscript.archive.source_paths import remove_folders, source_files
from tensorscript.backend.assembly import Assembly, Word
from tensorscript.backend.codegen import compile_object
from tensorscript.backend.cpu import FEATURE_BITS, Cpu
from tensorscript.backend.objects import ObjectFile
from tensorscript.backend.runtime.exported.image import NOWHERE, Feature, Image, Meaning, Output, Variant
from tensorscript.dialects import aten, rt
from tensorscript.dialects.dtypes import DType
from tensorscript.dialects.errors import Place
from tensorscript.dialects.interface import Effect, Member, Numbered
from tensorscript.dialects.ir.builder import erase, set_properties
from tensorscript.dialects.terms import UNDEFINED, Builtin, Input, Ref, Term, Token, subterms
from tensorscript.exporting.checkpoint import Checkpoint
from tensorscript.exporting.recipes import Recipes
from tensorscript.exporting.rows import GuardRows
from tensorscript.exporting.search import LoweredVariant
from tensorscript.jit.lowering import Lowering
from tensorscript.jit.showing import shown
from tensorscript.passes.analysis.functions import kernel_functions

LIBRARY_MARK = "the library was compiled for "
"""The start of a message that the library of every release holds."""


def _signature(variant: LoweredVariant) -> str:
    arguments = ", ".join(f"{name}: {shown(term)}" for name, term in variant.arguments.items())
    return f"{variant.name}({arguments})"


def signatures(variants: Iterable[LoweredVariant]) -> list[str]:
    return list(dict.fromkeys(map(_signature, variants)))


def _flavors(part: Term) -> set[aten.Flavor]:
    if isinstance(part, aten.TensorType):
        return {part.data.flavor}
    return {flavor for inner in getattr(part, "arguments", ()) for flavor in _flavors(inner)}


def _flavor_of_arguments(variant: LoweredVariant) -> int:
    found = {flavor for part in subterms(tuple(variant.arguments.values())) for flavor in _flavors(part)}
    if len(found) > 1:
        raise TypeError("C has one kind of tensor: an example cannot mix tensors, NumPy's arrays and NumPy's scalars")
    return aten.FLAVORS.index(found.pop() if found else "torch")


def _name_of(meaning: Term) -> str:
    if isinstance(meaning, Ref):
        return meaning.symbol
    return meaning.name if isinstance(meaning, Builtin | Token | DType) else shown(meaning)


def _rename(program: ModuleOp, names: Mapping[str, str]) -> None:
    for op in program.walk():
        for key, value in op.properties.items():
            if isinstance(value, SymbolRefAttr) and value.root_reference.data in names:
                op.properties[key] = SymbolRefAttr(names[value.root_reference.data])
            elif key == "sym_name" and isinstance(value, StringAttr) and value.data in names:
                op.properties[key] = StringAttr(names[value.data])


class ImageWriter:
    def __init__(self, start: Checkpoint, cells: Sequence[Member]) -> None:
        self.start, self.cells = start, cells
        self.data = Assembly()
        self.objects: list[ObjectFile] = []
        self._recipes = Recipes(self.data, start)
        self._constants: dict[str, Term] = {}

    def write(self, variants: Sequence[LoweredVariant], cpus: Sequence[Cpu]) -> None:
        """The best CPU comes first."""
        image: Word = 0
        for number, cpu in reversed(list(enumerate(cpus))):
            image = self._image([variant.lowered_for(cpu) for variant in variants], cpu, f"cpu{number}.", image)
        self.data.name(str(image), "ts_image")

    def _image(self, variants: Sequence[LoweredVariant], cpu: Cpu, prefix: str, alternative: Word) -> str:
        data, self._constants = self.data, {}
        tables = [
            self._variant(variant, self._compile(variant, cpu, prefix, f"variant{number}."))
            for number, variant in enumerate(variants)
        ]
        features = [
            data.struct(Feature, name=data.text(f"this machine lacks {name}"), **FEATURE_BITS[name]._asdict())
            for name in cpu.required
        ]
        return data.struct(
            Image,
            alternative=alternative,
            cpu_name=data.text(cpu.name),
            cpu=data.text(LIBRARY_MARK + cpu.name),
            feature_count=len(features),
            features=data.words(features),
            constants=self._recipes.of_list(self._constants.values()),
            cells=self._recipes.of_list(map(self.start.term_of, self.cells)),
            changes_state=bool(self.cells),
            writes_tensors=any(variant.interface.written for variant in variants),
            signatures=data.text(
                f"no such method takes so many arguments; there are {'; '.join(signatures(variants))}"
            ),
            variant_count=len(tables),
            variants=data.words(tables),
        )

    def _compile(self, variant: LoweredVariant, cpu: Cpu, prefix: str, own: str) -> dict[str, Word]:
        """Takes the variant's program to the `llvm` stage. Gives the symbols of its entry points.

        All its symbols get the `prefix` of the CPU, and its entry points its `own` too. Variants share their kernels.
        """
        for op in variant.assumptions:
            where = Place.of(op.location) or variant.name
            set_properties(op, site=f"{where} met a value that it was not compiled for: add an example of it")
        present = {name for file in self.objects for name in file.defines}
        names = {kernel.sym_name.data: prefix + kernel.sym_name.data for kernel in kernel_functions(variant.program)}
        for kernel in kernel_functions(variant.program):
            if prefix + kernel.sym_name.data in present:
                erase(kernel)
        remove_folders(variant.program, source_files(variant.snapshot.program.module))
        Lowering().advance(variant.program, "tensor", "llvm")
        names |= {name: prefix + own + name for name in (rt.MAIN, rt.INITIALIZER)}
        _rename(variant.program, names)
        self.objects.append(file := compile_object(variant.program.body.block.ops, cpu))
        return {name: names[name] for name in (rt.MAIN, rt.INITIALIZER) if names[name] in file.defines}

    def _constant(self, variant: LoweredVariant, slot: str) -> int:
        """Its position among the library's constants, which all variants share."""
        if slot.startswith(rt.CONSTANT_SLOT):
            key = slot
            self._constants[key] = UNDEFINED
        else:
            weight = self.start.inputs[id(variant.snapshot.objects[slot])]
            key = weight.name
            self._constants[key] = weight
        return list(self._constants).index(key)

    def _outputs(self, variant: LoweredVariant, slots: dict[str, int], rows: GuardRows) -> list[str]:
        outputs = []
        for slot, holder, attribute in variant.interface.outputs:
            if slot not in slots:
                continue
            if attribute is None:
                cell, row = NOWHERE, rows.row_of[holder]
            else:
                cell, row = self.cells.index(Member(holder, attribute)), NOWHERE
            outputs.append(self.data.struct(Output, slot=slots[slot], cell=cell, row=row))
        return outputs

    def _meaning(self, entry: Numbered) -> str:
        data = self.data
        fields = data.words(list(map(data.text, entry.fields)))
        return data.struct(Meaning, number=entry.number, name=data.text(_name_of(entry.meaning)), fields=fields)

    def _variant(self, variant: LoweredVariant, symbols: Mapping[str, Word]) -> str:
        data = self.data
        changing, constants, written = (
            variant.interface.slots,
            variant.interface.constants,
            set(variant.interface.written),
        )
        slots = variant.interface.slot_positions
        rows = GuardRows(variant, slots, self.cells, self._recipes)
        outputs = self._outputs(variant, slots, rows)
        given = {part.name for part in subterms(tuple(variant.arguments.values())) if isinstance(part, Input)}
        return data.struct(
            Variant,
            method=data.text(variant.name),
            argument_count=len(variant.arguments),
            flavor=_flavor_of_arguments(variant),
            row_count=len(rows.rows),
            rows=data.words(rows.rows),
            name_count=len(rows.size_names),
            changing_count=len(changing),
            slot_count=len(slots),
            slots=data.words([0, 0] * len(slots)),
            constants=data.words([self._constant(variant, slot) for slot in constants]),
            is_fallback=variant.is_fallback,
            initializer=symbols.get(rt.INITIALIZER, 0),
            function=symbols[rt.MAIN],
            may_deoptimize=Effect.DEOPTIMIZES in variant.interface.effects,
            is_backed_up=data.words(slot in variant.interface.backed_up for slot in changing),
            writes_arguments=bool(given & written),
            output_count=len(outputs),
            outputs=data.words(outputs),
            meaning_count=len(variant.interface.numbered),
            meanings=data.words(list(map(self._meaning, variant.interface.numbered))),
        )
