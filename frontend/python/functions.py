"""Translating a function: its signature, its cells, and the functions nested in it."""

from __future__ import annotations

import ast
import dataclasses
import types
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self, cast

from xdsl.dialects.builtin import UNKNOWN_LOC
from xdsl.ir import Attribute, Block, Region, SSAValue

from tensorscript.dialects import prim
from tensorscript.dialects.errors import Place
from tensorscript.dialects.ir.attributes import Bindings
from tensorscript.dialects.ir.builder import Builder
from tensorscript.dialects.terms import UNDEFINED, Ref
from tensorscript.frontend import library, markers
from tensorscript.frontend.fields import tuple_items
from tensorscript.frontend.patches import is_disguised
from tensorscript.frontend.program import Program, Translation
from tensorscript.frontend.python.desugar import Context, desugar
from tensorscript.frontend.python.hints import annotations_of, declared_type
from tensorscript.frontend.python.imports import Import, only_imported
from tensorscript.frontend.python.scopes import Scope, body_of, parameters_of
from tensorscript.frontend.python.source import Definition, NoSource, definition_of
from tensorscript.frontend.python.statements import StatementTranslator
from tensorscript.frontend.python.translator import Static, is_own_code
from tensorscript.frontend.python.trees import Given, function_template, template, without_unpacked_items
from tensorscript.frontend.python.wrappers import COPY_OF, GRAD_MODE, unwrap
from tensorscript.frontend.standins.autograd import EnableGrad, NoGrad

_ANY_CALL = "def function(*args, **kwargs): "


def parameter_list(definition: Definition) -> list[str]:
    """As the IR has them: `["a", "/", "b", "*", "c", "**rest"]`."""
    given = definition.args
    names = [parameter.arg for parameter in given.posonlyargs]
    if names:
        names.append("/")
    names += [parameter.arg for parameter in given.args]
    if given.vararg:
        names.append(f"*{given.vararg.arg}")
    elif given.kwonlyargs:
        names.append("*")
    names += [parameter.arg for parameter in given.kwonlyargs]
    if given.kwarg:
        names.append(f"**{given.kwarg.arg}")
    return names


class FunctionTranslator(StatementTranslator):
    def run(
        self, definition: Definition, captured: Sequence[str] = (), converted: Mapping[str, SSAValue] = {}
    ) -> Region:
        """`converted` holds values to take in place of some arguments."""
        block = self.builder.block
        self.locate(definition)
        self.cells.update(zip(captured, block.args))
        names = [parameter.arg for parameter in parameters_of(definition)]
        given = {**dict(zip(names, block.args[len(captured) :])), **converted}
        self.receiver = self.receiver or next(iter(names), None)
        for name in sorted(self.scope.cells):
            self.cells[name] = self.builder.value(
                prim.CellOp, [given.pop(name) if name in given else self.constant(UNDEFINED)], prim.CELL
            )
        for name, value in given.items():
            self.write(name, value)
        if self.statements(self.scope.body):
            self.leave(Static(None))
        return Region(block)

    def for_nested(self, scope: Scope, block: Block) -> Self:
        """A translator for a function that is defined inside this one."""
        inner = type(self)(self.program, self.function, scope, block)
        inner.imports = self.imports
        return inner

    def closure(self, definition: Definition) -> SSAValue:
        scope, a = self.scope.nested[definition], definition.args
        captured = sorted(scope.free & self.cells.keys())
        block = Block(arg_types=[prim.CELL] * len(captured) + [prim.ANY] * len(parameters_of(definition)))
        inner = self.for_nested(scope, block)
        inner.type_parameters = self.type_parameters | {each.name for each in getattr(definition, "type_params", ())}
        ref = Ref(self.program.new_symbol(f"{self.function.__name__}.{getattr(definition, 'name', 'lambda')}"))
        parameters = (*(f"{name}.cell" for name in captured), *parameter_list(definition))
        self.program.add_function(ref, Translation(inner.run(definition, captured), parameters))
        positional = [*a.posonlyargs, *a.args][len(a.posonlyargs) + len(a.args) - len(a.defaults) :]
        defaults = [*zip(positional, a.defaults), *zip(a.kwonlyargs, a.kw_defaults)]
        arguments = [("", self.cells[name]) for name in captured]
        named = [(parameter.arg, self.expression(default)) for parameter, default in defaults if default is not None]
        return self.call_like(prim.ClosureOp, [*arguments, *named], prim.FUNCTION, target=ref)


def _resolve(function: types.FunctionType, imports: Mapping[str, Import], node: ast.expr) -> object:
    """What a dotted name stands for, if it leads through modules and classes alone."""
    if isinstance(node, ast.Attribute):
        holder = _resolve(function, imports, node.value)
        return getattr(holder, node.attr, None) if isinstance(holder, types.ModuleType | type) else None
    if not isinstance(node, ast.Name):
        return None
    return imports[node.id].value(function) if node.id in imports else function.__globals__.get(node.id)


