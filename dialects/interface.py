"""What a program says of itself to whoever calls it, and what whoever compiles it asks for."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.irdl import irdl_attr_definition

from tensorscript.dialects.ir.attributes import AnyTerm, Fields, Misfit

INTERFACE, OPTIONS = "rt.interface", "rt.options"
"""The attributes of a program that hold them."""
IS_FIRST = "is first"
"""The slot that says whether the state is as when compiling, and not as `Interface.anticipated` has it."""


class Member(NamedTuple):
    """An attribute of an instance, or `data` of an input tensor."""

    holder: str
    name: str


class Sentinel(NamedTuple):
    """A string that the code compares with `is`, and where it first does."""

    text: str
    file: str
    line: int
    column: int
    function: str


class Output(NamedTuple):
    """A slot through which a change reaches one of the caller's objects, if the call stores into it."""

    slot: str
    holder: str
    attribute: str | None
    """What the caller assigns the value to. None if the holder is a container, and the value its counterpart."""


class Numbered(NamedTuple):
    """A class or a constant that tags refer to by number, and the fields that its objects hold, in order."""

    number: int
    meaning: AnyTerm
    fields: tuple[str, ...]


class Anticipated(NamedTuple):
    """What an attribute is expected to hold once a call has assigned it."""

    holder: str
    name: str
    later: AnyTerm


class TimedKernel(NamedTuple):
    operators: str
    shape: tuple[int | None, ...]
    """Of what it writes."""
    module: str
    source: str
    symbols: tuple[str, ...] = ()
    """The functions that it launches."""


class Choice(NamedTuple):
    kernel: str
    alternative: str
    """A member of `kernel.Alternative`."""


EVERY_KERNEL = "*"


class Lineage(NamedTuple):
    """What the tensors of one site may be computed from, without passing another site. Site 0 is any opaque tensor."""

    inputs: tuple[str, ...]
    sites: tuple[int, ...]


class Effect(StrEnum):
    """What a call may do beyond computing."""

    DEOPTIMIZES = "deoptimizes"
    """It may meet a value that it was not compiled for, and must then be undone and run again."""
    CALLS_PYTHON = "calls_python"
    PRINTS = "prints"
    DRAWS_RANDOM = "draws_random"


class AutogradUse(StrEnum):
    NONE = "none"
    """The code is right whenever eager would record nothing."""
    CONSULTED = "consulted"
    """It also depends on the grad mode, or on which inputs require grad."""
    TRACKING = "tracking"
    """It follows which tensors require grad."""


class BackwardForm(StrEnum):
    """How torch's autograd gets the gradients of a call."""

    NONE = "none"
    TAPED = "taped"
    """The call saves what `@backward` needs."""
    REPLAYED = "replayed"
    """It saves nothing but its inputs. Another program runs it again, and then its reverse."""


