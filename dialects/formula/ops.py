"""The kinds of node in a formula."""

from __future__ import annotations

from enum import StrEnum, auto


class Op(StrEnum):
    """`tree.Node` says which parts each kind has."""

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
    DERIVED = auto()
    """A value with a derivative of its own: see `build.derived`. None is left after the `aten` stage."""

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
    CENTRED_DOT4 = auto()
    """The same, with 128 taken from each unsigned byte."""
    DOT2 = auto()
    """Sums the products of the signed halves of two i32."""
    SHL_HALVES = auto()
    SHR_HALVES = auto()
    """These two shift each signed half of an i32 by itself, by a count below 16."""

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


DOTS = (Op.DOT4, Op.CENTRED_DOT4, Op.DOT2)
ARITHMETIC: dict[Op, int] = {
    **dict.fromkeys([Op.NEG, Op.ABS, Op.NOT], 1),
    **dict.fromkeys([Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.FLOORDIV, Op.MOD, Op.TRUNCDIV, Op.REM], 2),
    **dict.fromkeys([Op.MAXIMUM, Op.MINIMUM, Op.AND, Op.OR, Op.XOR, Op.SHL, Op.SHR, Op.LT, Op.LE, Op.EQ, Op.NE], 2),
    **dict.fromkeys([Op.ADD_OVERFLOWS, Op.SUB_OVERFLOWS, Op.MUL_OVERFLOWS], 2),
    **dict.fromkeys([*DOTS, Op.SHL_HALVES, Op.SHR_HALVES], 2),
}
"""With their numbers of operands."""
MATH_FUNCTIONS: dict[Op, int] = {
    **dict.fromkeys([Op.SQRT, Op.FLOOR, Op.CEIL, Op.TRUNC, Op.ROUNDEVEN, Op.EXP, Op.EXPM1, Op.LOG, Op.LOG1P], 1),
    **dict.fromkeys([Op.LOG2, Op.LOG10, Op.EXP2, Op.CBRT, Op.ERF, Op.ERFC, Op.LGAMMA, Op.TGAMMA], 1),
    **dict.fromkeys([Op.SIN, Op.COS, Op.TAN, Op.ASIN, Op.ACOS, Op.ATAN], 1),
    **dict.fromkeys([Op.SINH, Op.COSH, Op.TANH, Op.ASINH, Op.ACOSH, Op.ATANH], 1),
    **dict.fromkeys([Op.POW, Op.ATAN2, Op.COPYSIGN, Op.HYPOT, Op.NEXTAFTER], 2),
    Op.FMA: 3,
}
"""C's functions of floats. `POW` takes integers too."""
COMBINERS = (Op.ADD, Op.MUL, Op.MAXIMUM, Op.MINIMUM)
"""What a reduction, or a store that merges, may combine by."""
