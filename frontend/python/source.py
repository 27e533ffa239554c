"""The syntax tree of a function."""

from __future__ import annotations

import ast
import inspect
import linecache
import os
import warnings
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FunctionType

from tensorscript.dialects.errors import READ_SOURCES, Place

Definition = ast.FunctionDef | ast.Lambda


class NoSource(Exception):
    """The source of a function cannot be found, or is no longer what Python runs."""


def _code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_objects(constant)


def _constant_fingerprint(constant: object) -> object:
    if isinstance(constant, CodeType):
        return _fingerprint(constant)
    # The order of a set may differ from one compile to the next.
    return repr(sorted(map(repr, constant))) if isinstance(constant, frozenset) else repr(constant)


def _fingerprint(code: CodeType) -> tuple[object, ...]:
    """Equal for two code objects that do the same, wherever they stand."""
    constants = map(_constant_fingerprint, code.co_consts)
    is_starred = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    parameters = (code.co_posonlyargcount, code.co_argcount, code.co_kwonlyargcount, is_starred)
    names = (code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars)
    return code.co_code, code.co_exceptiontable, parameters, names, tuple(constants)


@lru_cache(maxsize=256)
def _parse(text: str, file: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(text, file)


@lru_cache(maxsize=256)
def _definitions(text: str, file: str) -> dict[int, list[Definition]]:
    by_line: dict[int, list[Definition]] = {}
    for node in ast.walk(_parse(text, file)):
        if isinstance(node, Definition):
            first = min([node.lineno, *(d.lineno for d in getattr(node, "decorator_list", ()))])
            by_line.setdefault(first, []).append(node)
    return by_line


@lru_cache(maxsize=256)
def _compiled(text: str, file: str, line: int | None = None) -> set[tuple[int, tuple[object, ...]]]:
    """The code of a file, or of the statement that ends first after `line`: alone, it calls imports in another way."""
    tree = _parse(text, file)
    if line is not None:
        tree = ast.Module([node for node in tree.body if (node.end_lineno or 0) >= line][:1], [])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        module = compile(tree, file, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    return {(code.co_firstlineno, _fingerprint(code)) for code in _code_objects(module)}


def _is_what_python_runs(code: CodeType, text: str) -> bool:
    # pytest rewrites asserts, and a notebook rewrites its cells; neither code can be reproduced.
    is_rewritten = any(name.startswith("@py") for part in _code_objects(code) for name in part.co_names)
    is_cell = linecache.cache.get(code.co_filename, (0, None))[1:2] == (None,)
    wanted, parts = (code.co_firstlineno, _fingerprint(code)), (None, code.co_firstlineno)
    return is_rewritten or is_cell or any(wanted in _compiled(text, code.co_filename, line) for line in parts)


def _contains(node: Definition, code: CodeType) -> bool:
    assert isinstance(node, ast.Lambda)
    body = node.body
    spans = [(line, column) for line, _, column, end in code.co_positions() if line and column is not None and end]
    return all((body.lineno, body.col_offset) <= span <= (body.end_lineno, body.end_col_offset) for span in spans)


def _library_definition(code: CodeType, lines: list[str]) -> Definition | None:
    """PyTorch's files are long, and a model uses a few lines of each: parse just those."""
    last = max(end for part in _code_objects(code) for _, end, _, _ in part.co_positions() if end)
    indent = len(lines[code.co_firstlineno - 1]) - len(lines[code.co_firstlineno - 1].lstrip())
    while last < len(lines) and not (lines[last][: indent + 1].strip() and lines[last].lstrip()[0] not in "#)]}"):
        last += 1
    # Blank lines keep the line numbers right. An indented definition needs a block to stand in.
    header = "\n" * (code.co_firstlineno - 2) + "if 1:\n" if indent else "\n" * (code.co_firstlineno - 1)
    try:
        node = ast.parse(header + "".join(lines[code.co_firstlineno - 1 : last])).body[0]
    except SyntaxError:
        return None
    node = node.body[0] if isinstance(node, ast.If) else node
    return node if isinstance(node, ast.FunctionDef) and node.name == code.co_name else None


def definition_of(function: FunctionType) -> Definition:
    """The `def` or `lambda` that made a function. The tree is shared: copy it before changing it."""
    try:
        return _find_definition(function)
    except NoSource:
        # The lines in the cache may be those from before a reload.
        linecache.checkcache(function.__code__.co_filename)
        return _find_definition(function)


def _find_definition(function: FunctionType) -> Definition:
    code, name = function.__code__, function.__qualname__
    lines = linecache.getlines(code.co_filename, function.__globals__)
    # From Python 3.14 on, a file that cannot be decoded has no lines.
    if not lines and not os.path.isfile(code.co_filename):
        raise NoSource(f"the source of '{name}' is not available: define it in a file or a notebook cell")
    READ_SOURCES.add(code.co_filename)
    is_library = Place(code.co_filename, 0).is_library
    if is_library and lines and (found := _library_definition(code, lines)):
        return found
    text = "".join(lines)
    try:
        candidates = _definitions(text, code.co_filename).get(code.co_firstlineno, [])
        is_current = is_library or _is_what_python_runs(code, text)
    except (SyntaxError, ValueError):
        candidates, is_current = [], False
    candidates = [node for node in candidates if getattr(node, "name", "<lambda>") == code.co_name]
    if len(candidates) > 1:
        candidates = [node for node in candidates if _contains(node, code)][-1:]
    if not candidates or not is_current:
        raise NoSource(f"{code.co_filename} has changed since '{name}' was imported: reload it, or start Python again")
    return candidates[0]