@dataclass(frozen=True)
class Interface:
    """`specialize` fills the first group of fields, and later passes the others."""

    reads: tuple[Member, ...] = ()
    """The attributes that the code was specialised on, and that the caller must guard."""
    distinct: tuple[tuple[str, str], ...] = ()
    """Pairs of the caller's tensors, containers or objects that the code takes to be different."""
    sentinels: tuple[Sentinel, ...] = ()
    """The code takes all strings with such a text that the caller supplies to be the interned one."""
    places: tuple[tuple[str, str], ...] = ()
    """Each site at which a call may be deoptimized, with the user's line."""
    in_torch: tuple[str, ...] = ()
    """The operators that have no definition, and that the code therefore calls in torch."""
    calls_ignored: bool = False
    """Whether it calls a function that is marked `ignore`, which may do anything."""
    only_read: tuple[str, ...] = ()
    """The containers among the inputs that calls may share, since none changes them or asks for their identity."""
    outputs: tuple[Output, ...] = ()
    numbered: tuple[Numbered, ...] = ()
    autograd: AutogradUse = AutogradUse.NONE
    requires_grad: tuple[str, ...] = ()
    """The inputs that the code takes to require grad."""
    final_grad_mode: bool | None = None
    """The grad mode that a call leaves behind, if that is another than it began with."""
    anticipated: tuple[Anticipated, ...] = ()
    """If there are any, the code also serves calls that find this later state. The slot `IS_FIRST` tells which it is.

    An object that the first call makes is a holder too, whose `__class__` is listed before its fields.
    """
    first_outputs: tuple[str, ...] = ()
    """The slots of the outputs that no call in the later state stores into."""

    backward: BackwardForm = BackwardForm.NONE
    saved: tuple[str, ...] = ()
    """The inputs that `@backward` reads."""
    lineages: tuple[Lineage, ...] = ()
    """By site: see `passes.autodiff.lineage`."""
    copied: tuple[str, ...] = ()
    """Inputs that a call changes, and of which its record must keep copies."""
    can_drop_tape: bool = False
    """Whether a replay can take the place of `@backward`."""
    written: tuple[str, ...] = ()
    """The inputs whose elements a call may change."""
    backed_up: tuple[str, ...] = ()
    """Those of which the caller must keep a copy, and put that back if the call is deoptimized."""
    unversioned: tuple[str, ...] = ()
    """Inputs whose version counter a call leaves alone even so, since it writes to them through `.data`."""
    effects: tuple[Effect, ...] = ()
    thawed: tuple[str, ...] = ()
    """Frozen inputs that the program may change after all."""
    cached: tuple[str, ...] = ()
    """The inputs that `@initialize` reads though they are not frozen."""
    kernels: tuple[TimedKernel, ...] = ()
    """If the program is profiled: what it times, by number."""
    slots: tuple[str, ...] = ()
    """The slots that belong to one call, in the order in which they lie in memory."""
    constants: tuple[str, ...] = ()
    """The slots that follow those: frozen inputs, and what the initialiser makes of them."""

    @property
    def assigned(self) -> list[Member]:
        return [Member(output.holder, output.attribute) for output in self.outputs if output.attribute is not None]

    @property
    def versioned(self) -> list[str]:
        return [name for name in self.written if name not in self.unversioned]

    @property
    def slot_positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate((*self.slots, *self.constants))}

    @property
    def changes_state(self) -> bool:
        """Whether calls must happen one after another. An operator of torch's only computes."""
        is_loud = any(effect not in (Effect.DEOPTIMIZES, Effect.CALLS_PYTHON) for effect in self.effects)
        return bool(self.outputs or self.written or self.calls_ignored or is_loud)

    @property
    def is_pure(self) -> bool:
        """Whether a call leaves no trace, and so may run at any time and any number of times."""
        has_effects = any(effect is not Effect.DEOPTIMIZES for effect in self.effects)
        return not (self.outputs or self.written or has_effects or self.final_grad_mode is not None)


@dataclass(frozen=True)
class Options:
    checked: bool = False
    """Test the bounds of every access."""
    calls_torch: bool = False
    """Leave an operator that has no definition to torch, instead of refusing it."""
    profile: bool = False
    """Time every kernel."""
    backward: BackwardForm = BackwardForm.NONE
    """What to provide for torch's autograd. A program that cannot be replayed is taped."""
    anticipates: bool = False
    """Also serve the state that the call leaves behind, if that takes little more code."""
    can_trace: bool = False
    """The entry is a trace that can be extended, so a call that is sure to fail a guard needs no code."""
    weights: tuple[str, ...] = ()
    """The inputs that seldom change, so that what is made of them may be kept from call to call."""
    choices: tuple[Choice, ...] = ()
    """The kernels that take another schedule than the cost model's."""
    replays: int = 0
    """Compile, in place of the program, the replay that gives its derivatives of this order."""
    cuts: bool = False
    """Let the first replay stop at the results that its seeds name, and give their gradients."""


@irdl_attr_definition
class InterfaceAttr(Fields[Interface]):
    """What the caller of a program must guard, supply and do with its results."""

    name = INTERFACE

    def check(self) -> None:
        slots = (*self.data.slots, *self.data.constants)
        if len(set(slots)) < len(slots):
            raise Misfit("a slot is listed twice")


@irdl_attr_definition
class OptionsAttr(Fields[Options]):
    """How a program is to be compiled."""

    name = OPTIONS


def interface_of(program: ModuleOp) -> Interface:
    attribute = program.attributes.get(INTERFACE)
    return attribute.data if isinstance(attribute, InterfaceAttr) else Interface()


def set_interface(program: ModuleOp, interface: Interface) -> None:
    program.attributes[INTERFACE] = InterfaceAttr.of(interface)


def extend_interface(program: ModuleOp, **fields: object) -> None:
    set_interface(program, replace(interface_of(program), **fields))  # type: ignore[arg-type]


def options_of(program: ModuleOp) -> Options:
    attribute = program.attributes.get(OPTIONS)
    return attribute.data if isinstance(attribute, OptionsAttr) else Options()


def set_options(program: ModuleOp, options: Options) -> None:
    if options == Options():
        program.attributes.pop(OPTIONS, None)
    else:
        program.attributes[OPTIONS] = OptionsAttr.of(options)
