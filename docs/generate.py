"""Writes dialects.md, operators.md and the evaluator's prelude.mlir from the definitions: `python docs/generate.py`."""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Iterable, Sequence
from importlib import import_module
from pathlib import Path

from xdsl.ir import Attribute, Operation, TypeAttribute
from xdsl.irdl import IRDLOperation, OptionalDef, VariadicDef
from xdsl.traits import IsTerminator, Pure

from tensorscript.dialects.ir.base import CallLikeOp, CompactOp, ReadOnly
from tensorscript.dialects.ir.context import DIALECTS, load_dialect, to_text
from tensorscript.dialects.operators.core.registry import Operator, Overload, all_operators
from tensorscript.dialects.routines import Routine
from tensorscript.frontend.python.program import PythonProgram
from tensorscript.frontend.standins.prelude import FUNCTIONS
from tensorscript.passes.specialize import prelude

_NOTE = "`python docs/generate.py` writes this page from the definitions."
_DIALECTS_HEAD = f"""# Dialects

The types and operations that tensorscript adds to xDSL's `func`, `cf`, `arith`, `math`, `tensor`, `linalg`, `scf`,
`memref`, `vector` and `llvm`. {_NOTE}

An operation is written `name property, ... (operand, ...) : result types`, and then its regions:

```mlir
%size = aten.dimension_size 0 (%x) : index
%sum = prim.call(%function, %x, *%rest, "key" = %y) : !prim.any
```

In the tables, `?` marks what may be left out and `...` what may be repeated. Each property is followed by the
attribute that holds it: one without a dialect's prefix, such as `#string`, is MLIR's own. A *pure* operation depends on
its operands alone, a *read-only* one changes nothing and cannot fail, and a *terminator* ends its block.
`tests/filecheck/dialects/` has examples for each dialect.
"""
_ROUTINES_HEAD = """## Runtime routines

The functions of the native runtime that compiled code calls, as `dialects/routines.py` declares them. A `value` is
tagged with its type. A `sequence` is a list, a tuple or the fields of an object, and a `table` is a dict or a set.

A routine without a result only tells whether it had enough memory, and the call ends if it had not. One whose result
is `void` cannot fail. A routine changes *nothing*, so that a call whose result is unused may be dropped; or *state*,
which is its first operand or something outside the program; or *tensors*: its last operand, and perhaps any tensor
that code outside the program can reach.
"""
_OPERATORS_HEAD = f"""# Operators

The torch operators that compile, by the file of `dialects/operators/` that defines them. [numpy.md](numpy.md) has
NumPy's. Most others [run in torch](pytorch.md#operators-without-a-definition). {_NOTE}

A plain name is `torch.<name>`, and serves as the `Tensor` method and the function of `torch.nn.functional` too.
`linalg_norm` is `torch.linalg.norm`, `masked.sum` is `torch.masked.sum`, and `signal.hann` is
`torch.signal.windows.hann`. An operator whose name is followed by (`_`) also has its in-place form.
`schema.<name>` is the dispatcher's operator of that name, which [TorchScript's archives](migrating.md#archives) call.
`complex.<name>` is used in place of `<name>` when an argument is complex, and `sparse.<name>` when one is sparse.
"""
_TRAITS = {"pure": Pure, "read-only": ReadOnly, "terminator": IsTerminator}
_PREFIXES = {"tensor": "Tensor", "property": "Tensor", "functional": "F"}


def _table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in (columns, ["---"] * len(columns), *rows)]
    return "".join(f"| {line} |\n" for line in lines)


def _meaning(kind: type) -> str:
    return " ".join((kind.__doc__ or "").split())


def _marked(name: str, definition: object) -> str:
    if isinstance(definition, OptionalDef):
        return f"{name}?"
    return f"{name}..." if isinstance(definition, VariadicDef) else name


def _names(definitions: Iterable[tuple[str, object]]) -> str:
    return ", ".join(_marked(name, definition) for name, definition in definitions)


def _attribute_name(kind: type[Attribute]) -> str:
    if kind is TypeAttribute:
        return "a type"
    return f"`{'!' if issubclass(kind, TypeAttribute) else '#'}{kind.name}`"


