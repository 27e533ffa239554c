"""Containers and objects that refer to each other are freed."""

import pytest
import torch
from exact import same

import tensorscript as ts
from tensorscript import live_allocations


class Node:
    def __init__(self, value, parent):
        self.value, self.parent, self.children = value, parent, []


def tree(x, n):
    root = Node(x * 2, None)
    for i in range(n):
        root.children.append(Node(x + i, root))
    if n == 13:
        raise ValueError("unlucky")
    return sum([node.value + node.parent.value for node in root.children])


def knots(x, n):
    ring, table, closures = [x], {}, []
    for i in range(n):
        ring.append((i, ring))
        table[i] = [table]
        closures.append(lambda: closures)
    return len(ring) + len(table) + len(closures)


@pytest.mark.parametrize("program", [tree, knots])
def test_the_cycles_of_a_call_are_freed_however_it_ends(program):
    x = torch.ones(2)
    compiled = same(program, (x, 2), (x, 3), (x, 13))
    before = live_allocations()
    for n in (3, 13, 1000):
        try:
            compiled(x, n)
        except ValueError:
            assert n == 13
    assert live_allocations() == before


def test_a_cycle_that_is_returned_is_whole():
    def program(n):
        root = Node(0, None)
        root.children += [Node(i, root) for i in range(n)]
        return root

    root = ts.script(program)(500)
    assert [node.value for node in root.children if node.parent is root] == list(range(500))


@ts.ignore
def census():
    return live_allocations()


@pytest.mark.parametrize(("size", "turns", "most"), [(2, 20_000, 5000), (1 << 20, 100, 200)])
def test_a_long_loop_frees_its_cycles_and_keeps_what_is_in_use(size, turns, most):
    def program(x, turns, width):
        kept, before = Node(7, None), census()
        for turn in range(turns):
            root = Node(x + turn, None)
            for i in range(width):
                root.children.append(Node(i, root))
            if turn % (turns // 4) == 0:
                kept.children.append(root.children[0])
        return census() - before, [node.parent.value[0].item() for node in kept.children]

    compiled = ts.script(program)
    compiled(torch.zeros(size), 4, 1)
    grown, values = compiled(torch.zeros(size), turns, 2)
    assert grown < most and values == [quarter * turns // 4 for quarter in range(4)]


def test_a_program_whose_types_allow_no_cycle_does_not_look_for_one():
    def rows(n):
        return [[{"row": i}] for i in range(n)]

    assert "cycles.watch" not in str(ts.lower(ts.script(rows), 1000, stage="aten"))
    assert "cycles.watch" in str(ts.lower(ts.script(knots), 0, 1000, stage="aten"))
