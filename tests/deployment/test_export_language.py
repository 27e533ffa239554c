"""What an exported library does about warnings, cycles and the order of sets."""

import ctypes
import logging
import warnings
from collections import OrderedDict

import pytest
import torch
from c_caller import Handle
from oracle import assert_close
from torch import nn

import tensorscript as ts


class Node:
    def __init__(self, value, parent):
        self.value, self.parent, self.children = value, parent, []


class Tree(nn.Module):
    def forward(self, x, ids):
        if x[0] < 0:
            warnings.warn(f"{x[0].item()} is negative", RuntimeWarning, stacklevel=1)
            logging.debug("not shown")
            logging.error("%d ids", len(ids))
        root = Node(x * 2, None)
        for i in set(ids.tolist()):
            root.children.append(Node(x + i, root))
        return [node.value[0] + node.parent.value[0] for node in root.children]


class HeapFigures(ctypes.Structure):
    """glibc's `mallinfo2`."""

    _fields_ = (("before", ctypes.c_size_t * 7), ("in_use", ctypes.c_size_t), ("after", ctypes.c_size_t * 2))


X, IDS = torch.ones(10_000), torch.tensor([3, 1, 17, 2, 1, 8])


@pytest.fixture(scope="module")
def handle(tmp_path_factory):
    path = tmp_path_factory.mktemp("tree") / "libnet.so"
    ts.export_library(ts.script(Tree().eval()), (X, IDS), path, dynamic_sizes={"ids": [0]})
    return Handle(path)


def test_a_warning_goes_to_the_standard_error_once(handle, capfd):
    handle(-X, IDS), handle(-X, IDS)
    first, *others = capfd.readouterr().err.splitlines()
    assert "test_export_language.py:" in first and first.endswith(": RuntimeWarning: -1.0 is negative")
    assert others == ["ERROR:root:6 ids"] * 2


def test_cycles_are_freed(handle):
    figures = ctypes.CDLL(None).mallinfo2
    figures.restype = HeapFigures
    assert_close(handle(X, IDS), Tree()(X, IDS))
    before = figures().in_use
    for _ in range(200):
        handle(X, IDS)
    assert figures().in_use - before < 20 * X.nbytes


class Recent(nn.Module):
    def __init__(self):
        super().__init__()
        self.seen = OrderedDict(a=1, b=2)

    def forward(self, key):
        self.seen.move_to_end(key)
        return self.seen == OrderedDict(a=1, b=2)


def test_an_ordered_dict_in_the_state_stays_one(tmp_path):
    ts.export_library(ts.script(Recent().eval()), [("a",), ("b",), ("a",)], tmp_path / "libnet.so")
    handle, eager = Handle(tmp_path / "libnet.so"), Recent()
    assert [handle(key) for key in "babaa"] == [eager(key) for key in "babaa"]
