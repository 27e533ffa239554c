"""Syntax and classes that differ between versions of Python. Each program is text, which an older one cannot parse."""

import importlib.util
import sys
import textwrap

import pytest

import tensorscript as ts

PRELUDE = "import abc, collections, dataclasses, enum, functools, typing\nimport tensorscript as ts\n"


def since(*version):
    return pytest.mark.skipif(sys.version_info < version, reason=f"needs Python {version[0]}.{version[1]}")


@pytest.fixture
def imported(tmp_path, monkeypatch):
    def load(text):
        (file := tmp_path / "program.py").write_text(PRELUDE + textwrap.dedent(text))
        specification = importlib.util.spec_from_file_location("program", file)
        monkeypatch.setitem(sys.modules, "program", module := importlib.util.module_from_spec(specification))
        specification.loader.exec_module(module)
        return module

    return load


SLOTS = """
    class Base:
        __slots__ = ("a", "__private", "unset", "__weakref__")
        a: int
        def __init__(self, a): self.a, self.__private = a, a * 2
        def total(self): return self.a + self.__private

    class Open(Base):
        def __init__(self, a):
            super().__init__(a)
            self.b = a + 1

    @dataclasses.dataclass(slots=True)
    class Point:
        x: int
        y: int = 2

    @dataclasses.dataclass(slots=True, frozen=True)
    class Fixed:
        x: int

    KEPT = Base(5), Open(6), Point(7), Fixed(8)

    def f(n):
        made = Base(n), Open(n), Point(n), Fixed(n)
        made[2].y += 1
        return [(a.total(), hasattr(a, "unset"), b.b, c.x + c.y, d.x) for a, b, c, d in (made, KEPT)]
"""
DEFERRED = """
    @ts.interface
    class Stage:
        def run(self, x: int, hint: Missing = None) -> int: ...

    class Doubler:
        def run(self, x: int, hint: Missing = None) -> int: return x * 2

    @dataclasses.dataclass
    class Host:
        stage: Stage
        next: Host | None = None
        other: typing.missing = None

    class Pair(typing.NamedTuple):
        first: Missing
        second: int

    def f(n: Missing[int], m: list[Missing] = None) -> Later:
        def inner(a: Missing) -> Missing: return a + 1
        return Host(Doubler()).stage.run(inner(n)), Pair(n, 2).second

    class Later: ...
"""
RAISING_ANNOTATION = """
    def f(n: 1 / 0, m: int = 1):
        return n + m
"""
TYPE_PARAMETERS = """
    type Numbers = list[int]
    type Pairs[T] = list[tuple[T, T]]
    type Tree = int | list[Tree]

    class Box[T: (int, float), *Rest]:
        def __init__(self, item: T): self.__item = item
        def get[U](self, other: U) -> T: return self.__item + other

    class Twice[T](Box[T]):
        def get[U](self, other: U) -> T: return super().get(other) * 2

    def first[T](items: Pairs[T], tree: Tree = 1) -> T:
        return typing.cast(T, items[0][0])

    def f[T](n: T) -> Numbers:
        type Local = list[T]
        def inner[V](v: V) -> V: return typing.cast(V, v)
        found: Local = [Box[int](n).get(1), Twice(n).get(2), first([(n, 0)]), inner(n)]
        return found
"""
NESTED_STRINGS = """
    def f(n):
        table = {"a": n}
        return f"{table["a"]:>{n}} {"\\n".join([f"{i!r}" for i in range(n)])} {n = }"
"""
UNIONS = """
    Either = int | None
    def f(n: typing.Optional[int]):
        tests = isinstance(n, Either), isinstance(n, typing.Union[str, float]), isinstance(n, str | int)
        return tests, ts.isinstance([n], list[int | None]), ts.isinstance(n, typing.Optional[str])
"""
BARE_EXCEPT_LIST = """
    def f(n):
        try:
            return [1, 2][n] // (n - 1)
        except IndexError, ZeroDivisionError:
            return -1
"""
UNPACKING_COMPREHENSIONS = """
    def f(n):
        rows = [[i, n] for i in range(n)]
        lazy = (*row for row in rows)
        return [*row for row in rows], sorted({*row for row in rows}), {**{a: b} for a, b in rows}, next(lazy), sum(*row for row in rows)
"""
LAZY_IMPORTS = """
    lazy import math
    lazy from operator import mul

    def f(n):
        return mul(math.floor(n / 2), 3)
"""


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(SLOTS, id="slots"),
        pytest.param(UNIONS, id="unions"),
        pytest.param(TYPE_PARAMETERS, id="type parameters", marks=since(3, 12)),
        pytest.param(NESTED_STRINGS, id="nested strings", marks=since(3, 12)),
        pytest.param(DEFERRED, id="deferred annotations", marks=since(3, 14)),
        pytest.param(RAISING_ANNOTATION, id="an annotation that raises", marks=since(3, 14)),
        pytest.param(BARE_EXCEPT_LIST, id="except without brackets", marks=since(3, 14)),
        pytest.param(UNPACKING_COMPREHENSIONS, id="unpacking in comprehensions", marks=since(3, 15)),
        pytest.param(LAZY_IMPORTS, id="lazy imports", marks=since(3, 15)),
    ],
)
def test_a_program_gives_what_the_running_python_gives(imported, text):
    function = imported(text).f
    assert repr(ts.script(function)(3)) == repr(function(3))


@since(3, 14)
def test_an_interface_is_found_beside_an_annotation_that_cannot_be_evaluated(imported):
    program = imported(DEFERRED)
    with pytest.raises(ts.CompileError, match="interface Stage"):
        ts.script(program.Host(program.Later()))


@since(3, 14)
def test_a_template_string_is_refused_at_its_line(imported):
    with pytest.raises(ts.CompileError, match=r"TemplateStr(.|\n)*program.py:3"):
        ts.script(imported("def f(n): return t'{n}'").f)(1)
