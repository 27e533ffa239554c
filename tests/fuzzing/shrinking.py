"""Making a program smaller for as long as it fails."""

import ast
import copy


def _parts(tree):
    """The nodes that may be simplified: those of `Model.forward`, and the list of calls."""
    model, calls = (
        next(node for node in tree.body if getattr(node, "name", "") == name) for name in ("Model", "calls")
    )
    return [calls.body[0].value, *ast.walk(model.body[-1])]


def _edits(tree):
    """Each is the position of a node, one of its fields, and a smaller content for that. Statements come first."""
    parts = list(enumerate(_parts(tree)))
    for position, node in reversed(parts):
        for field in ("body", "orelse") if isinstance(node, ast.stmt) else ("elts",) * (position == 0):
            items = getattr(node, field, [])
            for i, item in reversed(list(enumerate(items))):
                for inner in filter(
                    lambda inner: inner is not None,
                    ([], getattr(item, "body", None), getattr(item, "orelse", None) or None),
                ):
                    if smaller := items[:i] + inner + items[i + 1 :]:
                        yield position, field, smaller
    for position, node in parts[1:]:
        for field, value in ast.iter_fields(node):
            for i, item in enumerate(value if isinstance(value, list) else [value]):
                if isinstance(
                    item, (ast.Call, ast.BinOp, ast.UnaryOp, ast.IfExp, ast.BoolOp, ast.Compare, ast.Subscript)
                ):
                    for inner in _operands(item):
                        yield (
                            position,
                            field,
                            [*value[:i], inner, *value[i + 1 :]] if isinstance(value, list) else inner,
                        )


def _operands(node):
    for child in ast.iter_child_nodes(node):
        if isinstance(child, (ast.Attribute, ast.List)):
            yield from _operands(child)
        elif isinstance(child, ast.expr) and not isinstance(child, (ast.Constant, ast.Slice, ast.Starred, ast.Tuple)):
            yield child


def shrink(source, still_fails):
    tree, tried = ast.parse(source), set()
    while True:
        for position, field, content in _edits(tree):
            candidate = copy.deepcopy(tree)
            setattr(_parts(candidate)[position], field, content)
            text = ast.unparse(candidate) + "\n"
            if text not in tried and still_fails(text):
                tree = ast.parse(text)
                break
            tried.add(text)
        else:
            return ast.unparse(tree) + "\n"
