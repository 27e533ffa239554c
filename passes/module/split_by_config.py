"""The `split-by-config` pass."""

from __future__ import annotations

import difflib
from collections import defaultdict
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import builtin
from xdsl.passes import ModulePass

from tensorscript.dialects import module
from tensorscript.dialects.errors import CompileError
from tensorscript.dialects.ir.builder import create
from tensorscript.passes.module.classes import Classes
from tensorscript.passes.module.layers import ACTIVATIONS, CONFIG, WEIGHTS, Config, may_change, remove_config


def unknown_path(path: str, known: list[str]) -> str:
    close = difflib.get_close_matches(path, known, 1)
    return f"there is no submodule '{path}' to give a config to" + (f": did you mean '{close[0]}'?" if close else "")


def _parse(entry: str) -> tuple[str, Config | None]:
    path, separator, text = entry.rpartition("=")
    activation, _, weight = text.partition("/")
    if not separator or not (text == "none" or (activation in ACTIVATIONS and weight in WEIGHTS)):
        raise CompileError(f"expected PATH=none or PATH={'|'.join(ACTIVATIONS)}/{'|'.join(WEIGHTS)}, not '{entry}'")
    return path, None if text == "none" else Config(activation, weight)


def _changed_slots(classes: Classes) -> dict[module.InstanceOp, set[str]]:
    """The slots that the program writes to. They stay float, but the same slot of another instance need not."""
    found = defaultdict(set)
    for op in (op for method in classes.methods() for op in method.walk() if isinstance(op, module.GetAttrOp)):
        if may_change(op.result):
            for instance in classes.instances_at(op.object):
                found[instance].add(op.member.data)
    return found


def _nearest_configs(
    paths: dict[str, module.InstanceOp], given: dict[str, Config | None]
) -> dict[module.InstanceOp, Config | None]:
    """For each module, the config of its nearest ancestor that has one. A shared module has several lines of them."""
    chosen: dict[module.InstanceOp, Config | None] = {}
    distances: dict[module.InstanceOp, int] = {}
    for path, instance in paths.items():
        parts = path.split(".") if path else []
        for distance in range(len(parts) + 1):
            above = ".".join(parts[: len(parts) - distance])
            if above in given and (instance not in distances or distance < distances[instance]):
                chosen[instance], distances[instance] = given[above], distance
    return chosen


@dataclass(frozen=True)
class SplitByConfig(ModulePass):
    """Gives each module the quantization config of the nearest path, and modules that differ in it their own classes.

    An entry of `configs` is `encoder.fc=minmax/per_channel` or `encoder.fc=none`; the path of the root is empty.
    With `=minmax/per_tensor` and `b=none`,

        module.class @Linear { ... }
        module.instance @self.a, @Linear, [...]
        module.instance @self.b, @Linear, [...]

    becomes

        module.class @Linear { ... module.class_attr "_qconfig", ["minmax", "per_tensor"] }
        module.class @Linear.1 { ... module.class_attr "_qconfig", none }
        module.instance @self.a, @Linear, [...]
        module.instance @self.b, @Linear.1, [...]

    The passes that follow can then rewrite a class without regard to its instances.
    """

    name = "split-by-config"
    configs: tuple[str, ...] = ("=minmax/per_tensor",)
    root: str = "self"

    def apply(self, ctx: Context, op: builtin.ModuleOp) -> None:
        classes, given = Classes(op), dict(map(_parse, self.configs))
        if not isinstance(classes.symbols.get(self.root), module.InstanceOp):
            raise CompileError(f"there is no instance @{self.root} for the paths of the configs to start from")
        paths = dict(classes.paths(self.root))
        if unknown := [path for path in given if path not in paths]:
            raise CompileError(unknown_path(unknown[0], list(paths)))
        chosen, changed = _nearest_configs(paths, given), _changed_slots(classes)
        classes.split(lambda instance: (chosen.get(instance), frozenset(changed[instance])))
        for cls, (instance, *_) in classes.instances.items():
            remove_config(cls)
            if cls.is_module:
                config = chosen.get(instance)
                value = None if config is None else tuple(config)
                cls.body.block.add_op(create(module.ClassAttrOp, member=CONFIG, value=value))
