"""Taking gradients inside a program: `torch.autograd.grad`, `checkpoint`, and the transforms of `torch.func`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensorscript.dialects.terms import Builtin
from tensorscript.frontend.standins.autograd import EnableGrad, is_grad_enabled
from tensorscript.frontend.standins.objects import tensor_class

gradient: Any = Builtin("autograd.gradient")
variable: Any = Builtin("autograd.variable")
checkpointed: Any = Builtin("autograd.checkpointed")
ones_like: Any = Builtin("aten.ones_like")
stack: Any = Builtin("aten.stack")
eye: Any = Builtin("aten.eye")
Function = Callable[..., Any]


def _listed(tensors: Any) -> tuple[Any, ...]:
    return (tensors,) if isinstance(tensors, tensor_class) else tuple(tensors)


def _seed_for(output: Any, given: Any) -> Any:
    if not output.requires_grad:
        raise RuntimeError("element 0 of tensors does not require grad and does not have a grad_fn")
    if given is not None:
        return given
    if output.numel() != 1:
        raise RuntimeError("grad can be implicitly created only for scalar outputs")
    return ones_like(output)


def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: object = None,
    create_graph: object = False,
    only_inputs: object = True,
    allow_unused: object = None,
    is_grads_batched: object = False,
    materialize_grads: object = False,
) -> tuple[Any, ...]:
    """A compiled graph is never freed, so `retain_graph` means nothing."""
    outputs, inputs = _listed(outputs), _listed(inputs)
    given = tuple([None for _ in outputs]) if grad_outputs is None else _listed(grad_outputs)
    if len(given) != len(outputs):
        raise RuntimeError("there must be as many grad_outputs as outputs")
    if is_grads_batched:
        return vmap(lambda *seeds: grad(outputs, inputs, seeds, True, create_graph, True, allow_unused))(*given)  # type: ignore[no-any-return]
    seeds = tuple([_seed_for(output, seed) for output, seed in zip(outputs, given)])
    for tensor in inputs:
        if not tensor.requires_grad:
            raise RuntimeError("One of the differentiated Tensors does not require grad")
    found = gradient(outputs, seeds, inputs, create_graph)
    if materialize_grads:
        return tuple([each for each, _ in found])
    if allow_unused:
        return tuple([each if is_reached else None for each, is_reached in found])
    for _, is_reached in found:
        if not is_reached:
            raise RuntimeError(
                "One of the differentiated Tensors appears to not have been used in the graph. "
                "Set allow_unused=True if this is the desired behavior."
            )
    return tuple([each for each, _ in found])


def torchscript_grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: object = None,
    create_graph: object = False,
    allow_unused: object = False,
) -> list[Any]:
    return list(grad(outputs, inputs, grad_outputs, retain_graph, create_graph, True, allow_unused))


def checkpoint(
    function: Function,
    *args: object,
    use_reentrant: object = None,
    preserve_rng_state: object = True,
    context_fn: object = None,
    determinism_check: object = None,
    debug: object = False,
    early_stop: object = True,
    **kwargs: object,
) -> object:
    return checkpointed(lambda: function(*args, **kwargs))


def _run_in_order(functions: Sequence[Function], value: object) -> object:
    for function in functions:
        value = function(value)
    return value


def checkpoint_sequential(
    functions: Any, segments: int, input: object, use_reentrant: object = None, **kwargs: object
) -> object:
    layers = list(functions)
    size = len(layers) // segments
    for segment in range(segments - 1):
        input = checkpoint(_run_in_order, layers[segment * size : (segment + 1) * size], input)
    return _run_in_order(layers[(segments - 1) * size :], input)


# A tree is a tensor, or a tuple, list or dict of trees.


def _leaves(tree: Any) -> list[Any]:
    if isinstance(tree, dict):
        return [leaf for item in tree.values() for leaf in _leaves(item)]
    return [leaf for item in tree for leaf in _leaves(item)] if isinstance(tree, (tuple, list)) else [tree]


def _rebuilt(tree: Any, leaves: list[Any]) -> Any:
    """The same tree with other leaves, which are taken off the front of the list."""
    if isinstance(tree, dict):
        return {key: _rebuilt(item, leaves) for key, item in tree.items()}
    if not isinstance(tree, (tuple, list)):
        return leaves.pop(0)
    items = [_rebuilt(item, leaves) for item in tree]
    if isinstance(tree, list):
        return items
    return tuple(items) if type(tree) is tuple else type(tree)(*items)


def vjp(function: Function, *primals: object, has_aux: bool = False) -> tuple[Any, ...]:
    is_recorded, variables = is_grad_enabled(), tuple([variable(leaf) for leaf in _leaves(primals)])
    with EnableGrad():
        result = function(*_rebuilt(primals, list(variables)))
    outputs = result[0] if has_aux else result

    def pull_back(cotangents: object, retain_graph: object = True, create_graph: object = None) -> Any:
        wants_graph = is_grad_enabled() if create_graph is None else create_graph
        found = gradient(tuple(_leaves(outputs)), tuple(_leaves(cotangents)), variables, wants_graph)
        return _rebuilt(primals, [each for each, _ in found])

    shown = result if is_recorded else _rebuilt(result, [leaf.detach() for leaf in _leaves(result)])
    return (shown[0], pull_back, shown[1]) if has_aux else (shown, pull_back)


def _pulled_back(
    function: Function, argnums: Any, has_aux: bool, args: tuple[object, ...], kwargs: dict[str, object]
) -> tuple[Any, ...]:
    """`vjp` by the arguments that `argnums` names."""
    positions = [argnums % len(args)] if isinstance(argnums, int) else [number % len(args) for number in argnums]

    def of_chosen(*chosen: object) -> object:
        given = list(args)
        for position, value in zip(positions, chosen):
            given[position] = value
        return function(*given, **kwargs)

    return vjp(of_chosen, *[args[position] for position in positions], has_aux=has_aux)


def grad_and_value(func: Function, argnums: Any = 0, has_aux: bool = False) -> Function:
    def with_gradient(*args: object, **kwargs: object) -> tuple[Any, Any]:
        found = _pulled_back(func, argnums, has_aux, args, kwargs)
        if not isinstance(found[0], tensor_class) or found[0].dim() != 0:
            raise RuntimeError("grad_and_value(f)(*args): Expected f(*args) to return a scalar Tensor")
        gradients = found[1](ones_like(found[0]))
        return gradients[0] if isinstance(argnums, int) else gradients, (found[0], found[2]) if has_aux else found[0]

    return with_gradient


def grad_of(func: Function, argnums: Any = 0, has_aux: bool = False) -> Function:
    def only_gradient(*args: object, **kwargs: object) -> Any:
        gradients, value = grad_and_value(func, argnums, has_aux)(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return only_gradient


def jacrev(func: Function, argnums: Any = 0, *, has_aux: bool = False, chunk_size: object = None) -> Function:
    def jacobian(*args: object) -> Any:
        found = _pulled_back(func, argnums, has_aux, args, {})
        outputs, pull_back = _leaves(found[0]), found[1]

        def of_output(position: int) -> Any:
            def row(unit: Any) -> Any:
                seeds = [
                    unit if other == position else each.new_zeros(each.shape) for other, each in enumerate(outputs)
                ]
                gradients = pull_back(seeds)
                return gradients[0] if isinstance(argnums, int) else gradients

            output = outputs[position]
            rows = vmap(row)(eye(output.numel(), dtype=output.dtype).view((output.numel(), *output.shape)))
            return _rebuilt(rows, [leaf.view((*output.shape, *leaf.shape[1:])) for leaf in _leaves(rows)])

        result = _rebuilt(found[0], [of_output(position) for position in range(len(outputs))])
        return (result, found[2]) if has_aux else result

    return jacobian


def _dimensions(tree: Any, dims: Any) -> list[Any]:
    """One for each leaf. A number or None stands for all the leaves below it."""
    if dims is None or isinstance(dims, int):
        return [dims for _ in _leaves(tree)]
    if len(dims) != len(tree):
        raise ValueError("vmap: in_dims and out_dims must have the structure of what they describe")
    pairs = [(tree[key], dims[key]) for key in tree] if isinstance(tree, dict) else list(zip(tree, dims))
    return [dim for item, inner in pairs for dim in _dimensions(item, inner)]


def vmap(
    func: Function, in_dims: Any = 0, out_dims: Any = 0, randomness: str = "error", *, chunk_size: object = None
) -> Function:
    """A loop over the batch. Compiled, that needs no rule for each operator."""

    def mapped(*args: object, **kwargs: object) -> Any:
        if randomness == "same":
            raise NotImplementedError("compiled code cannot vmap with randomness='same'")
        pairs = list(zip(_leaves(args), _dimensions(args, in_dims)))
        sizes = [leaf.size(dim) for leaf, dim in pairs if dim is not None]
        if len(sizes) == 0 or any([size != sizes[0] for size in sizes]):
            raise ValueError("vmap: Expected all tensors to have the same size in the mapped dimension")

        def at(position: int) -> Any:
            parts = [leaf if dim is None else leaf.select(dim, position) for leaf, dim in pairs]
            return func(*_rebuilt(args, parts), **kwargs)

        first = at(0)
        columns = [[leaf] for leaf in _leaves(first)]
        for position in range(1, sizes[0]):
            for column, leaf in zip(columns, _leaves(at(position))):
                column.append(leaf)
        dims = _dimensions(first, out_dims)
        return _rebuilt(first, [column[0] if dim is None else stack(column, dim) for column, dim in zip(columns, dims)])

    return mapped


FUNCTIONS: dict[str, Function] = {
    "torch.autograd.grad": grad,
    "torch.utils.checkpoint.checkpoint": checkpoint,
    "torch.utils.checkpoint.checkpoint_sequential": checkpoint_sequential,
    "torch.func.grad": grad_of,
    "torch.func.grad_and_value": grad_and_value,
    "torch.func.vjp": vjp,
    "torch.func.jacrev": jacrev,
    "torch.func.vmap": vmap,
}
