"""Translating statements. Variables become SSA values, except those that `Scope` puts into cells."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from xdsl.ir import Block, Region, SSAValue

from tensorscript.dialects import module, prim
from tensorscript.dialects.ir.builder import Builder
from tensorscript.dialects.terms import UNDEFINED, Opaque
from tensorscript.frontend import markers
from tensorscript.frontend.python.expressions import OPERATOR_NAMES, ExpressionTranslator
from tensorscript.frontend.python.imports import bindings
from tensorscript.frontend.python.scopes import Names, assigned_in
from tensorscript.frontend.python.translator import CannotTranslate, Static, Value
from tensorscript.frontend.python.trees import IS_LOCAL


@dataclass
class _Loop:
    carried: list[str]
    """The variables that one iteration passes to the next."""
    results: list[str]
    """Those that the loop gives."""
    breaks: list[Sequence[SSAValue]] = field(default_factory=list)


class StatementTranslator(ExpressionTranslator):
    """Each handler tells whether control can go on to the next statement."""

    loops: tuple[_Loop, ...] = ()
    handling: tuple[SSAValue, ...] = ()

    def statements(self, nodes: Sequence[ast.stmt]) -> bool:
        return all(self.statement(node) for node in nodes)

    def statement(self, node: ast.stmt) -> bool:
        self.locate(node)
        try:
            handler = getattr(self, f"_{type(node).__name__.lower()}_statement", None)
            if handler is None:
                raise CannotTranslate(f"a statement of the kind {type(node).__name__} is not supported")
            return handler(node) is not False
        except CannotTranslate as error:
            self.unsupported(str(error))
            return self.dead_end()

    def dead_end(self) -> bool:
        self.builder.op(prim.UnreachableOp)
        return False

    def assign(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(name):
                self.write(name, value)
            case ast.Attribute():
                self.set_attribute(*self.member(target), value)
            case ast.Subscript(container, key):
                self.builtin("setitem", self.expression(container), self.expression(key), value)
            case ast.Tuple(parts) | ast.List(parts):
                star = next((i for i, part in enumerate(parts) if isinstance(part, ast.Starred)), None)
                counts = [len(parts)] if star is None else [star, len(parts) - star - 1]
                items = self.builtin("unpack", value, *map(Static, counts))
                for position, part in enumerate(parts):
                    self.assign(
                        part.value if isinstance(part, ast.Starred) else part,
                        self.builtin("getitem", items, Static(position)),
                    )

    def set_attribute(self, holder: Value, name: str, value: Value) -> None:
        receiver, cls = self.receiver_for(holder, name)
        stored = self.ssa(value)
        slot = None if cls is None else cls.slots.get(name)
        if slot is not None and (
            slot.kind.data is module.SlotKind.CONSTANT or not prim.may_hold(slot.type, stored.type)
        ):
            receiver = self.builder.value(prim.CastOp, [receiver], prim.ANY)
        self.builder.op(module.SetAttrOp, [receiver, stored], member=name)

    def _pass_statement(self, node: ast.stmt) -> None:
        pass

    _global_statement = _nonlocal_statement = _pass_statement

    def _expr_statement(self, node: ast.Expr) -> None:
        self.expression(node.value)

    def _assign_statement(self, node: ast.Assign) -> None:
        value = self.expression(node.value)
        for target in node.targets:
            self.assign(target, value)

    def _annassign_statement(self, node: ast.AnnAssign) -> None:
        if node.value is None:
            return
        value = self.expression(node.value)
        if isinstance(node.annotation, ast.Name):
            declared = self.outer_variable(node.annotation.id).read(node.annotation.id)
            if markers.is_interface(declared):
                value = self.builder.value(module.ConformOp, [self.ssa(value)], self.program.ir_type(declared))
        self.assign(node.target, value)

    def _typealias_statement(self, node: ast.stmt) -> None:
        """`type Name = ...`, which only annotations can use."""
        for name in assigned_in([node]):
            self.write(name, Static(Opaque(f"the type alias {name} cannot be used as a value in compiled code")))

    def _augassign_statement(self, node: ast.AugAssign) -> None:
        def updated(old: Value) -> Value:
            return self.builtin(f"i{OPERATOR_NAMES[type(node.op)]}", old, self.expression(node.value))

        match node.target:
            case ast.Name(name):
                self.write(name, updated(self.read(name)))
            case ast.Attribute() as target:
                holder, name = self.member(target)
                self.set_attribute(holder, name, updated(self.attribute(holder, name)))
            case ast.Subscript(container, key):
                place = (self.ssa(self.expression(container)), self.ssa(self.expression(key)))
                self.builtin("setitem", *place, updated(self.builtin("getitem", *place)))

    def _delete_statement(self, node: ast.Delete) -> None:
        for target in node.targets:
            if isinstance(target, ast.Name):
                self.read(target.id)
                self.write(target.id, Static(UNDEFINED))
            elif isinstance(target, ast.Subscript):
                self.builtin("delitem", self.expression(target.value), self.expression(target.slice))
            else:
                raise CannotTranslate("only a variable or an item can be deleted in compiled code")

    def _import_statement(self, node: ast.Import | ast.ImportFrom) -> bool:
        for name, binding in bindings(node):
            try:
                source = binding.load(self.function)
                if binding.member is not None and not hasattr(source, binding.member):
                    raise ImportError(f"cannot import name '{binding.member}' from '{source.__name__}'")
            except ImportError as error:
                kind = ModuleNotFoundError if isinstance(error, ModuleNotFoundError) else ImportError
                self.builder.op(prim.RaiseOp, [self.call_term(self.term_of(kind), [("", Static(str(error)))])])
                return False
            self.write(name, Static(True) if self.is_imported_code(name) else self.imported(binding))
        return True

    _importfrom_statement = _import_statement

    def _functiondef_statement(self, node: ast.FunctionDef) -> None:
        decorators = [self.expression(decorator) for decorator in node.decorator_list]
        function: Value = self.closure(node)
        for decorator in reversed(decorators):
            function = self.call_like(prim.CallOp, [("", decorator), ("", function)])
        self.write(node.name, function)

    def leave(self, value: Value) -> bool:
        self.builder.op(prim.ReturnOp, [self.ssa(value)])
        return False

    def _return_statement(self, node: ast.Return) -> bool:
        return self.leave(self.expression(node.value) if node.value else Static(None))

    def _raise_statement(self, node: ast.Raise) -> bool:
        if node.exc is None and not self.handling:
            raise CannotTranslate("a bare `raise` must stand in an `except` clause")
        self.builder.op(prim.RaiseOp, [self.ssa(self.expression(node.exc)) if node.exc else self.handling[-1]])
        return False

    # Control flow

    def current(self, names: Sequence[str]) -> list[SSAValue]:
        values = [self.variables.get(name, Static(UNDEFINED)) for name in names]
        ssas = [self.ssa(value) for value in values]
        self.unsure.update(ssa for ssa, value in zip(ssas, values) if getattr(value, "value", None) is UNDEFINED)
        return ssas

    def bind(self, names: Sequence[str], values: Sequence[SSAValue], sources: Sequence[Sequence[SSAValue]]) -> None:
        for position, (name, value) in enumerate(zip(names, values)):
            self.write(name, value)
            if any(source[position] in self.unsure for source in sources):
                self.unsure.add(value)

    def branches(self, test: Value, bodies: Sequence[Callable[[], bool]], live: Names = frozenset()) -> bool:
        if isinstance(test, Static):
            return bodies[0 if test.value else 1]()
        before, outer, blocks = self.variables, self.builder, [Block(), Block()]
        ends: list[tuple[Builder, dict[str, Value]]] = []
        for block, body in zip(blocks, bodies):
            self.variables = dict(before)
            self.builder = Builder(block, location=outer.location)
            try:
                if body():
                    ends.append((self.builder, self.variables))
            finally:
                self.builder = outer
        names = sorted(name for name in live if any(end.get(name) is not before.get(name) for _, end in ends))
        yielded = []
        # A branch ends at the line of its last statement, which a conflict of types then points to.
        for self.builder, self.variables in ends:
            yielded.append(self.builder.op(prim.YieldOp, self.current(names)).operands)
        self.builder = outer
        types = [prim.union(values[position].type for values in yielded) for position in range(len(names))]
        results = self.builder.op(prim.IfOp, [test], types, [Region(block) for block in blocks]).results
        self.variables = before
        self.bind(names, results, yielded)
        return bool(ends) or self.dead_end()

    def _if_statement(self, node: ast.If) -> bool:
        bodies = [lambda: self.statements(node.body), lambda: self.statements(node.orelse)]
        return self.branches(self.condition(node.test), bodies, self.scope.live_after.get(node, frozenset()))

    def _break_statement(self, node: ast.stmt | None = None) -> bool:
        loop = self.loops[-1]
        loop.breaks.append(self.builder.op(prim.BreakOp, self.current(loop.results)).operands)
        return False

    def _continue_statement(self, node: ast.stmt | None = None) -> bool:
        self.builder.op(prim.ContinueOp, self.current(self.loops[-1].carried))
        return False

    def _while_statement(self, node: ast.While | ast.For) -> bool:
        iterator = self.builtin("iter", self.expression(node.iter)) if isinstance(node, ast.For) else Static(None)
        assigned = assigned_in([*node.body, *([node.target] if isinstance(node, ast.For) else [])]) - self.cells.keys()
        at_head, after = self.scope.live_at_head.get(node, frozenset()), self.scope.live_after.get(node, frozenset())
        loop = _Loop(
            sorted(assigned & at_head & self.scope.locals), sorted(assigned & (after | at_head) & self.scope.locals)
        )
        initial, before = self.current(loop.carried), self.variables
        block = Block(arg_types=[prim.ANY] * len(initial))
        deletes = any(isinstance(inner, ast.Delete) for inner in ast.walk(node))

        def finish() -> bool:
            self.variables[flag] = Static(True)
            return self._break_statement()

        def iteration() -> None:
            self.variables = {**before, flag: Static(False)}
            self.bind(loop.carried, block.args, [initial])
            if deletes:
                self.unsure.update(block.args)
            test = self.condition(node.test) if isinstance(node, ast.While) else self.builtin("has_next", iterator)
            if not self.branches(test, [lambda: True, finish]):
                return
            if isinstance(node, ast.For):
                self.assign(node.target, self.builtin("advance", iterator))
            if self.statements(node.body):
                self._continue_statement()

        # With an `else`, one more result tells whether the loop ended without a `break`.
        flag = f"exhausted.{len(self.loops)}"
        variables = [name for name in loop.results if node.orelse or name in after]
        loop.results = [*variables, flag] if node.orelse else variables
        self.loops += (loop,)
        try:
            self.inside(block, iteration)
        finally:
            self.loops, self.variables = self.loops[:-1], before
        self.locate(node)
        types = [prim.union(values[position].type for values in loop.breaks) for position in range(len(loop.results))]
        results = self.builder.op(prim.LoopOp, initial, types, [Region(block)]).results
        self.bind(variables, results, loop.breaks)
        if not loop.breaks:
            return self.dead_end()
        return not node.orelse or self._else_clause(results[-1], node.orelse, after)

    def _else_clause(self, test: Value, body: Sequence[ast.stmt], live: Names = frozenset()) -> bool:
        return self.branches(test, [lambda: self.statements(body), lambda: True], live)

    _for_statement = _while_statement

    def region(self, body: Callable[[], bool], *results: Value, arguments: int = 0) -> Region:
        block = Block(arg_types=[prim.ANY] * arguments)

        def emit() -> None:
            if body():
                self.builder.op(prim.YieldOp, [self.ssa(result) for result in results])

        self.inside(block, emit)
        return Region(block)

    def handle(self, handlers: Sequence[ast.ExceptHandler], error: SSAValue) -> bool:
        if not handlers:
            self.builder.op(prim.RaiseOp, [error])
            return False
        first = handlers[0]

        def caught() -> bool:
            if first.name:
                self.write(first.name, error)
            self.handling += (error,)
            try:
                goes_on = self.statements(first.body)
                if goes_on and first.name:
                    self.write(first.name, Static(UNDEFINED))
                return goes_on
            finally:
                self.handling = self.handling[:-1]

        self.locate(first)
        test = Static(True) if first.type is None else self.builtin("isinstance", error, self.expression(first.type))
        return self.branches(test, [caught, lambda: self.handle(handlers[1:], error)])

    def _try_statement(self, node: ast.Try) -> bool:
        def guarded() -> bool:
            if not node.handlers:
                return self.statements(node.body)
            # With an `else`, a result tells whether the body ended without an exception.
            succeeded, failed = ([Static(True)], [Static(False)]) if node.orelse else ([], [])
            body = self.region(lambda: self.statements(node.body), *succeeded)
            handler = self.region(lambda: self.handle(node.handlers, self.builder.block.args[0]), *failed, arguments=1)
            results = self.builder.op(prim.TryOp, (), [prim.BOOL for _ in succeeded], [body, handler]).results
            return not node.orelse or self._else_clause(results[0], node.orelse)

        if not node.finalbody:
            return guarded()
        regions = [self.region(guarded), self.region(lambda: self.statements(node.finalbody))]
        self.builder.op(prim.FinallyOp, (), (), regions, local=hasattr(node, IS_LOCAL))
        return True
