"""Random sessions: what Python does to a small module, its arguments and its results, between calls and during them.

Each is the text of a file that defines `make()`, and `calls()`, which lists statements. They run once beside the eager
module and once beside the compiled one, where `m` is the module, `x` and `y` are its arguments and `r` its last results.
After each statement all of these must be equal.
"""

import random
import textwrap
import threading
import time
import warnings

import torch
from drawn_gradients import draw_order
from oracle import assert_close
from programs import assert_same_requires_grad

PRELUDE = """\
import numpy as np
import torch
from torch import nn

FAMILY, C, SCALE = "sessions", {channels}, 2.0


def data(seed, *shape):
    return torch.randint(-4, 5, shape, generator=torch.Generator().manual_seed(seed)) / 2


def filled(module, seed):
    for number, tensor in enumerate(module.state_dict().values()):
        tensor.copy_(data(seed + number, *tensor.shape))
    return module.eval()


def states(module, seed):
    return {{name: data(seed + len(name), *tensor.shape) for name, tensor in module.state_dict().items()}}


def resized(tensor, *shape):
    assert not tensor.is_shared(), "torch crashes when it grows shared memory"
    return tensor.resize_(*shape)


def gradients(m, x, y):
    sources = [tensor for tensor in (x, y, *m.parameters()) if tensor.requires_grad]
    with torch.enable_grad():
        losses = [result.square().sum() for result in m(x, y) if result.requires_grad]
        return torch.autograd.grad(losses, sources, allow_unused=True) if losses else ()


def shifted(x):
    return x + 1


class Config:
    def __init__(self):
        self.temperature = 1.0


class Model(nn.Module):
    factor = 1

    def __init__(self):
        super().__init__()
        self.layer, self.inner = nn.Linear(C, C), nn.Sequential(nn.Linear(C, C, bias=False), nn.ReLU())
        self.gain = nn.Parameter(torch.zeros(C))
        self.register_buffer("table", torch.zeros(4, C))
        self.register_buffer("total", torch.zeros(C))
        self.offset, self.steps, self.config = 1, [1, 2], Config()

    def forward(self, x, y):
        out = []
{body}
        return out


def make():
    return filled(Model(), 0)


def calls():
    return [{statements}]
"""
VIEWS = ["x", "x[1:]", "x.t()", "x.view(-1)", "y[::2]", "x.detach()", "self.table[1]", "self.total", "out[0][:1]"]
VALUES = [
    *("self.layer(x)", "self.layer(x) + y", "self.inner(x)", "self.inner(x.detach()) * y", "x * self.gain"),
    *("x + self.table.sum(0)", "(self.gain * 2 + self.table[0]) * y", "x * SCALE", "shifted(y)", "x + self.offset"),
    *("y * self.steps[-1] + len(self.steps)", "x / self.config.temperature", "y * self.factor", "x > y"),
    "self.total.add_(y.detach()) * 2",
]
WEIGHTS = ["m.layer.weight", "m.layer.bias", "m.inner[0].weight", "m.gain", "m.table", "m.total"]
ON_TENSORS = [
    *(
        "array = None; {t}.share_memory_()",
        "{t}.neg_()",
        "{t}.data.add_(1)",
        "{t}.detach().numpy()[...] *= -1",
        "{t}[..., 0] = 3",
    ),
    *("{t}.data = data({seed}, *{t}.shape)", "{t}.data = {t}.data.clone()", "{t}.copy_(data({seed}, *{t}.shape))"),
    *("array = {t}.detach().numpy()", "array += 1", "alias = {t}.detach()", "alias += 1", "array = alias = None"),
]
"""Sharing moves the memory, which would leave an array of it dangling in eager too."""
ON_ARGUMENTS = [
    *("resized(x, 5000, C).copy_(data({seed}, 5000, C)).resize_(3, C)", "x = data({seed}, 5, C)"),
    *("x.requires_grad_()", "y.requires_grad_()", "x = x.detach()", "y = x[0]", "x = data({seed}, C, 3).t()"),
    *("resized({r}, 3000).copy_(data({seed}, 3000))", "{r}.zero_()", "r = r[:1]", "y = {r}.flatten()[:C].float()"),
]
ON_MODULES = [
    *(
        "m.load_state_dict(states(m, {seed}))",
        "m.layer.load_state_dict(states(m.layer, {seed}))",
        "array = None; m.share_memory()",
    ),
    *("m.layer = own(filled(nn.Linear(C, C), {seed}))", "m.inner[1] = nn.Hardtanh().eval()", "m.layer.bias = None"),
    *("m.gain = own(nn.Parameter(data({seed}, C)))", "m.table = data({seed}, 2, C)", "m.gain.requires_grad_(False)"),
    *(
        "m.offset += 1",
        "m.offset = 0.5",
        "m.steps.append({seed} % 5)",
        "m.config.temperature *= 2",
        "m.double().float()",
    ),
]
ON_GLOBALS = ["SCALE = -SCALE", "shifted = torch.neg", "Model.factor += 1"]
"""A file keeps the values that these had."""
CALLS = ["r = m(x, y)", "r = m(x, y)", "with torch.enable_grad(): r = m(x, y)", "r = race(lambda: m(x, y), {t})"]
GRADIENT, GRADIENT_SHARE = "g = gradients(m, x.requires_grad_(), y)", 0.1
SWAPS = 12


