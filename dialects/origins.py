"""Which operators a statement came from. This survives `specialize`, fusion and outlining."""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from xdsl.irdl import irdl_attr_definition

from tensorscript.dialects.ir.attributes import Misfit, Spelt, Typed
from tensorscript.dialects.terms import Term, spell


class Role(StrEnum):
    """What a statement does for its operator, where a pass or a reader of profiles needs to know."""

    POOL = "pool"
    """It reduces windows of one tensor, each channel by itself."""
    INT8 = "int8"
    """It is part of a quantized product."""
    QUANTIZE = "quantize"
    ROW_LEVELS = "row_levels"
    """It chooses how each row of a tensor is to be quantized."""
    DEQUANTIZE = "dequantize"
    DECODE = "decode"
    """It gives the elements of a weight that is kept as codes. It is to be fused, and never stored for long."""
    PACK = "pack"
    """It copies an operand into the order in which a kernel reads it, as do the next three."""
    PAD = "pad"
    TRANSPOSE = "transpose"
    WINDOWS = "windows"
    GRADIENT = "gradient"
    """It belongs to the reverse sweep."""
    SNAPSHOT = "snapshot"
    """It keeps elements that are about to be overwritten, for the reverse sweep or for a deoptimization."""
    WINOGRAD_WEIGHT = "winograd_weight"
    WINOGRAD_TAPS = "winograd_taps"
    """It finds the filters that all but ignore a pixel."""
    WINOGRAD_INPUT = "winograd_input"
    WINOGRAD_RANGE = "winograd_range"
    """It finds how much the inputs of each tile differ in size."""
    WINOGRAD_PRODUCT = "winograd_product"
    WINOGRAD_OUTPUT = "winograd_output"


class Origin(NamedTuple):
    operator: str
    """Its name in the table of operators, for `operators.find`. Empty for what belongs to no operator."""
    role: Role | None = None

    @property
    def title(self) -> str:
        """For people."""
        short = self.operator.rsplit(".", 1)[-1]
        if self.role is Role.GRADIENT:
            return f"{short}_backward" if short else "backward"
        if self.role is Role.INT8:
            return f"int8_{short}"
        return short if self.role in (None, Role.POOL) else str(self.role)


_ORIGIN = re.compile(rf"([\w.]*)(?::({'|'.join(Role)}))?")


@dataclass(frozen=True)
class Origins(Spelt):
    """Those of a statement, which are several once it is fused. That of a product comes first."""

    parts: tuple[Origin, ...] = ()

    @staticmethod
    def of(operator: str, role: Role | None = None) -> Origins:
        return Origins((Origin(operator, role),))

    def __add__(self, other: Origins) -> Origins:
        return Origins(tuple(dict.fromkeys(self.parts + other.parts)))

    @property
    def first(self) -> Origins:
        return Origins(self.parts[:1])

    @property
    def rest(self) -> Origins:
        return Origins(self.parts[1:])

    def helper(self, role: Role) -> Origins:
        """For a statement that a pass adds, to do a part of this one's work."""
        return Origins.of(self.parts[0].operator if self.parts else "", role)

    def has(self, *roles: Role) -> bool:
        return any(part.role in roles for part in self.parts)

    @property
    def title(self) -> str:
        return "+".join(dict.fromkeys(part.title for part in self.parts))

    def as_term(self) -> Term:
        return "+".join(operator if role is None else f"{operator}:{role}" for operator, role in self.parts)

    @classmethod
    def of_term(cls, term: Term) -> Origins:
        found = [_ORIGIN.fullmatch(part) for part in term.split("+") if part] if isinstance(term, str) else [None]
        if not all(found):
            raise Misfit(f'expected operators and their roles, as in "conv2d:pack+relu", not {spell(term)}')
        return cls(tuple(Origin(part[1], Role(part[2]) if part[2] else None) for part in found if part))


@irdl_attr_definition
class OriginsAttr(Typed[Origins]):
    """The operators behind a statement, each with its role if it has one: `"conv2d+relu"`, `"linear:quantize"`."""

    name = "aten.origins"
