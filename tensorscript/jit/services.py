"""What the runtime leaves to Python during a call. `backend.runtime.python.Service` is the other side."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tensorscript.backend.runtime.calls import Request
from tensorscript.backend.runtime.python import Service
from tensorscript.dialects import abi
from tensorscript.dialects.abi import Kind, Status
from tensorscript.dialects.errors import CompileError
from tensorscript.dialects.interface import Member, Numbered
from tensorscript.dialects.operators.core.complex import COMPLEX_NUMBER, COMPLEX_TENSOR
from tensorscript.dialects.operators.core.sparse import SPARSE_MATRIX
from tensorscript.dialects.terms import UNDEFINED, Ref, Term
from tensorscript.dialects.torch_version import loaded_torch
from tensorscript.frontend import containers, library, sparse
from tensorscript.frontend.program import ROOT, Program
from tensorscript.frontend.standins.objects import Variables
from tensorscript.jit import bridge, grads, reports, results, sets, words
from tensorscript.jit.objects import store_attribute

if TYPE_CHECKING:
    from tensorscript.jit.autograd import Recording
    from tensorscript.jit.histories import Continuation, Sweeps

RequestHandler: TypeAlias = Callable[[Any], object]
"""It answers one kind of `Request`, from whatever compiled code has sent with it."""
_KIND_MASK = 0xFF
"""The lowest byte of a tag is its `Kind`."""


class Deoptimization(Exception):
    """A call has met a value that its variant was not compiled for. It has left no trace, and must be run again."""

    def __init__(self, site: str, found: object, services: Services) -> None:
        super().__init__(site)
        self.site = site
        self.found: Any = found
        self.services = services
        """These tell which variant it was."""


def _draw_seed(_: None) -> int:
    if (torch := loaded_torch()) is not None:
        return int(torch.empty((), dtype=torch.int64).random_())
    return int(np.random.randint(1 << 62))


def _describe(subject: tuple[object, bool]) -> str:
    tensor, wants_repr = subject
    return repr(tensor) if wants_repr else str(tensor)


class Services:
    """Those of one variant. The runtime calls this object, with the GIL."""

    def __init__(self, program: Program, numbered: Sequence[Numbered]) -> None:
        self._program = program
        self._numbered = {entry.number: entry for entry in numbered}
        self.kept: dict[str, int] = {}
        """Where in the list of kept objects each instance is."""
        self.assigned: dict[int, Member] = {}
        """By position among the outputs."""
        self.new_leaves: grads.NewLeaves | None = None
        self.on_request: dict[int, RequestHandler] = {
            Request.SEED: _draw_seed,
            Request.DESCRIBE: _describe,
            Request.REPORT: lambda report: reports.issue(reports.Report(*report), program.python_classes),
        }
        self.sealed: list[Recording] | None = None
        """If this is a list, the recordings of calls are added to it."""
        self._sweeps: Sweeps | None = None
        self._earlier: Callable[[], Continuation | None] = lambda: None

    def differentiate_by(self, sweeps: Sweeps, earlier: Callable[[], Continuation | None] = lambda: None) -> None:
        """If the calls are reverse sweeps themselves, `earlier` tells of which call the present one is."""
        self._sweeps, self._earlier = sweeps, earlier

    def __call__(self, service: int, kept: list[object], first: Any, second: Any) -> object:
        """`Service` says what the two arguments are."""
        # Cases are tried in order, and every step of training takes the first ones.
        match service:
            case Service.RECORD:
                from tensorscript.jit.autograd import Recording

                assert self._sweeps is not None
                return Recording(self._sweeps, self._earlier(), first)
            case Service.ANNOUNCE:
                recording, names = first
                return recording.announce(names, *second)
            case Service.SET_HISTORY:
                (recording, tensor), (history, name) = first
                recording.set_history(tensor, history, name, *second)
                if self.new_leaves is not None:
                    self.new_leaves.note(tensor)
            case Service.SEAL:
                recording, record = first
                if self.sealed is not None:
                    self.sealed.append(recording)
                return recording.seal(record, *second)
            case Service.CREATE:
                return self._create(kept, first, second)
            case Service.FILL:
                item, tag = first
                self._fill(item, tag, second)
            case Service.STORE:
                self._store(kept, first, second)
            case Service.FAIL:
                if self.new_leaves is not None:
                    self.new_leaves.forget()
                raise self._failure(*first, *second)
            case Service.REQUEST:
                return self.on_request[first](second)
            case Service.LEARN_BFLOAT16:
                bridge.bfloat16_of_arrays()
            case Service.WATCH:
                return words.watch(first)
            case Service.VIEW:
                return results.view(*first, *second)
            case Service.ARRAY_VIEW:
                return results.array_view(*first, *second)
            case Service.DETACHED_VIEW:
                return results.view(*first, *second).detach()
            case Service.TRACKED_VIEW:
                with sys.modules["torch"].enable_grad():
                    return results.view(*first, *second)
        return None

    def _store(self, kept: list[object], position: int, value: Any) -> None:
        if self.new_leaves is not None and position == self.new_leaves.position:
            self.new_leaves.deliver(value)
            return
        holder, name = self.assigned[position]
        if name == "grad" and library.is_tensor(owner := kept[self.kept[holder]]):
            if isinstance(owner, np.ndarray) and value is not None and holder.startswith(f"{ROOT}."):
                raise CompileError(f"without torch, {holder} is an array, and cannot keep a `grad` for the next call")
            grads.assign(owner, value)
        else:
            store_attribute(kept[self.kept[holder]], name, value)

    def _create(self, kept: list[object], tag: int, items: Any) -> object:
        kind, numbered = Kind(tag & _KIND_MASK), self._numbered.get(tag >> abi.NUMBER_SHIFT)
        if kind is Kind.TENSOR:
            return items[()]  # NumPy's scalar, from an array without dimensions.
        if numbered is None:
            if kind is Kind.DICT:
                return {}
            return set() if kind is Kind.SET else UNDEFINED
        meaning = numbered.meaning
        if kind is Kind.SET:
            return sets.frozen(items)
        if isinstance(meaning, Ref) and meaning.symbol in self.kept:
            return kept[self.kept[meaning.symbol]]
        if kind is Kind.TUPLE and meaning in (COMPLEX_NUMBER, COMPLEX_TENSOR):
            return results.complex_value(*items)
        if kind is Kind.TUPLE and meaning == SPARSE_MATRIX:
            return sparse.matrix_of(sparse.Parts(*items))
        return self._create_named(kind, meaning, items)

    def _create_named(self, kind: Kind, meaning: Term, items: Any) -> object:
        found = results.python_object(meaning, self._program)
        if kind is Kind.STATIC and found is not Variables:
            return found
        # The name may come from a saved module, which must not get to call whatever it likes.
        if isinstance(found, type) and found is not Variables:
            if kind is not Kind.TUPLE:
                return results.allocate(found)
            if found in (slice, range):
                return found(*items)
            if issubclass(found, tuple):
                return results.allocate(found, items)
        raise CompileError(results.NOT_FOR_PYTHON)

    def _fill(self, item: Any, tag: int, parts: tuple[object, ...]) -> None:
        match tag & _KIND_MASK:
            case Kind.SET:
                sets.fill(item, parts)
            case Kind.LIST:
                containers.refill(item, parts)
            case Kind.OBJECT:
                for name, value in zip(self._numbered[tag >> abi.NUMBER_SHIFT].fields, parts):
                    if value is not UNDEFINED:
                        containers.set_field(item, name, value)
            case _:
                containers.refill(item, dict(zip(parts[::2], parts[1::2])))

    def _failure(self, status: int, name: str, message: str | int | None, payload: object) -> BaseException:
        if status == Status.DEOPTIMIZED:
            # In place of a message, the runtime sends how many reports the run has issued.
            reports.set_deoptimized_count(int(message or 0))
            return Deoptimization(name, payload, self)
        if status == Status.RAISED:
            return results.exception(name, str(message or ""), payload)
        if status == Status.INTERRUPTED:
            return TypeError("a function that is left to Python returned a value that compiled code cannot take")
        return MemoryError("compiled code could not allocate memory")
