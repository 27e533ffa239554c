import enum
import itertools
from typing import NamedTuple

import pytest
import torch
from exact import cases, same

import tensorscript as ts

TEXTS = [
    "",
    " a b\t c ",
    "aXbXXc",
    "ΟΔΟΣ ΑΣ'Σ.",
    "Straße ǅ İ ŉ",
    "a\r\nb\n\nc\x85",
    "-12",
    "٣²½",
    'It\'s "x"\\\x00\u200b\U000e0001😀',
]
TEXTS += ["Two Words", "UP 1", "_x1", "\u3000\x1c"]
PAIRS = [("x", "y"), *itertools.product(["", "aXbXXc", "XX", "aaa", " X é "], ["X", "XX", "", "aa", "é "])]
INTS = [5, 0, -1, 255, -1234567, 2**63 - 1, -(2**63)]
FLOATS = [0.5, 0.0, -0.0, 1.0, 123.0, -1234567.891, 1e-5, 1e16, 99.96, float("inf"), -float("inf"), float("nan")]


@cases(*TEXTS)
def test_cases_and_classes(s):
    changed = s.lower(), s.upper(), s.title(), s.capitalize(), s.swapcase(), s.casefold(), repr(s), f"{s!a}"
    tests = s.isalpha(), s.isalnum(), s.isdigit(), s.isdecimal(), s.isnumeric(), s.isspace(), s.isprintable()
    return changed, tests, s.islower(), s.isupper(), s.istitle(), s.isascii(), s.isidentifier()


@cases(*TEXTS)
def test_whitespace(s):
    words = s.split(), s.split(None, 1), s.rsplit(maxsplit=1), s.splitlines(), s.splitlines(True)
    return words, s.strip(), s.lstrip(), s.rstrip(), [ord(c) for c in s], list(reversed(s)), s * 2


@cases(*PAIRS)
def test_searching(s, p):
    found = p in s, s.find(p), s.rfind(p), s.count(p), s.startswith(p), s.endswith((p, "c")), s < p
    return found, s.replace(p, "<>"), s.replace(p, "", 1), s.strip(p), s.removeprefix(p), s.removesuffix(p)


@cases(*PAIRS)
def test_splitting(s, p):
    return s.split(p), s.split(p, 1), s.rsplit(p, 1), s.rsplit(p), s.partition(p), s.rpartition(p)


@cases(*PAIRS)
def test_index(s, p):
    return s.index(p), s.rindex(p)


@cases(("x", 3, 4), *itertools.product(["abcab", "", "-7"], [-(2**63), -9, -2, 0, 1, 5, 6, 2**63 - 1], [-9, -1, 2, 9]))
def test_bounds(s, i, j):
    found = s.find("", i, j), s.rfind("ab", i), s.count("", i, j), s.startswith("", i), s.endswith("b", i, j)
    return found, s[i:j], s[i::j], s[j:i:-1], s.center(j, "*"), s.ljust(j), s.rjust(j), s.zfill(j), j * s


@cases(("x", 0), *itertools.product(["añ😀", ""], [-4, -3, 2, 3]))
def test_subscript(s, i):
    return s[i], chr(ord(s[i]) + i), "abc"[i]


@cases(65, 0, -1, 0x10FFFF, 0x110000, 2**40)
def test_chr(n):
    return chr(n)


NUMERALS = [
    "1",
    "2",
    " -1_0\n",
    "+7",
    "1__0",
    "_1",
    "1_",
    "",
    "-",
    "0x_1f",
    "0B11",
    "010",
    "00",
    "٣٢",
    "1.5",
    "1e3",
    "z",
]
NUMERALS += [
    "9223372036854775807",
    "-9223372036854775808",
    ".5",
    "5.",
    ".",
    "1e",
    "-Inf",
    "nan",
    "1_0.0_1E-1_0",
    "1 2",
    "\x1c1",
]


@cases(*itertools.product(NUMERALS, [10, 0, 16, 2, 1]))
def test_int_of_text(s, base):
    if len(s) > 18 and base == 16:
        return None
    return int(s, base)


@cases(*NUMERALS)
def test_float_of_text(s):
    try:
        return float(s)
    except ValueError as error:
        return str(error)


def test_int_of_text_beyond_64_bits():
    compiled = same(lambda s: int(s), ("1",), ("2",))
    with pytest.raises(OverflowError):
        compiled("9223372036854775808")


@cases(*INTS)
def test_formats_of_ints(n):
    return f"{n:5}|{n:<+6d}|{n:^7,}|{n:08,}|{n:#010x}|{n:_b}|{n:*=9X}|{n:.1f}|{n > 0:3}|{n: o}", hex(n), bin(n)


@cases(*FLOATS)
def test_formats_of_floats(x):
    return f"{x:.2f}|{x:10.3e}|{x:+g}|{x:.3}|{x:.1}|{x:8}|{x:,.1f}|{x:012,.2f}|{x:.1%}|{x:#.0f}|{x:E}|{x:#.3}|{x:,}"


@cases(("a", 1, 0.5), ("bcd", -20, 1e9), ("é", 300, -2.25))
def test_templates(s, n, x):
    percent = "%s|%-4s|%.2r|%5d|%+03i|%#x|%.2f|%e|%%|%*d|%c" % (s, s, s, n, x, n, x, n, 4, n, s[0])
    named = "%(a)s %(b)05.1f" % {"a": [n], "b": x}, "%s" % n
    return percent, named, "{0:>{w}}{1[0]!r}{x:.1f}".format(s, [s], x=x, w=5), f"{s:^6.2}|{s:05}"


@cases(1, 2)
def test_format_of_the_wrong_type(n):
    return f"{n / 2:d}"


class Color(enum.Enum):
    RED = 1
    BLUE = "b"


class Level(enum.IntEnum):
    LOW = 3


class Point(NamedTuple):
    x: int
    y: object


@cases(0, 1, 2)
def test_text_of_containers(n):
    color, table = Color.RED if n else Color.BLUE, {i: [str(i), (i,)] for i in range(n)}
    named = f"{color} {color!r} {color:>12} {Level.LOW} {Level.LOW:03d} {Level.LOW!r} {Point(n, 'a')}"
    return named, str(table), str(table.keys()), str(set(range(n))), str(range(1, 9, n + 1)), repr(KeyError(n))


def test_print(capsys):
    def show(x, n):
        print("x is", x, [x[0], n], sep=";")
        x.add_(1)
        print(f"{x} {x.sum()} {x.sum():.2f}", end="!\n")
        print()

    compiled = ts.script(show)
    for n in range(3):
        show(torch.arange(3.0) / 3, n)
        expected = capsys.readouterr().out
        compiled(torch.arange(3.0) / 3, n)
        assert capsys.readouterr().out == expected


def test_a_call_that_starts_over_prints_once(capsys):
    def show(x):
        for i in range(3):
            print(i, f"{i:{int(x[i])}}")

    x = torch.tensor([2, 3, 4])
    ts.script(show)(x)
    assert capsys.readouterr().out == "0  0\n1   1\n2    2\n"
