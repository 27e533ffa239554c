"""Takes the folders of this machine out of a program that leaves it. Errors still name each file and line."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import PurePath

from xdsl.dialects.builtin import NameLoc
from xdsl.ir import Operation

from tensorscript.dialects import module
from tensorscript.dialects.errors import Place
from tensorscript.dialects.ir.attributes import mapped_attribute
from tensorscript.dialects.terms import Term

_STAND_INS = "/frontend/standins/"


def source_files(program: Operation) -> set[str]:
    return {place.file for op in program.walk() if (place := Place.of(op.location))}


def _module_names() -> dict[str, str]:
    """By file. Only dicts are read, since a lazy module imports what it is asked for."""
    spaces = ((name, object.__getattribute__(each, "__dict__")) for name, each in _imported_modules())
    return {file: name for name, space in spaces if isinstance(file := space.get("__file__"), str)}


def _imported_modules() -> list[tuple[str, object]]:
    return [(name, each) for name, each in sys.modules.copy().items() if issubclass(type(each), type(sys))]


def _short_name(file: str, module_name: str) -> str:
    """The path from the top of the file's package. That of a library is still one for `Place.is_library`."""
    if _STAND_INS in file:
        return f"tensorscript{_STAND_INS}{file.rpartition(_STAND_INS)[2]}"
    if "-packages/" in file:
        return f"site-packages/{file.rpartition('-packages/')[2]}"
    parts = PurePath(file).parts
    if not os.path.isabs(file) and ".." not in parts:
        # Generated code may be named after its origin: `<eval_with_key>.0 from /home/me/model.py:3 in forward`.
        return re.sub(r"(?<= )/.*/", "", file)
    package = module_name.split(".")[: None if parts[-1] == "__init__.py" else -1]
    if list(parts[-1 - len(package) : -1]) != package:
        package = []
    start = ["site-packages"] if Place(file, 0).is_library else []
    return "/".join([*start, *package, parts[-1]])


def remove_folders(program: Operation, files: Iterable[str]) -> None:
    """Shorten these paths in the locations and messages of a program of any stage. The values of attributes stay."""
    modules = _module_names()
    short = {file: name for file in files if (name := _short_name(file, modules.get(file, ""))) != file}
    if not short:
        return
    # The message of a check is a template, in which a brace is doubled.
    spellings = {file.replace("{", "{{"): name.replace("{", "{{") for file, name in short.items()} | short
    mention = re.compile(f"({'|'.join(map(re.escape, spellings))})(?![^: ])")

    def shorten(term: Term) -> Term:
        return mention.sub(lambda found: spellings[found[1]], term) if isinstance(term, str) else term

    for op in program.walk():
        if (place := Place.of(op.location)) and place.file in short:
            location = replace(place, file=short[place.file]).location
            op.location = NameLoc(op.location.desc, location) if isinstance(op.location, NameLoc) else location
        if not isinstance(op, module.InstanceOp):
            for name, value in op.properties.items():
                op.properties[name] = mapped_attribute(value, shorten)
