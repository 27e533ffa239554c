"""The backend of `torch.compile(model, backend="tensorscript")`, which torch finds by its entry point."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch

from tensorscript.dialects.errors import CompileError, InternalError
from tensorscript.jit.compile_log import warn_once
from tensorscript.jit.lowering import may_call_torch
from tensorscript.scripting import script


def _symbolic_dimensions(placeholder: torch.fx.Node) -> list[int]:
    example = placeholder.meta.get("example_value")
    sizes = example.shape if isinstance(example, torch.Tensor) else ()
    return [dim for dim, size in enumerate(sizes) if isinstance(size, torch.SymInt)]


def backend(graph: torch.fx.GraphModule, example_inputs: Sequence[object], **options: object) -> Callable[..., object]:
    """The graph is taken as Dynamo made it, since mutation and gradients need no help from AOTAutograd.

    `options`, such as `mode`, are Inductor's and have no effect.
    """
    open_sizes = {str(node.target): _symbolic_dimensions(node) for node in graph.graph.find_nodes(op="placeholder")}
    compiled: Callable[..., object] = script(graph, dynamic_sizes={n: dims for n, dims in open_sizes.items() if dims})
    runner = compiled

    def call(*arguments: object) -> object:
        nonlocal runner
        try:
            return runner(*arguments)
        except CompileError as error:
            if runner is not compiled or isinstance(error, InternalError) or not may_call_torch():
                raise
            # Nothing has run yet. Dynamo chose this graph, so its user cannot rewrite what is refused.
            warn_once(f"a graph of torch.compile runs as eager PyTorch: {str(error).splitlines()[0]}")
        runner = graph.forward
        return runner(*arguments)

    return call
