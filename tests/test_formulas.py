"""The algebra on indices must never change a value."""

import itertools
import operator
import random

from tensorscript.dialects.formula import (
    MAX_SIZE,
    as_expr,
    as_size,
    linear_index,
    maximum,
    minimum,
    substitute,
    symbol,
    unravel,
    variable,
)
from tensorscript.dialects.formula.syntax import from_text, to_text

OPERATIONS = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]


def random_formula(generator, leaves, depth):
    """A formula, and a function that computes it in Python."""
    if not depth:
        pick = generator.choice([*range(len(leaves)), None, None])
        number = generator.randint(-3, 8)
        return (as_expr(number), lambda _: number) if pick is None else (leaves[pick], lambda values: values[pick])
    (a, f), (b, g) = (random_formula(generator, leaves, generator.randrange(depth)) for _ in range(2))
    symbolic, plain = generator.choice([*zip(OPERATIONS, OPERATIONS), (maximum, max), (minimum, min)])
    return symbolic(a, b), lambda values: plain(f(values), g(values))


def test_simplified_formulas_keep_their_values_and_bounds():
    generator, size = random.Random(0), symbol(0, bounds=(0, MAX_SIZE))
    leaves = [size, variable(size), variable(4)]
    for _ in range(1500):
        formula, compute = random_formula(generator, leaves, 4)
        for values in itertools.product((1, 3, 4), (0, 2), (0, 1, 3)):
            try:
                want = compute(values)
            except ZeroDivisionError:
                continue
            if values[1] < values[0]:
                assert substitute(formula, dict(zip(leaves, map(as_expr, values)))).data == want, formula
                assert formula.low <= want <= formula.high, formula


def test_a_reshape_and_its_inverse_cancel_at_unknown_sizes():
    width = as_size(symbol(0, bounds=(0, MAX_SIZE)) - 4)
    flat, row, column = variable(3 * width * 5), variable(3), variable(width)
    assert linear_index(unravel(flat, [3, width, 5]), [5 * width, 5, 1]) is flat
    assert all(a is b for a, b in zip(unravel(row * width + column, [3, width]), (row, column)))


def test_each_kind_of_node_names_its_parts():
    text = "a0: f32[], a1: size; i0 < a1; sum([i1 < 4], masked(a0[2 * i0 + i1 + 5], i1 < a1, f32(-0.0)))"
    formula = from_text(text)
    assert to_text(formula) == text
    (total,) = formula.results
    element, (tap,) = total.body, total.taps
    assert (total.combiner, tap.number, tap.extent.integer) == ("add", 1, 4)
    assert (element.tensor.input_number, str(element.other.value)) == (0, "-0.0")
    assert (element.address.coefficients, element.address.constant_term) == ((2, 1), 5)
