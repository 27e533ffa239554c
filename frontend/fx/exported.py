"""An exported program as a module. Its `forward` takes the arguments apart, runs the graph, and builds the result."""

from __future__ import annotations

import json
from collections import namedtuple
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

from xdsl.ir import Attribute

from tensorscript.dialects import module, prim
from tensorscript.dialects.errors import LoadError
from tensorscript.dialects.module import MethodKind
from tensorscript.frontend.fx.graph import Argument, Json, Name, graph_of
from tensorscript.frontend.fx.guards import Guards
from tensorscript.frontend.fx.translator import GraphTranslator
from tensorscript.frontend.program import ClassBuilder, Translation, add_call
from tensorscript.frontend.python.translator import Static, Value

HOME = "__exported__"
"""The Python module that the classes of an exported program are said to come from."""
_SEQUENCES = {"builtins.tuple": "make_tuple", "builtins.list": "make_list", "torch.Size": "torch.Size"}
_NAMED_TUPLE = "collections.namedtuple"
_STATE = {"parameter": "parameter_name", "buffer": "buffer_name", "tensor_constant": "tensor_constant_name"}
"""By the kind of an input that is a tensor of the module, the field that has its path."""


def state_of(program: Json) -> Iterator[tuple[str, str, Json]]:
    """The kind, the path and the whole description of each tensor that the module holds."""
    for spec in program["graph_module"]["signature"]["input_specs"].items():
        kind, fields = spec.variant()
        if kind in _STATE:
            yield kind, fields[_STATE[kind]].of(str), fields
        elif kind not in ("user_input", "constant_input"):
            raise LoadError(f"the exported program takes a {kind.replace('_', ' ')}, which is not supported")


def _keys(tree: Json) -> list[object]:
    """Those of a dict, or the fields of a dataclass. Any other container that torch knows is like one of the two."""
    keys = json.loads(tree["context"].of(str)) if isinstance(tree["context"].value, str) else tree["context"].value
    if isinstance(keys, dict):
        keys = keys.get("dict_context")
    if isinstance(keys, list) and keys and isinstance(keys[0], list):
        keys = keys[0]
    count = len(tree["children_spec"].items())
    if isinstance(keys, list) and len(keys) == count and all(isinstance(key, str | int) for key in keys):
        return list(keys)
    raise LoadError(f"the exported program takes or gives a {tree['type'].value}, which is not supported")


