"""What the stand-ins need of the objects that they are given.

These types are for mypy and the reader. The frontend may not import torch, so torch's classes are described by the
members that are used.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Protocol, Self, TypeAlias, TypeVar

T = TypeVar("T")
K = TypeVar("K")
R = TypeVar("R")
K_contra = TypeVar("K_contra", contravariant=True)
T_co = TypeVar("T_co", covariant=True)

Function: TypeAlias = Callable[..., object]
"""A user's function that is given whatever arguments its caller got."""
Shape: TypeAlias = tuple[int, ...]


class Ordered(Protocol):
    def __lt__(self, other: Self, /) -> bool: ...


OrderedT = TypeVar("OrderedT", bound=Ordered)


class Indexable(Protocol[K_contra, T_co]):
    def __getitem__(self, key: K_contra, /) -> T_co: ...


class Descriptor(Protocol):
    def __get__(self, instance: object, owner: type, /) -> object: ...


class Tensor(Protocol):
    shape: Shape
    ndim: int
    dtype: object
    requires_grad: bool
    grad: Tensor | None

    def __len__(self) -> int: ...
    def __int__(self) -> int: ...
    def __getitem__(self, index: object) -> Tensor: ...
    def __add__(self, other: Tensor | float) -> Tensor: ...
    def __radd__(self, other: float) -> Tensor: ...
    def __sub__(self, other: Tensor) -> Tensor: ...
    def __and__(self, other: Tensor) -> Tensor: ...
    def __or__(self, other: Tensor) -> Tensor: ...
    def __invert__(self) -> Tensor: ...
    def __eq__(self, other: object) -> Tensor: ...  # type: ignore[override]
    def __ne__(self, other: object) -> Tensor: ...  # type: ignore[override]
    def __le__(self, other: Tensor) -> Tensor: ...
    def __gt__(self, other: Tensor) -> Tensor: ...
    def dim(self) -> int: ...
    def numel(self) -> int: ...
    def is_floating_point(self) -> bool: ...
    def requires_grad_(self, requires_grad: bool) -> Tensor: ...
    def detach(self) -> Tensor: ...
    def detach_(self) -> Tensor: ...
    def zero_(self) -> Tensor: ...
    def clone(self) -> Tensor: ...
    def copy_(self, source: Tensor) -> Tensor: ...
    def is_complex(self) -> bool: ...
    def size(self, dim: int) -> int: ...
    def view(self, size: Shape) -> Tensor: ...
    def select(self, dim: int, index: int) -> Tensor: ...
    def narrow(self, dim: int, start: int, length: int) -> Tensor: ...
    def contiguous(self) -> Tensor: ...
    def new_ones(self, size: Shape) -> Tensor: ...
    def new_zeros(self, size: Shape) -> Tensor: ...
    def transpose(self, dim0: int, dim1: int) -> Tensor: ...
    def unflatten(self, dim: int, sizes: Shape) -> Tensor: ...
    def unsqueeze(self, dim: int) -> Tensor: ...
    def masked_fill(self, mask: Tensor, value: float) -> Tensor: ...
    def minimum(self, other: Tensor) -> Tensor: ...
    def clamp_min(self, min: float) -> Tensor: ...
    def all(self, dim: int = ...) -> Tensor: ...
    def any(self, dim: int) -> Tensor: ...
    def max(self) -> Tensor: ...
    def mean(self) -> Tensor: ...
    def sum(self, dim: int = ..., keepdim: bool = ..., *, dtype: object = ...) -> Tensor: ...
    def cumsum(self, dim: int) -> Tensor: ...
    def norm(self, p: float, dim: int) -> Tensor: ...
    def bool(self) -> Tensor: ...


Hook: TypeAlias = tuple[Function, bool, bool]
"""A hook, whether it takes keyword arguments, and whether it is called even if `forward` raises."""


class CallableModule(Protocol):
    """A module as compiled code sees it."""

    forward: Function
    _call_impl: Function
    _forward_pre_hooks: Sequence[Hook]
    _forward_hooks: Sequence[Hook]


class FunctionModule(Protocol):
    function: Function


class ParametrizedModule(Protocol):
    parametrizations: Mapping[str, Callable[[], Tensor]]


class Constraint(Protocol):
    def check(self, value: Tensor) -> Tensor: ...


class Distribution(Protocol):
    arg_constraints: Mapping[str, Constraint]
    support: Constraint
    _batch_shape: Shape
    _event_shape: Shape
    _validate_args: object

    def _tensorscript_divergence(self, other: Distribution) -> Tensor: ...


class Linear(Protocol):
    weight: Tensor
    bias: Tensor | None


class LayerNorm(Protocol):
    eps: float

    def __call__(self, input: Tensor) -> Tensor: ...


class Attention(Protocol):
    """`nn.MultiheadAttention`."""

    training: bool
    batch_first: bool
    add_zero_attn: bool
    _qkv_same_embed_dim: bool
    embed_dim: int
    num_heads: int
    dropout: float
    in_proj_weight: Tensor | None
    in_proj_bias: Tensor | None
    q_proj_weight: Tensor | None
    k_proj_weight: Tensor | None
    v_proj_weight: Tensor | None
    bias_k: Tensor | None
    bias_v: Tensor | None
    out_proj: Linear


class EncoderLayer(Protocol):
    """`nn.TransformerEncoderLayer`."""

    training: bool
    norm_first: bool
    activation_relu_or_gelu: int
    self_attn: Attention
    norm1: LayerNorm
    norm2: LayerNorm
    linear1: Linear
    linear2: Linear

    def __call__(
        self, src: Tensor, src_mask: Tensor | None, src_key_padding_mask: Tensor | None, is_causal: bool | None
    ) -> Tensor: ...
    def modules(self) -> Iterator[object]: ...
    def _sa_block(self, x: Tensor, mask: Tensor | None, padding: Tensor | None, is_causal: bool) -> Tensor: ...
    def _ff_block(self, x: Tensor) -> Tensor: ...


class Encoder(Protocol):
    """`nn.TransformerEncoder`."""

    layers: Sequence[EncoderLayer]
    norm: LayerNorm | None
