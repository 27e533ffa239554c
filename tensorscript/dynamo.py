"""The backend of `torch.compile(model, backend="tensorscript")`, which torch finds by its entry point."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch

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
    return compiled
