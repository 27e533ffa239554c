"""A digest of IR, in a fifth of the time that printing it takes."""

from __future__ import annotations

import hashlib

from xdsl.dialects.builtin import FileLineColLoc, ModuleOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from tensorscript.dialects.errors import Place
from tensorscript.dialects.ir.attributes import Typed
from tensorscript.dialects.ir.internals import operands_of, ops_in
from tensorscript.dialects.terms import TermAttr


def _file_name(file: str) -> str:
    """Where a library is installed makes no difference to a program."""
    if not Place(file, 0).is_library:
        return file
    _, marker, rest = file.rpartition("/frontend/standins/" if "/frontend/standins/" in file else "/torch/")
    return marker + rest


class _Words:
    def __init__(self) -> None:
        self.words: list[object] = []
        self._numbers: dict[SSAValue | Block, int] = {}
        self._texts: dict[int, str] = {}
        """By the id of an attribute that the program keeps alive."""

    def _text(self, attribute: Attribute) -> str:
        if (text := self._texts.get(id(attribute))) is None:
            if type(attribute) is FileLineColLoc:
                text = f"{self._file(attribute)}:{attribute.line.data}:{attribute.column.data}"
            elif type(attribute) is TermAttr or Typed in type(attribute).__mro__:
                text = f"{attribute.name} {attribute.text}"  # type: ignore[attr-defined]
            else:
                text = str(attribute)
            self._texts[id(attribute)] = text
        return text

    def _file(self, location: FileLineColLoc) -> str:
        if id(location.filename) not in self._texts:
            self._texts[id(location.filename)] = repr(_file_name(location.filename.data))
        return self._texts[id(location.filename)]

    def add(self, op: Operation) -> None:
        words, numbers, text = self.words, self._numbers, self._text
        words += (op.name, text(op.location), [numbers.setdefault(value, len(numbers)) for value in operands_of(op)])
        for name, attribute in (*op.properties.items(), *op.attributes.items()):
            words += (name, text(attribute))
        for value in op.results:
            words += (numbers.setdefault(value, len(numbers)), text(value.type))
        for region in op.regions:
            for block in region.blocks:
                words.append([(numbers.setdefault(value, len(numbers)), text(value.type)) for value in block.args])
                for inner in ops_in(block):
                    self.add(inner)
            words.append(None)


def digest_of(program: ModuleOp) -> str:
    """Of a program at the `module` stage, which has no jumps. Its locations count, since errors name them."""
    found = _Words()
    found.add(program)
    return hashlib.sha256(ascii(found.words).encode()).hexdigest()
