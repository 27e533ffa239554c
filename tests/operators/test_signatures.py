"""The annotations of an operator's parameters bind its arguments, and its signatures are those of the manual."""

from collections.abc import Sequence

import pytest

from tensorscript.dialects import dtypes
from tensorscript.dialects.operators import all_operators
from tensorscript.dialects.operators.core import Argument, Unchecked
from tensorscript.dialects.operators.core.arguments import Mismatch, convert
from tensorscript.dialects.operators.numpy.promotion import ArrayLike


def test_no_operator_hides_its_parameters():
    for name, operator in all_operators().items():
        for overload in operator.overloads:
            assert overload.hints.keys() >= overload.signature.parameters.keys(), name
            for signature in overload.public_signatures:
                assert not {"arguments", "keywords"} & signature.parameters.keys(), f"{name} must say what it `takes`"


@pytest.mark.parametrize("hint", [Argument, ArrayLike, ArrayLike | None, Unchecked[Sequence[int]]])
def test_an_unchecked_parameter_takes_any_value_as_it_is(hint):
    for value in (True, 2, 2.5, "text", None, (1, 2.0), [[1], [2]], slice(1), {}):
        assert convert(value, hint) is value
    assert convert(dtypes.numpy_dtype(dtypes.INT8), hint) is dtypes.INT8


def test_any_other_parameter_converts_its_argument_or_rejects_it():
    assert convert((1, True), Sequence[float]) == [1.0, 1.0]
    assert convert(None, None) is None
    with pytest.raises(Mismatch):
        convert(2.5, int | None)
