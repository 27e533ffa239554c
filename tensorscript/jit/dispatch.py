"""Runs the variant that fits a call, with whatever care its effects need."""

from __future__ import annotations

import sys
import threading
from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

from tensorscript.dialects.torch_version import loaded_torch
from tensorscript.jit import bridge, callbacks, writes
from tensorscript.jit.bridge import NO_MATCH, NativeCall
from tensorscript.jit.locks import Locks, RunningCalls
from tensorscript.jit.objects import Array
from tensorscript.jit.services import Deoptimization
from tensorscript.jit.variants import BoundPlan, Variant

MOST_VARIANTS = 64
"""Of each kind. The oldest is then dropped, so that a call need not try ever more guards."""


class _Impure(NamedTuple):
    variant: Variant
    locks: Locks | None
    run: NativeCall


class Dispatcher:
    """The variants of one entry point. They are of three kinds:

    - A pure variant leaves no trace. The runtime tries these in one native call, without any lock.
    - A live variant is a pure one of a frozen module that reads weights which are not sealed. Its calls are counted,
      so that `load_state_dict` can wait for them.
    - An impure variant runs under the locks of the state that it may change.
    """

    def __init__(self) -> None:
        self._pure: list[BoundPlan] = []
        self._live: list[BoundPlan] = []
        self._impure: list[_Impure] = []
        self._run_native, self._run_live = bridge.dispatcher(self._pure), bridge.dispatcher(self._live)
        self._live_threads: list[int] = []
        self.run_pure: NativeCall = self._run_native
        """Tries the pure and the live variants, and gives `NO_MATCH` if none fits."""

    def variants(self) -> list[Variant]:
        return [each.variant for each in self._pure + self._live] + [each.variant for each in self._impure]

    def add(self, variant: Variant, locks: Locks, live_calls: RunningCalls | None) -> None:
        if not variant.interface.is_pure:
            if callbacks.are_needed(variant):
                callbacks.connect(variant.services)
            is_locked = variant.interface.changes_state or (live_calls is not None and variant.reads_state)
            added = _Impure(variant, locks if is_locked else None, bridge.dispatcher([variant.plan]))
            self._impure = [*self._impure[-MOST_VARIANTS:], added]
        elif live_calls is not None and variant.reads_state:
            self._live_threads, self.run_pure = live_calls.threads, self._run_pure_or_live
            self._live[:] = [*self._live[-MOST_VARIANTS:], variant.plan]
        else:
            self._pure[:] = [*self._pure[-MOST_VARIANTS:], variant.plan]

    def take_new_plan(self, variant: Variant) -> None:
        for plans in (self._pure, self._live):
            plans[:] = [variant.plan if plan.variant is variant else plan for plan in plans]
        self._impure = [
            each._replace(run=bridge.dispatcher([variant.plan])) if each.variant is variant else each
            for each in self._impure
        ]

    def drop(self, variant: Variant) -> None:
        for plans in (self._pure, self._live):
            plans[:] = [plan for plan in plans if plan.variant is not variant]
        self._impure = [each for each in self._impure if each.variant is not variant]

    def drop_all(self) -> None:
        self._pure.clear()
        self._live.clear()
        self._impure = []
        self.run_pure = self._run_native

    def _run_pure_or_live(self, *arguments: object) -> object:
        if self._pure and (result := self._run_native(*arguments)) is not NO_MATCH:
            return result
        threads, thread = self._live_threads, threading.get_ident()
        try:
            threads.append(thread)
            return self._run_live(*arguments)
        finally:
            threads.remove(thread)

    def run(self, arguments: Sequence[object], log: callbacks.CallbackLog, unaliased: Sequence[Array]) -> object:
        """Try all variants. `unaliased` are the arguments that no longer overlap another, since one was copied."""
        result = self.run_pure(*arguments)
        if result is not NO_MATCH:
            return result
        for impure in self._impure:
            with nullcontext() if impure.locks is None else impure.locks.held():
                # Whoever held the locks may have dropped it.
                if (
                    impure in self._impure
                    and (result := _run_impure(impure, arguments, log, unaliased)) is not NO_MATCH
                ):
                    break
        return result


def _run_impure(
    impure: _Impure, arguments: Sequence[object], log: callbacks.CallbackLog, unaliased: Sequence[Array]
) -> object:
    variant, interface = impure.variant, impure.variant.interface
    with log.running(variant) if callbacks.are_needed(variant) else nullcontext():
        result = _run_writing(impure, arguments, unaliased) if interface.written else impure.run(*arguments)
    if result is not NO_MATCH and interface.final_grad_mode is not None and loaded_torch():
        sys.modules["torch"].set_grad_enabled(interface.final_grad_mode)
    return result


def _run_writing(impure: _Impure, arguments: Sequence[object], unaliased: Sequence[Array]) -> object:
    variant, interface = impure.variant, impure.variant.interface
    written = variant.tensors_of(interface.written, arguments)
    versioned = variant.tensors_of(interface.versioned, arguments) if interface.unversioned else written
    writes.check_writable(written, unaliased)
    read_only = writes.back_up_inference_tensors(written.values())
    backups = writes.back_up(variant.tensors_of(interface.backed_up, arguments).values())
    recordings = variant.services.sealed = []
    try:
        result = impure.run(*arguments)
    except Deoptimization:
        writes.restore(backups)
        raise
    except BaseException:
        writes.bump_versions(versioned.values())
        raise
    finally:
        variant.services.sealed = None
    if result is not NO_MATCH:
        writes.bump_versions(versioned.values())
        for recording in recordings:
            recording.accept_versions()
        writes.require_unchanged(read_only)
    return result
