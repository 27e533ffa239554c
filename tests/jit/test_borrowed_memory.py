"""torch may move or replace a storage at any time, and what compiled code returns is torch's like any other tensor."""

import ctypes
import gc
import random

import numpy as np
import pytest
import torch
from oracle import assert_close, run_script

import tensorscript as ts
from tensorscript.jit import bridge, torch_layout

MOVES = {
    "shared": lambda x: x.share_memory_(),
    "grown": lambda x: x.untyped_storage().resize_(40 * x.numel()),
    "replaced": lambda x: setattr(x, "data", torch.zeros_like(x)),
}


@ts.script
def tail(x):
    return x[1:]


@ts.script
def whole_and_tail(x):
    y = x * 1
    return y[1:], y


@pytest.mark.parametrize("move", MOVES.values(), ids=MOVES)
def test_a_returned_view_survives_the_move_of_its_base(move):
    given = torch.ones(1 << 20)
    for view, base in ((tail(given), given), whole_and_tail(given)):
        assert view._base is base
        move(base)
        gc.collect()
        assert view.sum() == (1 << 20) - 1
        view.zero_()
        assert base[1:].sum() == 0


def test_a_result_can_be_resized_and_its_views_share_its_version():
    view, base = whole_and_tail(torch.arange(4.0))
    before = base._version
    view.add_(1)
    assert base._version > before
    assert base.resize_(1000)[:4].tolist() == [0, 2, 3, 4] and view.data_ptr() == base[1:].data_ptr()


pending = []


@ts.ignore
def meanwhile():
    pending.pop()()
    torch.full((1 << 20,), 7.0)  # It would reuse memory that has been freed.


@ts.script
def sum_later(xs):
    first = xs[0][0].item()
    meanwhile()
    return xs[0].sum() + first


@pytest.mark.parametrize("move", MOVES.values(), ids=MOVES)
@pytest.mark.parametrize("make", [torch.ones, lambda n: ts.script(torch.ones)(n)], ids=["torch's", "ours"])
def test_memory_that_is_moved_during_a_call_stays_readable(move, make):
    x = make(1 << 20)
    pending.append(lambda: move(x))
    assert sum_later([x]) == (1 << 20) + 1


def test_storages_are_moved_while_other_threads_call(tmp_path):
    source = """
        import threading, torch, tensorscript as ts
        torch.set_grad_enabled(False)
        layer = torch.nn.Linear(2048, 2048, bias=False)
        layer.weight.fill_(1)
        compiled, x, done, sums = ts.script(layer), torch.ones(64, 2048), threading.Event(), set()
        def serve():
            while not done.is_set():
                sums.update(compiled(x).unique().tolist())
        compiled(x)
        threads = [threading.Thread(target=serve) for _ in range(2)]
        [thread.start() for thread in threads]
        for _ in range(25):
            layer.weight.data = torch.ones(2048, 2048)
            layer.weight.share_memory_()
        done.set()
        [thread.join() for thread in threads]
        print(sums)
    """
    assert run_script(tmp_path, source).strip() == "{2048.0}"


def test_a_call_leaves_no_trace_on_a_storage():
    shared, plain = torch.ones(4).share_memory_(), torch.ones(4)
    tail(shared), tail(plain)
    assert shared.is_shared() and not plain.is_shared()
    # This works only on memory that still has the allocator's own deleter.
    lazy = torch._lazy_clone(plain)
    ts.script(lambda x: x.add_(1))(lazy)
    assert plain.tolist() == [1] * 4 and lazy.tolist() == [2] * 4


def emptied():
    x = torch.ones(2)
    x.untyped_storage().resize_(0)
    return x


ODD = {
    "lazily negated": lambda: torch.ones(2)._neg_view(),
    "beyond its storage": emptied,
    "no memory of its own": lambda: torch._efficientzerotensor(2),
}


@pytest.mark.parametrize("message", ODD)
def test_a_tensor_whose_memory_does_not_hold_its_values_is_refused_in_any_container(message):
    compiled = ts.script(lambda xs: xs[0] + xs[-1])
    for length in (2, 3):
        compiled([torch.ones(2)] * length)
    with pytest.raises(ts.CompileError, match=message):
        compiled([torch.ones(2), ODD[message]()])


def test_a_view_of_an_array_keeps_the_array():
    view = tail(np.arange(1 << 20, dtype=np.float64))
    gc.collect()
    assert_close(view[-2:], np.array([(1 << 20) - 2.0, (1 << 20) - 1.0]))


def producer(*tables):
    """A stand-in for a tensor class that offers these versions of DLPack's C interface, newest first."""
    made, older = [], None
    for major, view in reversed(tables):
        made.append(bridge._ExchangeTable(major=major, older=older, make_tensor=major, view_tensor=view))
        older = ctypes.addressof(made[-1])
    new = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    capsule = new(("PyCapsule_New", ctypes.pythonapi))(older, b"dlpack_exchange_api", None)
    return type("Tensor", (), {"__dlpack_c_exchange_api__": capsule, "tables": made})


def test_only_a_known_version_of_dlpack_with_all_its_functions_is_used():
    assert bridge.exchange_functions(producer((2, 8), (1, 16))) == {"make_tensor": 1, "view_tensor": 16}
    for unusable in (producer((2, 8)), producer((1, None)), object):
        with pytest.raises(RuntimeError, match="version 1 of DLPack"):
            bridge.exchange_functions(unusable)


def test_a_view_of_the_whole_is_another_tensor():
    x = torch.ones(2, 3)
    for view in ts.script(lambda x: (x[...], x.view(2, 3), x.squeeze(), x.expand(2, 3)))(x):
        assert view._base is x and view.unsqueeze_(0).dim() == x.dim() + 1


def test_what_lay_in_memory_before_does_not_change_the_layout_that_is_measured():
    libc, numbers, found = ctypes.CDLL(None), random.Random(0), set()
    libc.malloc.restype = ctypes.c_void_p
    for _ in range(20):
        blocks = [(ctypes.c_void_p(libc.malloc(size)), size) for size in range(32, 256, 16) for _ in range(16)]
        for block, size in blocks:
            ctypes.memmove(block, numbers.randbytes(size), size)
            libc.free(block)
        found.add(torch_layout.fields.__wrapped__())
    assert found == {torch_layout.fields()}