def race(call, tensor):
    """Call while another thread keeps moving a tensor's values to new memory, and spoils what that frees."""

    def swap():
        for _ in range(SWAPS):
            tensor.data = tensor.data.clone()
            torch.full_like(tensor, torch.nan)
            time.sleep(0)

    first = call()
    (thread := threading.Thread(target=swap)).start()
    try:
        for _ in range(SWAPS):
            assert_close(call(), first, where="a result during the swaps")
    finally:
        thread.join()
    return first


def call_then_swap(call, tensor):
    """What `race` comes to. Eager itself would not survive it."""
    result = call()
    tensor.data = tensor.data.clone()
    return result


def _start(names, is_frozen=False):
    """The globals of a program, with what its statements use."""

    def own(part):
        return part.requires_grad_(not is_frozen)

    scope = names["make"].__globals__
    scope.update(m=scope["make"](), x=scope["data"](1, 3, scope["C"]), y=scope["data"](2, scope["C"]), r=[], g=())
    scope.update(own=own, race=call_then_swap)
    return scope


def _seen(scope):
    return {name: scope[name] for name in ("x", "y", "r", "g")} | {"state": dict(scope["m"].state_dict())}


def eager_error(source):
    """None if a session is fit to compare; else what it raises."""
    names = {}
    try:
        with torch.no_grad(), warnings.catch_warnings(action="error"):
            exec(source, names)
            scope = _start(names)
            for statement in scope["calls"]():
                exec(statement, scope)
    except Exception as error:
        return error
    return None


def generate(seed, with_gradients=False):
    draw = random.Random(seed)
    channels, results = draw.choice([3, 16, 40, 130]), draw.sample(VALUES, 3) + draw.sample(VIEWS, draw.randrange(3))
    body = textwrap.indent("\n".join(f"out.append({result})" for result in results), " " * 8)
    # A call that adds to the state gives another result each time, and its stores could be lost in a race.
    calls = [call for call in CALLS if "race" not in call or "add_" not in body]

    def program(statements):
        return PRELUDE.format(channels=channels, body=body, statements=", ".join(map(repr, statements)))

    def extend(statements, forms):
        for _ in range(8):
            result = f"r[{draw.randrange(len(results))}]"
            tensor = draw.choice([*WEIGHTS, "x", "y", result, result])
            statement = draw.choice(forms).format(t=tensor, r=result, seed=draw.randrange(99))
            if eager_error(program([*statements, statement, CALLS[0], CALLS[2]])) is None:
                return [*statements, statement]
        return statements

    statements = extend([], calls)
    for _ in range(4):
        for _ in range(draw.randint(1, 3)):
            statements = extend(
                statements, draw.choice([ON_TENSORS, ON_TENSORS, ON_ARGUMENTS, ON_MODULES + ON_GLOBALS])
            )
        statements = extend(statements, calls)
        if with_gradients or draw_order(seed, GRADIENT_SHARE):
            statements = extend(statements, [GRADIENT])
    return program(statements)


def compare(eager_names, names, compile, way):
    """Each side has the program's names to itself."""
    theirs, ours = (_start(each, way == "freeze") for each in (eager_names, names))
    theirs["own"](theirs["m"])
    ours.update(m=compile(ours["m"], (ours["x"], ours["y"])), race=race)
    for statement in theirs["calls"]():
        if way == "load" and statement in ON_GLOBALS:
            continue
        exec(statement, theirs)
        exec(statement, ours)
        assert_close(_seen(ours), _seen(theirs), where=f"after `{statement}`, seen")
        assert_same_requires_grad(_seen(ours), _seen(theirs))
