"""Small classes that the models of several test files hold and return."""

import enum
from typing import NamedTuple

from torch import Tensor


class Mode(enum.Enum):
    PLAIN = 1
    SCALED = 2


class Output(NamedTuple):
    value: Tensor
    calls: int
