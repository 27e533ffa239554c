"""The source files of an archive, and the classes and functions that they define."""

from __future__ import annotations

import ast
import keyword
import linecache
import re
import warnings
import weakref
import zlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from tensorscript.dialects.errors import READ_SOURCES, LoadError

ROOT = "__torch__"
DEEPEST_LOOPS = 10
_STATEMENTS = (ast.FunctionDef, ast.ClassDef, ast.Assign, ast.AnnAssign, ast.Expr, ast.Return, ast.Pass)
_COMPOUND = (ast.If, ast.For, ast.While, ast.With)
_EXPRESSIONS = (ast.Name, ast.Constant, ast.Attribute, ast.Subscript, ast.Call, ast.Tuple, ast.List, ast.Dict)
_PARTS = (ast.Module, ast.arguments, ast.arg, ast.keyword, ast.withitem, ast.Load, ast.Store)
_OPERATORS = (ast.UnaryOp, ast.BinOp, ast.USub, ast.Add, ast.Sub, ast.Slice)
_SYNTAX = {*_STATEMENTS, *_COMPOUND, *_EXPRESSIONS, *_PARTS, *_OPERATORS}
"""All that TorchScript writes, but for the imports of old archives."""
_KEYWORDS = "|".join(keyword.kwlist)
_KEYWORD_AS_NAME = re.compile(
    rf"""("(?:[^"\\\n]|\\.)*+"?)|((?<=\.)(?:{_KEYWORDS})\b|(?<=\n  )(?:{_KEYWORDS})(?= : ))"""
)
"""A string; or the `lambda` of `self.lambda` and of `lambda : Tensor`, which TorchScript's own parser takes."""
_ESCAPE = "__tensorscript_keyword"


def dotted(node: ast.expr) -> str:
    """`a.b.c` as a string; an empty one for any other expression."""
    if isinstance(node, ast.Attribute):
        return (owner := dotted(node.value)) and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def _is_own_import(node: ast.stmt) -> bool:
    """Before torch 1.5, a file lists the other files of the archive that it uses."""
    return isinstance(node, ast.Import) and all(name.name.partition(".")[0] == ROOT for name in node.names)


def _prepare(tree: ast.Module, path: str) -> None:
    """Check the syntax, restore keywords, and decode strings, whose bytes TorchScript escapes one by one."""
    tree.body = [node for node in tree.body if not _is_own_import(node)]
    pending: list[tuple[ast.AST, int]] = [(tree, 0)]
    while pending:
        node, loops = pending.pop()
        if type(node) not in _SYNTAX:
            raise LoadError(f"{path} holds syntax that is not supported: {type(node).__name__}")
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and not node.value.isascii():
            node.value = node.value.encode("latin-1").decode(errors="surrogateescape")
        elif isinstance(node, ast.Attribute):
            node.attr = node.attr.removesuffix(_ESCAPE)
        elif isinstance(node, ast.Name):
            node.id = node.id.removesuffix(_ESCAPE)
        loops += isinstance(node, ast.For | ast.While)
        if loops > DEEPEST_LOOPS:
            raise LoadError(f"{path} nests loops more than {DEEPEST_LOOPS} deep")
        pending += [(child, loops) for child in ast.iter_child_nodes(node)]


@dataclass(eq=False)
class File:
    path: str
    data: bytes

    @cached_property
    def name(self) -> str:
        """As errors show it. Python looks for no file whose name is in angle brackets."""
        return f"<archive {zlib.crc32(self.data):08x}: {self.path}>"

    @cached_property
    def definitions(self) -> dict[str, ast.ClassDef | ast.FunctionDef]:
        # Bytes stay bytes until `_prepare` decodes the strings.
        text = _KEYWORD_AS_NAME.sub(lambda found: found[1] or found[2] + _ESCAPE, self.data.decode("latin-1"))
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                tree = ast.parse(text, self.name)
        except (MemoryError, SyntaxError) as error:
            # A MemoryError is how Python's parser reports the end of its stack.
            if isinstance(error, SyntaxError) and not error.msg.startswith("too many"):
                raise LoadError(f"{self.path}:{error.lineno} has syntax that is not supported: {error.msg}") from None
            raise LoadError(f"{self.path} is nested beyond the limit of Python's parser") from None
        _prepare(tree, self.path)
        return {node.name: node for node in tree.body if isinstance(node, ast.ClassDef | ast.FunctionDef)}

    def show_in_errors(self, owner: object) -> None:
        """Let errors quote its lines for as long as `owner`, or another with the same file, lives."""
        if "definitions" in vars(self):
            linecache.cache[self.name] = len(self.data), None, self.data.decode(errors="replace").split("\n"), self.name
            READ_SOURCES.add(self.name)
            _owners[self.name] += 1
            weakref.finalize(owner, _forget, self.name)


_owners: Counter[str] = Counter()


def _forget(name: str) -> None:
    _owners[name] -= 1
    if not _owners[name]:
        del _owners[name]
        linecache.cache.pop(name, None)
        READ_SOURCES.discard(name)


class Code:
    def __init__(self, files: Mapping[str, bytes]) -> None:
        self.files = {path: File(path, data) for path, data in files.items()}

    def find(self, name: str) -> tuple[File, ast.ClassDef | ast.FunctionDef] | None:
        """The definition of a name such as `__torch__.a.B`."""
        home, _, short = name.rpartition(".")
        file = self.files.get(f"code/{home.replace('.', '/')}.py")
        return (file, file.definitions[short]) if file and short in file.definitions else None

    def is_bounded(self, function: ast.FunctionDef) -> bool:
        """Whether each loop that a function may reach is over a container. A name may mean any function so named."""
        trees = [definition for file in self.files.values() for definition in file.definitions.values()]
        unreached: dict[str, list[ast.AST]] = {}
        for node in (node for tree in trees for node in getattr(tree, "body", []) + [tree]):
            if isinstance(node, ast.FunctionDef):
                unreached.setdefault(node.name, []).append(node)
        pending: list[ast.AST] = [function]
        while pending:
            for part in ast.walk(pending.pop()):
                match part:
                    case ast.For(iter=ast.Call(ast.Name("range"), [ast.Call(ast.Attribute(ast.Name("torch"), "len"))])):
                        pass
                    case ast.For() | ast.While():
                        return False
                    case ast.Attribute(owner, name) if dotted(owner) != "torch":
                        pending += unreached.pop(name, [])
        return True

    def mentions(self, text: str) -> bool:
        return any(text.encode() in file.data for file in self.files.values())

    @cached_property
    def has_size_tensors(self) -> bool:
        """A trace computes with sizes as tensors."""
        return self.mentions("NumToTensor")

    @cached_property
    def has_quantized_tensors(self) -> bool:
        return self.mentions("quantize_per_tensor")
