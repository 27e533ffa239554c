"""Running an operator in torch, for compiled code that has no definition of it."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence

from tensorscript.dialects.errors import CompileError, MissingOperator
from tensorscript.dialects.operators import in_torch
from tensorscript.frontend.signature import Unusable, tensor_info
from tensorscript.jit.compile_log import warn_once
from tensorscript.jit.objects import is_torch_tensor


def _for_the_border(name: str, result: object, complex_places: object) -> object:
    if isinstance(result, tuple) and isinstance(complex_places, tuple):
        return tuple(_for_the_border(name, *pair) for pair in zip(result, complex_places, strict=True))
    if isinstance(result, tuple) and type(result) is not tuple:
        raise MissingOperator(f"the operator {name} is not supported: its fake kernel does not describe its result")
    if not is_torch_tensor(result):
        return result
    tensor = sys.modules["torch"].view_as_real(result.resolve_conj()) if complex_places else result
    try:
        tensor_info(tensor)
    except Unusable as error:
        raise MissingOperator(f"the operator {name} is not supported: its result {error}") from None
    return tensor


class TorchCall:
    def __init__(self, name: str) -> None:
        if (found := in_torch.find(name)) is None:
            raise MissingOperator(f"the operator {name} runs in torch, where it is not registered")
        self.__name__, self.operator = name, found

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TorchCall) and other.__name__ == self.__name__

    def __hash__(self) -> int:
        return hash(self.__name__)

    def __call__(
        self, written: Sequence[int | str], complex_places: object, /, *arguments: object, **keywords: object
    ) -> tuple[object, ...]:
        """The result, and the new value of each argument that is `written`. The arguments stay as they are."""
        given: dict[int | str, object] = dict([*enumerate(arguments), *keywords.items()])
        if list(written) != [
            key for key in self.operator.written(len(arguments), [*keywords]) if given[key] is not None
        ]:
            raise CompileError(f"the schema of {self.__name__} has changed since it was compiled: empty the cache")
        given |= {key: tensor.clone() for key in written if is_torch_tensor(tensor := given[key])}
        positional = [given[position] for position in range(len(arguments))]
        result = self.operator.function(*positional, **{key: given[key] for key in keywords})
        return _for_the_border(self.__name__, result, complex_places), *map(given.get, written)


def announce(names: Iterable[str]) -> None:
    for name in names:
        warn_once(f"{name} will run in torch: it is not compiled, and cannot be used without torch")