def _property_classes(op: type[IRDLOperation]) -> dict[str, type[Attribute]]:
    if issubclass(op, CompactOp):
        return op.property_classes()
    declared = op.get_irdl_definition().properties
    return {name: min(each.constr.get_bases() or {TypeAttribute}, key=str) for name, each in declared.items()}


def _operation(op: type[Operation]) -> list[str]:
    assert issubclass(op, IRDLOperation)
    definition = op.get_irdl_definition()
    properties = [
        f"{_marked(name, definition.properties[name])}: {_attribute_name(kind)}"
        for name, kind in _property_classes(op).items()
        # Labels are written among the operands.
        if name != "labels" or not issubclass(op, CallLikeOp)
    ]
    operands = _names(definition.operands)
    if definition.regions:
        operands = f"{operands}; regions: {_names(definition.regions)}".removeprefix("; ")
    traits = "".join(f" *{name.capitalize()}.*" for name, trait in _TRAITS.items() if op.has_trait(trait))
    return [f"`{op.name}`", ", ".join(properties), operands, _names(definition.results), _meaning(op) + traits]


def _routines() -> list[str]:
    rows = [
        (f"`{routine}`", ", ".join(routine.parameters), routine.result or "", routine.changes.name.lower())
        for routine in Routine
    ]
    return [_ROUTINES_HEAD, _table(("Routine", "Parameters", "Result", "Changes"), rows)]


def _is_ours(kind: type[Operation] | type[Attribute]) -> bool:
    return issubclass(kind, CompactOp) or kind.__module__.startswith("tensorscript.")


def dialects_page() -> str:
    parts = [_DIALECTS_HEAD]
    for name, path in DIALECTS.items():
        if not path.startswith("tensorscript."):
            continue
        dialect = load_dialect(name)
        parts += [f"## {name}\n", f"{inspect.getdoc(import_module(path))}\n"]
        if kinds := list(filter(_is_ours, dialect.attributes)):
            rows = [(_attribute_name(kind), _meaning(kind)) for kind in kinds]
            parts.append(_table(("Type or attribute", "Meaning"), rows))
        columns = ("Operation", "Properties", "Operands", "Results", "Meaning")
        parts.append(_table(columns, map(_operation, filter(_is_ours, dialect.operations))))
    return "\n".join([*parts, *_routines()])


def _without_annotations(signature: inspect.Signature) -> inspect.Signature:
    return inspect.Signature([each.replace(annotation=each.empty) for each in signature.parameters.values()])


def _parameters(overloads: Sequence[Overload]) -> str:
    signatures = (signature for overload in overloads for signature in overload.public_signatures)
    return " or ".join(f"`{_without_annotations(signature)}`" for signature in signatures)


def _title(name: str, table: dict[str, Operator]) -> str:
    space, _, short = name.rpartition(".")
    title = f"`{_PREFIXES.get(space, space)}.{short}`" if space else f"`{short}`"
    has_in_place = f"{name}_" in table and table[f"{name}_"].in_place
    return f"{title} (`_`)" if has_in_place else title


def operators_page() -> str:
    table = all_operators()
    files: dict[str, dict[tuple[Overload, ...], list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, operator in sorted(table.items()):
        is_derived = operator.in_place and name.removesuffix("_") in table
        if not (is_derived or name.startswith("numpy.")):
            file = operator.overloads[0].body.__module__.split(".operators.")[1]
            files[file][tuple(operator.overloads)].append(name)
    parts = [_OPERATORS_HEAD]
    for file, groups in sorted(files.items()):
        rows = [
            (
                ", ".join(_title(name, table) for name in names),
                "attribute" if all(name.startswith("property.") for name in names) else _parameters(bodies),
            )
            for bodies, names in groups.items()
        ]
        parts += [f"## {file}\n", _table(("Operator", "Parameters"), rows)]
    return "\n".join(parts)


def prelude_text() -> str:
    program = PythonProgram()
    program.take_snapshot(lambda name, value: None, functions=FUNCTIONS)
    head = "// `python docs/generate.py` writes this file from frontend/standins/prelude.py."
    return f"{head}\n{to_text(program.module)}\n"


if __name__ == "__main__":
    for page, text in {"dialects.md": dialects_page(), "operators.md": operators_page()}.items():
        Path(__file__).with_name(page).write_text(text, encoding="utf-8")
    prelude.FILE.write_text(prelude_text(), encoding="utf-8")
