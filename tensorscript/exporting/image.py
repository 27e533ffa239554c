"""The machine code of a library's variants, and the tables of `backend.runtime.exported.image` that describe it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from xdsl.dialects import llvm
from xdsl.dialects.builtin import StringAttr

from tensorscript.archive.source_paths import remove_folders, source_files
from tensorscript.backend.assembly import Assembly, Word
from tensorscript.backend.codegen import ObjectFile, compile_object
from tensorscript.backend.cpu import CPUID, Cpu
from tensorscript.backend.runtime.exported.image import Feature, Image, Meaning, Variant
from tensorscript.dialects import aten, rt
from tensorscript.dialects.dtypes import DType
from tensorscript.dialects.errors import Place
from tensorscript.dialects.interface import (
    Effect,
)
from tensorscript.dialects.ir.builder import erase, set_properties
from tensorscript.dialects.terms import UNDEFINED, Builtin, Input, Ref, Term, Token, subterms
from tensorscript.exporting.checkpoint import Cell, Checkpoint
from tensorscript.exporting.recipes import Recipes
from tensorscript.exporting.rows import GuardRows, shown
from tensorscript.exporting.search import LoweredVariant
from tensorscript.jit.lowering import lower_from
from tensorscript.passes.analysis.functions import kernel_functions

LIBRARY_MARK = "the library was compiled for "
"""The start of a message that the library of every release holds."""


def signatures(drafts: Iterable[LoweredVariant]) -> list[str]:
    parts = [(d.name, ", ".join(f"{name}: {shown(term)}" for name, term in d.arguments.items())) for d in drafts]
    return list(dict.fromkeys(f"{name}({arguments})" for name, arguments in parts))


def _flavors(part: Term) -> set[aten.Flavor]:
    if isinstance(part, aten.TensorType):
        return {part.data.flavor}
    return {flavor for inner in getattr(part, "arguments", ()) for flavor in _flavors(inner)}


def _flavor_of_arguments(draft: LoweredVariant) -> int:
    found = {flavor for part in subterms(tuple(draft.arguments.values())) for flavor in _flavors(part)}
    if len(found) > 1:
        raise TypeError("C has one kind of tensor: an example cannot mix tensors, NumPy's arrays and NumPy's scalars")
    return aten.FLAVORS.index(found.pop() if found else "torch")


def _name_of(meaning: Term) -> str:
    if isinstance(meaning, Ref):
        return meaning.symbol
    return meaning.name if isinstance(meaning, Builtin | Token | DType) else shown(meaning)


class ImageWriter:
    def __init__(self, start: Checkpoint, cells: Sequence[Cell], cpu: Cpu) -> None:
        self.start, self.cells, self.cpu = start, cells, cpu
        self.data = Assembly()
        self.objects: list[ObjectFile] = []
        self._recipes = Recipes(self.data, start)
        self._constants: dict[str, Term] = {}

    def write(self, drafts: Sequence[LoweredVariant]) -> None:
        data, cpu = self.data, self.cpu
        variants = [self._variant(draft, f"variant{number}") for number, draft in enumerate(drafts)]
        features = [
            data.struct(Feature, name=data.text(f"this machine lacks {name}"), **CPUID[name]._asdict())
            for name in cpu.required
            if name in CPUID
        ]
        image = data.struct(
            Image,
            cpu=data.text(LIBRARY_MARK + cpu.name),
            feature_count=len(features),
            features=data.words(features),
            constants=self._recipes.of_list(self._constants.values()),
            cells=self._recipes.of_list(map(self.start.term_of, self.cells)),
            changes_state=bool(self.cells),
            writes_tensors=any(draft.interface.written for draft in drafts),
            signatures=data.text(f"no such method takes so many arguments; there are {'; '.join(signatures(drafts))}"),
            variant_count=len(variants),
            variants=data.words(variants),
        )
        data.name(image, "ts_image")

    def _compile(self, draft: LoweredVariant, prefix: str) -> dict[str, Word]:
        """Takes the draft's program to the `llvm` stage. Gives the symbols of its entry points."""
        for op in draft.assumptions:
            where = Place.of(op.location) or draft.name
            set_properties(op, site=f"{where} met a value that it was not compiled for: add an example of it")
        present = {name for file in self.objects for name in file.defines}
        for kernel in kernel_functions(draft.program):
            if kernel.sym_name.data in present:
                erase(kernel)
        remove_folders(draft.program, source_files(draft.snapshot.program.module))
        lower_from(draft.program, "tensor", "llvm")
        symbols: dict[str, Word] = {}
        for function in draft.program.body.block.ops:
            if isinstance(function, llvm.FuncOp) and (name := function.sym_name.data) in (rt.MAIN, rt.INITIALIZER):
                symbols[name] = f"{prefix}.{name}"
                function.sym_name = StringAttr(f"{prefix}.{name}")
        self.objects.append(compile_object(draft.program.body.block.ops, self.cpu))
        return symbols

    def _constant(self, draft: LoweredVariant, slot: str) -> int:
        is_made = slot.startswith(rt.CONSTANT_SLOT)
        term = UNDEFINED if is_made else self.start.inputs[id(draft.snapshot.objects[slot])]
        key = slot if is_made else term.name
        self._constants.setdefault(key, term)
        return list(self._constants).index(key)

    def _outputs(self, draft: LoweredVariant, slots: dict[str, int], rows: GuardRows) -> list[int]:
        words = []
        for slot, holder, attribute in draft.interface.outputs:
            if slot in slots and attribute is not None:
                words += [slots[slot], self.cells.index((holder, attribute)), -1]
            elif slot in slots:
                words += [slots[slot], -1, rows.row_of[holder]]
        return words

    def _meaning(self, number: int, meaning: Term, fields: Sequence[str] = ()) -> str:
        data, name = self.data, _name_of(meaning)
        return data.struct(
            Meaning, number=number, name=data.text(name), fields=data.words(list(map(data.text, fields)))
        )

    def _variant(self, draft: LoweredVariant, prefix: str) -> str:
        data, symbols = self.data, self._compile(draft, prefix)
        changing, constants, written = draft.interface.slots, draft.interface.constants, set(draft.interface.written)
        slots = {name: position for position, name in enumerate((*changing, *constants))}
        rows = GuardRows(draft, slots, self.cells, self._recipes)
        outputs = self._outputs(draft, slots, rows)
        given = {part.name for part in subterms(tuple(draft.arguments.values())) if isinstance(part, Input)}
        return data.struct(
            Variant,
            method=data.text(draft.name),
            argument_count=len(draft.arguments),
            flavor=_flavor_of_arguments(draft),
            row_count=len(rows.rows),
            rows=data.words(rows.rows),
            name_count=len(rows.size_names),
            changing_count=len(changing),
            slot_count=len(slots),
            slots=data.words([0, 0] * len(slots)),
            constants=data.words([self._constant(draft, slot) for slot in constants]),
            is_fallback=draft.is_fallback,
            initializer=symbols.get(rt.INITIALIZER, 0),
            function=symbols[rt.MAIN],
            may_deoptimize=Effect.DEOPTIMIZES in draft.interface.effects,
            is_written=data.words(slot in written for slot in changing),
            writes_arguments=bool(given & written),
            output_count=len(outputs) // 3,
            outputs=data.words(outputs),
            meaning_count=len(draft.interface.numbered),
            meanings=data.words([self._meaning(*entry) for entry in draft.interface.numbered]),
        )
