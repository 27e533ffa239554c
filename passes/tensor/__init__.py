"""From the `aten` stage to the `tensor` stage.

The examples in these passes' docstrings leave out types, and write `<"loops; results">` for
`#aten.formula<"operands; loops; results">`. In a formula, `a0` is the first operand and `i0` the first loop.
"""
