"""The kinds of node in a formula."""

from __future__ import annotations

from enum import StrEnum, auto


class Op(StrEnum):
    """`Expr` says which parts each kind has."""

    CONST = auto()
    SYMBOL = auto()
    TENSOR = auto()
    VARIABLE = auto()

    TERMS = auto()
    """A sum of monomials with integer coefficients."""
    PRODUCT = auto()
    """A monomial."""
    OPAQUE = auto()
    LOAD = auto()
    REDUCE = auto()
    CAST = auto()
    BITCAST = auto()
    SELECT = auto()

    NEG = auto()
    ABS = auto()
    NOT = auto()
    ADD = auto()
    SUB = auto()
    MUL = auto()
    DIV = auto()
    FLOORDIV = auto()
    """Python's, for integers, as is `MOD`. No division traps."""
    MOD = auto()
    TRUNCDIV = auto()
    """C's, as is `REM`."""
    REM = auto()
    UDIV = auto()
    """For indices that are not negative, as is `UREM`. Only kernels use these two."""
    UREM = auto()
    MAXIMUM = auto()
    MINIMUM = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    SHL = auto()
    SHR = auto()
    LT = auto()
    LE = auto()
    EQ = auto()
    NE = auto()
    """No node has this: it is built as `NOT` of `EQ`."""
    ADD_OVERFLOWS = auto()
    SUB_OVERFLOWS = auto()
    MUL_OVERFLOWS = auto()
    DOT4 = auto()
    """Sums the products of the unsigned bytes of one i32 with the signed bytes of another. It is defined only where
    the products of each half sum to what 16 bits hold."""

    SQRT = auto()
    FLOOR = auto()
    CEIL = auto()
    TRUNC = auto()
    ROUNDEVEN = auto()
    EXP = auto()
    EXPM1 = auto()
    LOG = auto()
    LOG1P = auto()
    LOG2 = auto()
    LOG10 = auto()
    EXP2 = auto()
    CBRT = auto()
    ERF = auto()
    ERFC = auto()
    LGAMMA = auto()
    TGAMMA = auto()
    SIN = auto()
    COS = auto()
    TAN = auto()
    ASIN = auto()
    ACOS = auto()
    ATAN = auto()
    SINH = auto()
    COSH = auto()
    TANH = auto()
    ASINH = auto()
    ACOSH = auto()
    ATANH = auto()
    POW = auto()
    ATAN2 = auto()
    COPYSIGN = auto()
    HYPOT = auto()
    NEXTAFTER = auto()
    FMA = auto()


def _named(names: str, operands: int) -> dict[Op, int]:
    return {Op(name): operands for name in names.split()}


ARITHMETIC = {
    **_named("neg abs not", 1),
    **_named("add sub mul div floordiv mod truncdiv rem maximum minimum and or xor shl shr lt le eq ne", 2),
    **_named("add_overflows sub_overflows mul_overflows dot4", 2),
}
"""With their numbers of operands."""
MATH_FUNCTIONS = {
    **_named("sqrt floor ceil trunc roundeven exp expm1 log log1p log2 log10 exp2 cbrt erf erfc lgamma tgamma", 1),
    **_named("sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh", 1),
    **_named("pow atan2 copysign hypot nextafter", 2),
    Op.FMA: 3,
}
"""C's functions of floats. `POW` takes integers too."""
COMBINERS = (Op.ADD, Op.MUL, Op.MAXIMUM, Op.MINIMUM)
"""What a reduction, or a store that merges, may combine by."""
