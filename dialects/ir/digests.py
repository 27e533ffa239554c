"""A digest of IR, in a fifth of the time that printing it takes."""

from __future__ import annotations

import hashlib
from collections.abc import MutableMapping
from typing import TypeAlias

from xdsl.dialects.builtin import FileLineColLoc, ModuleOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from tensorscript.dialects import module
from tensorscript.dialects.errors import Place
from tensorscript.dialects.ir.attributes import Typed
from tensorscript.dialects.ir.internals import operands_of, ops_in
from tensorscript.dialects.terms import TermAttr

KnownDigests: TypeAlias = MutableMapping[Region, str]
"""By the body of a function, which must not change afterwards."""


def _file_name(file: str) -> str:
    """Where a library is installed makes no difference to a program."""
    if not Place(file, 0).is_library:
        return file
    _, marker, rest = file.rpartition("/frontend/standins/" if "/frontend/standins/" in file else "/torch/")
    return marker + rest


class _Words:
    def __init__(self, known: KnownDigests) -> None:
        self._known = known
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
            if isinstance(op, module.FunctionLikeOp):
                words.append(self._digest_of_body(region))
            else:
                self._add_region(region)

    def _add_region(self, region: Region) -> None:
        numbers, text = self._numbers, self._text
        for block in region.blocks:
            self.words.append([(numbers.setdefault(value, len(numbers)), text(value.type)) for value in block.args])
            for inner in ops_in(block):
                self.add(inner)
        self.words.append(None)

    def _digest_of_body(self, body: Region) -> str:
        if body not in self._known:
            inner = _Words(self._known)
            inner._texts = self._texts
            inner._add_region(body)
            self._known[body] = inner.digest()
        return self._known[body]

    def digest(self) -> str:
        return hashlib.sha256(ascii(self.words).encode()).hexdigest()


def digest_of(program: ModuleOp, known: KnownDigests) -> str:
    """Of a program at the `module` stage, which has no jumps. Its locations count, since errors name them."""
    found = _Words(known)
    found.add(program)
    return found.digest()