def _under_grad_mode(definition: Definition, mode: bool) -> Definition:
    manager = Given(EnableGrad if mode else NoGrad)
    body = template("with manager(): body", definition, manager=manager, body=body_of(definition))
    wrapped = ast.FunctionDef(getattr(definition, "name", "lambda"), definition.args, body, [], None)
    return ast.copy_location(wrapped, definition)


def _definition(function: types.FunctionType) -> Definition:
    """What to compile for a function. A marked one, or one without source, gets a body that says so."""
    code = function.__code__
    if library.has_constant_result(function) and not is_disguised(function):
        result = Given(library.constant_result(function))
        return function_template(_ANY_CALL + "return result", code.co_firstlineno, result=result)
    if markers.modifier_of(function) is markers.Modifier.UNUSED:
        message = Given(f"'{function.__name__}' is marked `unused`, and cannot be called from compiled code")
        text = _ANY_CALL + "raise error(message)"
        return function_template(text, code.co_firstlineno, error=Given(RuntimeError), message=message)

    definition = without_unpacked_items(definition_of(function))
    imports = only_imported(definition)

    def kind_of(context: ast.expr) -> Context:
        callee = context.func if isinstance(context, ast.Call) else ast.Constant(None)
        found = callee.given if isinstance(callee, Given) else _resolve(function, imports, callee)
        if isinstance(stand_in := unwrap(found), type) and issubclass(stand_in, NoGrad):
            return Context.MODE
        return Context.WITHOUT_EFFECT if library.is_context_without_effect(found) else Context.UNKNOWN

    if (mode := vars(function).get(GRAD_MODE)) is not None:
        definition = _under_grad_mode(definition, mode)
    owners = [part for part in code.co_qualname.split(".")[-2:-1] if part != "<locals>"]
    return desugar(definition, kind_of, "".join(owners), {*function.__globals__, *code.co_freevars}, code)


def _defaults(program: Program, function: types.FunctionType, names: Sequence[str]) -> Bindings:
    code, values = function.__code__, function.__defaults__ or ()
    found = {**dict(zip(code.co_varnames[code.co_argcount - len(values) :], values)), **(function.__kwdefaults__ or {})}
    # A dataclass marks "call the factory" with an object of its own.
    marked = {name: ... if type(value).__module__ == dataclasses.__name__ else value for name, value in found.items()}
    title = program.new_symbol(f"{function.__name__}.defaults") if any(_is_mutable(v) for v in marked.values()) else ""
    return tuple(
        (name, program.fixed_term(value, f"{title}.{name}")) for name, value in marked.items() if name in names
    )


def _is_mutable(value: object) -> bool:
    if isinstance(value, tuple):
        return any(map(_is_mutable, tuple_items(value)))
    return isinstance(value, list | dict | set) or library.is_tensor(value)


def _refused(function: object, reason: str) -> Translation:
    code = getattr(function, "__code__", None)
    location = UNKNOWN_LOC if code is None else Place(code.co_filename, code.co_firstlineno).location
    return Translation.refusing(reason, location)


class _Syntax(NamedTuple):
    """What translation needs of a function, whichever class it is a method of."""

    definition: Definition
    scope: Scope
    imports: Mapping[str, Import]
    hints: Mapping[str, object]


def _read(function: types.FunctionType, definition: Definition) -> _Syntax:
    return _Syntax(definition, Scope(definition), only_imported(definition), annotations_of(function))


def _read_once(program: Program, function: types.FunctionType) -> _Syntax:
    """A method is translated again for each type of its class."""
    if function not in program.syntaxes:
        program.syntaxes[function] = _read(function, _definition(function))
    return cast(_Syntax, program.syntaxes[function])


def translate(
    program: Program,
    function: object,
    receiver: Attribute | None = None,
    definition: Definition | None = None,
    is_declaration: bool = False,
) -> Translation:
    """What is no Python function, or has no source, gets code that is refused if specialisation reaches it."""
    if not isinstance(function, types.FunctionType):
        return _refused(function, library.refusal(function).description)
    if not is_own_code(function):
        program.assume.function(vars(function).get(COPY_OF, function))
    try:
        definition, scope, imports, hints = _read(function, definition) if definition else _read_once(program, function)
    except NoSource as error:
        return _refused(function, str(error))
    names = parameter_list(definition)
    declared = {name: program.ir_type(declared_type(hint)) for name, hint in hints.items()}
    parameters = parameters_of(definition)
    types_ = [declared.get(p.arg, prim.ANY) if p.arg in names else prim.ANY for p in parameters]
    if receiver is not None and parameters and parameters[0].arg in names:
        types_[0] = receiver
    block = Block(arg_types=types_)
    if is_declaration:
        Builder(block).op(prim.UnreachableOp)
        body = Region(block)
    else:
        translator = FunctionTranslator(program, function, scope, block)
        translator.imports = imports
        body = translator.run(definition)
    program.torch_parameters[body] = [name for name, hint in hints.items() if "torch.Tensor" in repr(hint)]
    defaults = _defaults(program, function, names)
    return Translation(body, tuple(names), defaults, declared.get("return", prim.ANY))
