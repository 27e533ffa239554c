"""Tables for a shared library, as text for the system's assembler. It gets numbers and its own labels, and no names."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from tensorscript.backend.native import layout
from tensorscript.dialects.abi import ALIGNMENT, WORD_BYTES

Word = int | str
"""A number, or the label of an address."""


class Assembly:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._blocks: list[bytes] = []
        self._size = 0
        self._known: dict[bytes, str] = {}

    def words(self, words: Iterable[Word]) -> str:
        """An array that can be written to."""
        content = "".join(f"\n.quad {word if isinstance(word, str) else int(word)}" for word in words)
        self._lines.append(f".L{len(self._lines)}:{content}")
        return f".L{len(self._lines) - 1}"

    def struct(self, kind: type, **values: Word) -> str:
        """An instance of a `Struct` whose fields are ints and pointers. Those that are not given are zero."""
        words: list[Word] = [0] * (layout.fields_of(kind).size // WORD_BYTES)
        for name, value in values.items():
            words[layout.offset_of(kind, name) // WORD_BYTES] = value
        return self.words(words)

    def constant(self, content: bytes, alignment: int = ALIGNMENT) -> str:
        """Read-only memory, of any size."""
        if content not in self._known:
            padding = bytes(-self._size % alignment)
            self._known[content] = f".Lconstants + {self._size + len(padding)}"
            self._blocks += [padding, content]
            self._size += len(padding) + len(content)
        return self._known[content]

    def text(self, text: str) -> str:
        return self.constant(text.encode("utf-8", "replace").replace(b"\0", b"?") + b"\0", alignment=WORD_BYTES)

    def name(self, label: str, symbol: str) -> None:
        self._lines.append(f".globl {symbol}\n.set {symbol}, {label}")

    def write(self, folder: Path, section: str) -> str:
        """Gives the name of the file to assemble in that folder."""
        with (folder / "constants.bin").open("wb") as file:
            file.writelines(self._blocks)
        constants = [section, f".balign {ALIGNMENT}", ".Lconstants:", '.incbin "constants.bin"']
        (folder / "tables.s").write_text("\n".join([".data", ".balign 8", *self._lines, *constants, ""]))
        return "tables.s"
