"""Translating a graph. No name in it is ever looked up in Python."""

from __future__ import annotations

import types
from collections.abc import Sequence
from functools import partial

from xdsl.ir import Attribute, Block, Region

from tensorscript.dialects import prim
from tensorscript.dialects.errors import LoadError
from tensorscript.dialects.terms import Builtin, Opaque, Ref, Term
from tensorscript.frontend import library
from tensorscript.frontend.fx.graph import Argument, Graph, Name, Node
from tensorscript.frontend.program import Program, Translation
from tensorscript.frontend.python.scopes import Scope
from tensorscript.frontend.python.source import definition_of
from tensorscript.frontend.python.translator import Static, Translator, Value
from tensorscript.frontend.standins import graphs

_OPERATORS = "torch.ops."


def _blank() -> None:
    """A graph has no variables of Python, so the scope of any function will do."""


class GraphTranslator(Translator):
    def __init__(self, program: Program, parameters: Sequence[Attribute]) -> None:
        assert isinstance(_blank, types.FunctionType)
        self.block = Block(arg_types=parameters)
        super().__init__(program, _blank, Scope(definition_of(_blank)), self.block)
        self.named: dict[Name, Value] = {}

    def bind(self, names: Argument, value: Value) -> None:
        if isinstance(names, Name):
            self.named[names] = value
        elif isinstance(names, list):
            for position, part in enumerate(names):
                self.bind(part, self.builtin("getitem", value, Static(position)))

    def value_of(self, argument: Argument) -> Value:
        if isinstance(argument, Name):
            if argument not in self.named:
                raise LoadError(f"the file is damaged: its graph uses {argument.text}, which nothing defines")
            return self.named[argument]
        if isinstance(argument, list):
            return self.builtin("make_list", *map(self.value_of, argument))
        return self.constant(self._function(argument) if isinstance(argument, Graph) else argument)

    def _function(self, graph: Graph) -> Ref:
        ref = Ref(self.program.new_symbol("graph"))
        self.program.later(partial(_add_function, self.program, ref, graph))
        return ref

    def callee(self, target: str) -> Term:
        is_operator = target.startswith(_OPERATORS)
        if stand_in := graphs.FUNCTIONS.get(".".join(target.split(".")[:4]) if is_operator else target):
            return self.program.code_term(stand_in)
        if is_operator:
            return library.dispatcher_term(target.removeprefix(_OPERATORS), preferred="")
        home, _, name = target.partition(".")
        return Builtin(f"{home.lstrip('_')}.{name}") if home in ("_operator", "math") else Opaque.of_operator(target)

    def emit(self, node: Node) -> None:
        if node.place is not None:
            self.builder.location = node.place.location
        # The overloads for numbers take `alpha` by position, where all others take it by keyword.
        has_alpha = node.target.endswith(".Scalar") and node.target.split(".")[-2].rstrip("_") in ("add", "sub", "rsub")
        arguments = [
            (name if is_keyword or (has_alpha and name == "alpha") else "", self.value_of(value))
            for name, is_keyword, value in node.operands
        ]
        if not all(label.isidentifier() for label, _ in arguments if label):
            raise LoadError(f"the file is damaged: a keyword of {node.target} is no name")
        self.bind(node.result, self.call_term(self.callee(node.target), arguments))

    def finish(self, result: Value, parameters: Sequence[str]) -> Translation:
        self.builder.op(prim.ReturnOp, [self.ssa(result)])
        return Translation(Region(self.block), tuple(parameters))


def _add_function(program: Program, ref: Ref, graph: Graph) -> None:
    """For a branch, or the body of a loop."""
    translator = GraphTranslator(program, [prim.ANY] * len(graph.inputs))
    for name, value in zip(graph.inputs, translator.block.args):
        translator.bind(name, value)
    for node in graph.nodes:
        translator.emit(node)
    outputs = list(map(translator.value_of, graph.outputs))
    result = outputs[0] if graph.gives_one else translator.builtin("make_tuple", *outputs)
    program.add_function(ref, translator.finish(result, [f"operand{place}" for place in range(len(graph.inputs))]))