class _Forward(GraphTranslator):
    def __init__(self, cls: ClassBuilder, program: Json) -> None:
        self.whole, self.exported = program, program["graph_module"]
        self.call = self.exported["module_call_graph"].items()[0]["signature"]
        positional, by_name = self._tree("in_spec")["children_spec"].items()
        self.trees = [*positional["children_spec"].items(), *by_name["children_spec"].items()]
        declared = [each.of(str) for each in self.call["forward_arg_names"].items()]
        count = len(positional["children_spec"].items())
        self.parameters = [*(declared or [f"arg_{place}" for place in range(count)])[:count], *map(str, _keys(by_name))]
        is_sound = all(map(str.isidentifier, self.parameters)) and len(set(self.parameters)) == len(self.trees)
        if not is_sound:
            raise LoadError("the file is damaged: the names of its arguments do not fit them")
        super().__init__(cls.program, [cls.self_type, *[prim.ANY] * len(self.trees)])
        self.arguments: dict[str, Value] = dict(zip(self.parameters, self.block.args[1:]))
        self.guards = Guards(self, self.arguments, program["range_constraints"])

    def _tree(self, key: str) -> Json:
        _, tree = Json(json.loads(self.call[key].of(str))).items()
        return tree

    def _state(self, path: str) -> Value:
        receiver: Value = self.block.args[0]
        return reduce(self.attribute, path.split("."), receiver)

    def _leaves(self, tree: Json, value: Value, title: str) -> Iterator[tuple[Value, str]]:
        kind, children = tree["type"].value, tree["children_spec"].items()
        if kind is None:
            yield value, title
            return
        is_sequence = kind in (*_SEQUENCES, _NAMED_TUPLE)
        is_record = not is_sequence and str(tree["context"].value).startswith("[[")
        if not is_record:
            self.guards.require_equal(self.builtin("len", value), len(children), f"len({title})")
        for key, child in zip(range(len(children)) if is_sequence else _keys(tree), children):
            part = self.attribute(value, str(key)) if is_record else self.builtin("getitem", value, Static(key))
            yield from self._leaves(child, part, f"{title}.{key}" if is_record else f"{title}[{key!r}]")

    def _take(self, name: Argument, value: Value, title: str) -> None:
        described = self.exported["graph"]
        if not isinstance(name, Name):
            self.guards.require(self.builtin("eq", value, self.value_of(name)), f"{title} == {name!r}")
        elif (tensor := described["tensor_values"][name.text]).value is not None:
            self.guards.add_tensor(value, tensor["sizes"].items(), title)
        elif (number := described["sym_int_values"][name.text]).value is not None:
            self.guards.add_size(value, number, title)
        self.bind(name, value)

    def _built(self, tree: Json, leaves: Iterator[Value]) -> Value:
        if tree["type"].value is None:
            return next(leaves)
        kind, parts = tree["type"].of(str), [self._built(child, leaves) for child in tree["children_spec"].items()]
        if kind == "torch.Size":
            return self.builtin(kind, self.builtin("make_tuple", *parts))
        if kind in _SEQUENCES or kind.startswith("torch.return_types."):
            return self.builtin(_SEQUENCES.get(kind, "make_tuple"), *parts)
        if kind == _NAMED_TUPLE:
            name = tree["context"].of(str)
            fields = [each.of(str) for each in self.exported["treespec_namedtuple_fields"][name]["field_names"].items()]
            cls = namedtuple(name.rpartition(".")[2], fields, module=HOME)  # type: ignore[misc]
            return self.call_term(self.term_of(cls), [("", part) for part in parts])
        pairs = [self.builtin("make_tuple", Static(key), part) for key, part in zip(_keys(tree), parts)]
        entries = self.builtin("make_dict", *pairs)
        return self.builtin(kind, entries) if kind == "collections.OrderedDict" else entries

    def _results(self, outputs: list[Argument]) -> Iterator[Value]:
        """A decomposed graph changes nothing itself. It gives the new values first, among its outputs."""
        for spec, output in zip(self.exported["signature"]["output_specs"].items(), outputs, strict=True):
            (kind, fields), value = spec.variant(), self.value_of(output)
            holder = kind.removesuffix("_mutation")
            if kind == "user_output":
                yield value
            elif holder == "user_input":
                target = self.value_of(Name(fields["user_input_name"].of(str)))
                self.bind(output, self.call_method(target, "copy_", [("", value)]))
            elif holder in _STATE:
                target = self.call_method(self._state(fields[_STATE[holder]].of(str)), "detach", [])
                self.call_method(target, "copy_", [("", self.call_method(value, "detach", []))])
            else:
                raise LoadError(f"the exported program gives a {kind.replace('_', ' ')}, which is not supported")

    def translate(self) -> Translation:
        graph = graph_of(self.exported["graph"])
        if place := next((node.place for node in graph.nodes if node.place), None):
            self.builder.location = place.location
        for _, path, fields in state_of(self.whole):
            self.bind(Name(fields["arg"]["name"].of(str)), self._state(path))
        given = [
            leaf
            for tree, (name, value) in zip(self.trees, self.arguments.items())
            for leaf in self._leaves(tree, value, name)
        ]
        inputs = [name for name in graph.inputs if not isinstance(name, Name) or name not in self.named]
        for name, (value, title) in zip(inputs, given, strict=True):
            self._take(name, value, title)
        self.guards.finish(self.whole["guards_code"].items())
        for node in graph.nodes:
            self.emit(node)
        result = self._built(self._tree("out_spec"), iter(list(self._results(graph.outputs))))
        return self.finish(result, ["self", *self.parameters])


@dataclass(frozen=True, eq=False)
class ExportedClass:
    """The `MemberSource` for an exported program, or without one for a submodule, which only holds tensors."""

    program: Json | None = None
    is_module, is_interface = True, False

    @property
    def name(self) -> str:
        return "Module" if self.program is None else "ExportedProgram"

    def declared(self, slot: str) -> Attribute | None:
        return None

    def is_constant(self, slot: str) -> bool:
        return False

    def start(self, builder: ClassBuilder) -> None:
        builder.set_lineage([f"{HOME}:{self.name}", module.NN_MODULE])
        builder.need("forward")

    def add_member(self, builder: ClassBuilder, name: str) -> None:
        if not add_call(builder, name) and name == "forward" and (program := self.program) is not None:
            builder.reserve(name)
            builder.program.later(
                lambda: builder.add(_Forward(builder, program).translate().as_method(name, MethodKind.METHOD))
            )
