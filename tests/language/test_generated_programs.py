"""Random programs over scalars, containers, unions and views must do what Python does.

TENSORSCRIPT_PROGRAMS sets how many are tried, and TENSORSCRIPT_SEED which.
"""

import importlib.util
import os
import textwrap

import torch
from exact import same
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

# A capital letter stands for something of that sort. `u` holds any type; `ys` and `v` may alias `xs` and `t`.
GRAMMAR = {
    "I": (
        ["a", "b", "0", "1", "2", "-1", "len(xs)", "len(d)", "len(s)"],
        ["(I + I)", "(I - I)", "(I * I % 11)", "(I // I)", "L[I % 3 - 1]", "d.get(I, I)", "d[I]", "min(I, I)", "sum(L)"]
        + ["(I if C else I)", "int(T.sum()) % 7", "xs.pop()", "(u if isinstance(u, int) else I)", "L.count(I)"],
    ),
    "C": (
        ["a < b", "u is None", "isinstance(u, list)", "xs", "ys is xs", "a % 2", "b in d"],
        ["I < I", "I == I", "I in L", "(C and C)", "(C or C)", "not C", "L == L", "any(x > I for x in L)", "S in s"],
    ),
    "L": (
        ["xs", "ys", "[]", "[a, b]", "list(d)"],
        ["(L + L)[:5]", "L[I:]", "L[::-1]", "[x + I for x in L[:] if C]", "sorted(L)", "(L if C else L)", "[I]"]
        + ["(u if isinstance(u, list) else L)"],
    ),
    "S": (["s", "'a'"], ["str(I)", "(S + S)[:6]", "S[I:]", "(S if C else S)"]),
    "T": (["t[0]", "v", "t[:, 1]"], ["t[I % 2]", "T.flip(0)", "(T + T) % 5", "(T if C else T)", "t.t()[I % 2]"]),
    "U": (["None", "a", "xs", "s", "v", "0.5"], ["I", "L", "S", "T", "(I, L)", "(U if C else U)", "(u or I)"]),
}
SIMPLE = ["a = I", "b = I", "a, b = b, I", "u = U", "u = U", "s = S", "ys = L", "xs, ys = ys, xs", "xs.append(I)"]
SIMPLE += [
    "ys += L[:2]",
    "ys[I % 2] = I",
    "d[I] = I",
    "d.pop(I, None)",
    "v = T",
    "v += I % 3",
    "t[I % 2, I % 2] = I % 9",
]
SIMPLE += ["log.append(U)", "log.append(u)", "if C: return U", "assert C", "del ys[I:]", "b = (lambda k: k + a)(I)"]
SIMPLE += ["box.held = U", "u = box.held", "box = Box(U)", "log.append(box)", "a = next(source, I)", "source = iter(L)"]
SIMPLE += ["source = (x + a for x in L[:])", "b = fill(ys, I % 3)", "u = (u, xs)", "log = log[:2] if C else log"]
SIMPLE += ["ys = refit(box, I)"]
JUMPS = ["if C: break", "if C: continue"]
COMPOUND = [["if C:"], ["if C:", "else:"], ["for i in range(I % 4):"], ["for b in list(L):", "else:"]]
COMPOUND += [["try:", "except (LookupError, ArithmeticError):"], ["try:", "finally:"], ["for a in (x for x in L[:]):"]]
PROGRAM = """
import dataclasses

@dataclasses.dataclass
class Box:
    held: object

def fill(items, n):
    items.append(n)
    return len(items) // (items[0] + 1) if n == 0 else fill(items, n - 1)

def refit(box, n):
    box.held = fresh = [n]
    if n % 2:
        fresh[0] += 1
        return [n]
    return fresh

def program(a, b, s, xs, d, t):
    u, ys, v, log = None, [b], t[1], []
    box, source = Box(xs), iter([4, 5])
{}
    return a, b, s, u, xs, ys, v, log, xs is ys, box
"""
CALLS = [
    (1, 2, "a", [1, 2], {1: 0}),
    (0, -1, "", [3, 0, 1], {0: 2, 2: 1}),
    (3, 1, "1a", [2], {-1: 1}),
    (2, 2, "b", [0, 1, 1, 4], {2: 5, 1: 1}),
    (-2, 0, "0", [1, -1], {0: 0}),
]


def expanded(random, form, depth):
    def expand(letter):
        leaves, branches = GRAMMAR[letter]
        text = expanded(random, random.choice(leaves + branches * (depth > 0)), depth - 1)
        return f"({text})" if " " in text else text

    is_sort = [c in GRAMMAR and not form[i + 1 : i + 2].isalpha() for i, c in enumerate(form)]
    return "".join(expand(c) if sort else c for c, sort in zip(form, is_sort))


def block(random, depth, in_loop):
    lines = []
    for _ in range(random.randint(1 + depth // 2, 2 + depth)):
        if depth and random.random() < 0.5:
            for header in random.choice(COMPOUND):
                body = block(random, depth - 1, in_loop or header.startswith("for"))
                lines += [expanded(random, header, 1), textwrap.indent(body, "    ")]
        else:
            lines.append(expanded(random, random.choice(SIMPLE + JUMPS * 2 * in_loop), 2))
    return "\n".join(lines)


def program_from(random):
    return PROGRAM.format(textwrap.indent(block(random, 2, False), "    "))


@seed(int(os.environ.get("TENSORSCRIPT_SEED", 0)))
@settings(
    max_examples=int(os.environ.get("TENSORSCRIPT_PROGRAMS", 8)),
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
# Left to choose each part, Hypothesis would spend its few examples on the simplest programs.
@given(source=st.randoms(use_true_random=True).map(program_from))
def test_a_random_program(tmp_path_factory, source):
    file = tmp_path_factory.mktemp("program") / "generated.py"
    file.write_text(source)
    specification = importlib.util.spec_from_file_location("generated", file)
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    same(module.program, *[(*call, torch.tensor([[1, 2], [3, 0]])) for call in CALLS])
