"""Where paths meet, each object has the contents that it had on the path taken, and is still the same object."""

import itertools
import runpy
import textwrap

import pytest
import torch
from exact import same

# Where an older object holds the new one: how it is made, and how the new one is reached through it.
HOLDERS = [("[None]", "old[0]"), ("{}", "old['new']"), ("Box(None)", "old.held"), ("[Box(None)]", "old[0].held")]
# The new object, and a change to it.
OBJECTS = [
    ("[0]", "new[0] = 1"),
    ("[0]", "new.append(1)"),
    ("Box({})", "new.held['k'] = 1"),
    ("([0], 1)", "new[0][0] = 1"),
]
# Each puts the new object into the older one before its paths diverge.
PATHS = {
    "return": """
        def inner():
            {place} = new = {make}
            if flag:
                {change}
                return 1
            return 2
        result = inner()
    """,
    "result that may be the object": """
        def inner():
            {place} = new = {make}
            if flag:
                return new
            return {make}
        new = result = inner()
        {change}
    """,
    "break": """
        result = 0
        for i in range(2):
            {place} = {make}
            if flag:
                (new,) = [{place}]
                {change}
                del new
                break
    """,
    "exception": """
        def inner():
            {place} = new = {make}
            if flag:
                {change}
                raise KeyError
            raise KeyError
        try:
            inner()
        except KeyError:
            result = 0
    """,
    "yield": """
        def inner():
            {place} = new = {make}
            if flag:
                {change}
                yield 1
            yield 2
        result = next(inner())
    """,
}
PROGRAM = """
import dataclasses

@dataclasses.dataclass
class Box:
    held: object

def program(numbers):
    flag = bool(numbers.sum() > 0)
    return [{calls}]
"""


@pytest.mark.parametrize("paths", PATHS)
def test_an_object_that_only_an_older_one_holds(paths, tmp_path):
    parts = []
    for (old, place), (make, change) in itertools.product(HOLDERS, OBJECTS):
        body = textwrap.dedent(PATHS[paths]).format(place=place, make=make, change=change)
        parts.append(
            f"def part{len(parts)}(flag):\n" + textwrap.indent(f"old = {old}{body}return result, old\n", "    ")
        )
    source = PROGRAM.format(calls=", ".join(f"part{number}(flag)" for number in range(len(parts))))
    (path := tmp_path / "program.py").write_text("\n".join([source, *parts]))
    same(runpy.run_path(str(path))["program"], (torch.ones(2),), (-torch.ones(2),))
