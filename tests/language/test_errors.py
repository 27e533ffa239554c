import ctypes
import enum
import gc
import sys

import pytest
import torch
from oracle import raised_by

import tensorscript as ts


class MallocInfo(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in "arena a b c mapped d e used f g".split()]


def allocated():
    gc.collect()
    report = ctypes.CDLL(None).mallinfo2
    report.restype = MallocInfo
    return report().used + report().mapped


def nest(depth, held):
    if depth == 0:
        return held[0][1]["missing"]
    return nest(depth - 1, held + [str(depth) * 100])


def fails(x, n):
    held = [(x + i, {"k" * 100 * n: x * 2}) for i in range(n)]
    words = (word.upper() for word in ("ab " * 50 * n).split())
    try:
        if n == 3:
            return nest(n, held)
        return int(next(words)) if n == 4 else held[n]
    finally:
        held.append(None)


@pytest.mark.skipif(not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="needs glibc's count of allocated bytes")
def test_nothing_leaks_on_an_error():
    compiled, x = ts.script(fails), torch.ones(100)

    def run(times):
        return {type(raised_by(compiled, x, n)) for _ in range(times) for n in (2, 3, 4)}

    assert run(5) == {IndexError, KeyError, ValueError}
    before, references = allocated(), sys.getrefcount(x)
    run(700)
    assert allocated() - before < 20_000 and sys.getrefcount(x) == references


def test_an_error_names_its_line():
    def divide(a, b):
        return a // b

    compiled = ts.script(divide)
    compiled(1, 1), compiled(2, 2)
    with pytest.raises(ZeroDivisionError, match=f"test_errors.py:{divide.__code__.co_firstlineno + 1}"):
        compiled(3, 0)


def test_an_int_raises_rather_than_wraps():
    compiled = ts.script(lambda a: a * a)
    assert [compiled(2), compiled(2**31)] == [4, 2**62]
    with pytest.raises(OverflowError):
        compiled(2**32)


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


REFUSED = {
    "flags of Access": lambda: Access.READ | Access.WRITE,
    "is a Flag": lambda: Access(3),
    "float.hex": lambda: (1.5).hex(),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_would_differ_is_refused(reason):
    with pytest.raises(ts.CompileError, match=reason):
        ts.script(REFUSED[reason])()


def test_an_enum_lacks_a_name():
    with pytest.raises(KeyError):
        ts.script(lambda name: Access[name])("RUN")


def test_a_conflict_of_types_shows_both_places():
    def pick(x):
        if x.sum() > 0:
            y = [x]
        else:
            y = x
        return y + 1

    with pytest.raises(ts.CompileError, match=r"(?s)Tensor from.* y = x\n") as caught:
        ts.script(pick)(torch.ones(2))
    assert caught.match(r"list from\n.*\n +y = \[x\]") and caught.match(r"return y \+ 1\n +\^")
