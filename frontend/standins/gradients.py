"""Taking gradients inside a program: `torch.autograd.grad`, `checkpoint`, and the transforms of `torch.func`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias, cast

from tensorscript.dialects.terms import Builtin
from tensorscript.frontend.standins.autograd import EnableGrad, is_grad_enabled
from tensorscript.frontend.standins.modules import Module
from tensorscript.frontend.standins.objects import refuse, tensor_class
from tensorscript.frontend.standins.protocols import Function, Tensor

Tensors: TypeAlias = tuple[Tensor, ...]
Tree: TypeAlias = object
"""A tensor, or a tuple, list or dict of trees."""
PullBack: TypeAlias = Callable[..., tuple[Tree, ...]]
Positions: TypeAlias = int | Sequence[int]

gradient = cast(
    "Callable[[Tensors, Tensors, Tensors, object], Sequence[tuple[Tensor, bool]]]", Builtin("autograd.gradient")
)
variable = cast("Callable[[Tensor], Tensor]", Builtin("autograd.variable"))
checkpointed = cast("Callable[[Callable[[], object]], object]", Builtin("autograd.checkpointed"))
without_randomness = cast("Callable[[Callable[[], object]], object]", Builtin("autograd.without_randomness"))
ones_like = cast("Callable[[Tensor], Tensor]", Builtin("aten.ones_like"))
stack = cast("Callable[[Sequence[Tensor], int], Tensor]", Builtin("aten.stack"))
eye = cast("Callable[..., Tensor]", Builtin("aten.eye"))


def _listed(tensors: object) -> Tensors:
    return (tensors,) if isinstance(tensors, tensor_class) else tuple(cast("Iterable[Tensor]", tensors))


def _seed_for(output: Tensor, given: Tensor | None) -> Tensor:
    if not output.requires_grad:
        raise RuntimeError("element 0 of tensors does not require grad and does not have a grad_fn")
    if given is not None:
        return given
    if output.numel() != 1:
        raise RuntimeError("grad can be implicitly created only for scalar outputs")
    return ones_like(output)


def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    grad_outputs: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: object = None,
    create_graph: object = False,
    only_inputs: object = True,
    allow_unused: object = None,
    is_grads_batched: object = False,
    materialize_grads: object = False,
) -> tuple[Tensor | None, ...]:
    """A compiled graph is never freed, so `retain_graph` means nothing."""
    outputs, inputs = _listed(outputs), _listed(inputs)
    given = tuple([None for _ in outputs]) if grad_outputs is None else _listed(grad_outputs)
    if len(given) != len(outputs):
        raise RuntimeError("there must be as many grad_outputs as outputs")
    if is_grads_batched:
        batched = vmap(lambda *seeds: grad(outputs, inputs, seeds, True, create_graph, True, allow_unused))
        return cast("Tensors", batched(*given))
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
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    grad_outputs: Sequence[Tensor | None] | None = None,
    retain_graph: object = None,
    create_graph: object = False,
    allow_unused: object = False,
) -> list[Tensor | None]:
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
    functions: Iterable[Function], segments: int, input: object, use_reentrant: object = None, **kwargs: object
) -> object:
    layers = list(functions)
    size = len(layers) // segments
    for segment in range(segments - 1):
        input = checkpoint(_run_in_order, layers[segment * size : (segment + 1) * size], input)
    return _run_in_order(layers[(segments - 1) * size :], input)


def _leaves(tree: Tree) -> list[Tensor]:
    if isinstance(tree, dict):
        return [leaf for item in tree.values() for leaf in _leaves(item)]
    if isinstance(tree, (tuple, list)):
        return [leaf for item in tree for leaf in _leaves(item)]
    return [cast("Tensor", tree)]


def _rebuilt(tree: Tree, leaves: list[Tree]) -> Tree:
    """The same tree with other leaves, which are taken off the front of the list."""
    if isinstance(tree, dict):
        return {key: _rebuilt(item, leaves) for key, item in tree.items()}
    if not isinstance(tree, (tuple, list)):
        return leaves.pop(0)
    items = [_rebuilt(item, leaves) for item in tree]
    if isinstance(tree, list):
        return items
    return tuple(items) if type(tree) is tuple else cast("Function", type(tree))(*items)


def _vjp(function: Function, primals: tuple[Tree, ...], has_aux: bool) -> tuple[Tree, PullBack, Tree]:
    """The outputs, the function that gives the gradients, and the auxiliary result or None."""
    is_recorded, variables = is_grad_enabled(), tuple([variable(leaf) for leaf in _leaves(primals)])
    with EnableGrad():
        result = function(*cast("tuple[Tree, ...]", _rebuilt(primals, list(variables))))
    outputs, aux = cast("tuple[Tree, Tree]", result) if has_aux else (result, None)

    def pull_back(cotangents: Tree, retain_graph: object = True, create_graph: object = None) -> tuple[Tree, ...]:
        wants_graph = is_grad_enabled() if create_graph is None else create_graph
        found = gradient(tuple(_leaves(outputs)), tuple(_leaves(cotangents)), variables, wants_graph)
        return cast("tuple[Tree, ...]", _rebuilt(primals, [each for each, _ in found]))

    return (outputs, pull_back, aux) if is_recorded else (_detached(outputs), pull_back, _detached(aux))


def _detached(tree: Tree) -> Tree:
    return _rebuilt(tree, [leaf.detach() if isinstance(leaf, tensor_class) else leaf for leaf in _leaves(tree)])


def vjp(function: Function, *primals: Tree, has_aux: bool = False) -> tuple[object, ...]:
    found = _vjp(function, primals, has_aux)
    return found if has_aux else found[:2]


def _pulled_back(
    function: Function, argnums: Positions, has_aux: bool, args: tuple[object, ...], kwargs: dict[str, object]
) -> tuple[Tree, PullBack, Tree]:
    """`_vjp` by the arguments that `argnums` names."""
    positions = [argnums % len(args)] if isinstance(argnums, int) else [number % len(args) for number in argnums]

    def of_chosen(*chosen: object) -> object:
        given = list(args)
        for position, value in zip(positions, chosen):
            given[position] = value
        return function(*given, **kwargs)

    return _vjp(of_chosen, tuple([args[position] for position in positions]), has_aux)


def _gradient_of_scalar(
    function: Function, argnums: Positions, has_aux: bool, args: tuple[object, ...], kwargs: dict[str, object]
) -> tuple[Tree, Tensor, Tree]:
    """And the scalar itself, and the auxiliary result."""
    value, pull_back, aux = _pulled_back(function, argnums, has_aux, args, kwargs)
    if not isinstance(value, tensor_class) or value.dim() != 0:
        raise RuntimeError("grad_and_value(f)(*args): Expected f(*args) to return a scalar Tensor")
    gradients = pull_back(ones_like(value))
    return gradients[0] if isinstance(argnums, int) else gradients, value, aux


def grad_and_value(func: Function, argnums: Positions = 0, has_aux: bool = False) -> Function:
    def with_gradient(*args: object, **kwargs: object) -> tuple[Tree, Tree]:
        gradients, value, aux = _gradient_of_scalar(func, argnums, has_aux, args, kwargs)
        return gradients, (value, aux) if has_aux else value

    return with_gradient


def grad_of(func: Function, argnums: Positions = 0, has_aux: bool = False) -> Function:
    def only_gradient(*args: object, **kwargs: object) -> Tree:
        gradients, _, aux = _gradient_of_scalar(func, argnums, has_aux, args, kwargs)
        return (gradients, aux) if has_aux else gradients

    return only_gradient


def jacrev(func: Function, argnums: Positions = 0, *, has_aux: bool = False, chunk_size: object = None) -> Function:
    def jacobian(*args: object) -> Tree:
        result, pull_back, aux = _pulled_back(func, argnums, has_aux, args, {})
        outputs = _leaves(result)

        def of_output(position: int) -> Tree:
            def row(unit: Tensor) -> Tree:
                seeds = [
                    unit if other == position else each.new_zeros(each.shape) for other, each in enumerate(outputs)
                ]
                gradients = pull_back(seeds)
                return gradients[0] if isinstance(argnums, int) else gradients

            output = outputs[position]
            rows = vmap(row)(eye(output.numel(), dtype=output.dtype).view((output.numel(), *output.shape)))
            return _rebuilt(rows, [leaf.view((*output.shape, *leaf.shape[1:])) for leaf in _leaves(rows)])

        found = _rebuilt(result, [of_output(position) for position in range(len(outputs))])
        return (found, aux) if has_aux else found

    return jacobian


def jacfwd(func: Function, argnums: Positions = 0, has_aux: bool = False, *, randomness: str = "error") -> Function:
    """The same matrix, which compiled code finds row by row."""
    if randomness == "different":
        refuse("compiled code cannot use jacfwd with randomness='different'")
    return jacrev(func, argnums, has_aux=has_aux)


def hessian(func: Function, argnums: Positions = 0) -> Function:
    def first_order(*args: object) -> Tree:
        """A scalar needs no loop over rows, through which a second derivative would have to go."""
        result, pull_back, _ = _pulled_back(func, argnums, False, args, {})
        if not isinstance(result, tensor_class) or result.dim() != 0:
            return jacrev(func, argnums)(*args)
        gradients = pull_back(ones_like(result))
        return gradients[0] if isinstance(argnums, int) else gradients

    return jacrev(first_order, argnums)


def _dimensions(tree: Tree, dims: object) -> list[int | None]:
    """One for each leaf. A number or None stands for all the leaves below it."""
    if dims is None or isinstance(dims, int):
        return [dims for _ in _leaves(tree)]
    if isinstance(tree, dict) and isinstance(dims, dict) and len(dims) == len(tree):
        pairs = [(tree[key], dims[key]) for key in tree]
    elif isinstance(tree, (tuple, list)) and isinstance(dims, (tuple, list)) and len(dims) == len(tree):
        pairs = list(zip(tree, dims))
    else:
        raise ValueError("vmap: in_dims and out_dims must have the structure of what they describe")
    return [dim for item, inner in pairs for dim in _dimensions(item, inner)]


def vmap(
    func: Function, in_dims: object = 0, out_dims: object = 0, randomness: str = "error", *, chunk_size: object = None
) -> Function:
    """A loop over the batch. Compiled, that needs no rule for each operator."""

    def mapped(*args: object, **kwargs: object) -> Tree:
        if randomness == "same":
            refuse("compiled code cannot vmap with randomness='same'")
        pairs = list(zip(_leaves(args), _dimensions(args, in_dims)))
        sizes = [leaf.size(dim) for leaf, dim in pairs if dim is not None]
        if len(sizes) == 0 or any([size != sizes[0] for size in sizes]):
            raise ValueError("vmap: Expected all tensors to have the same size in the mapped dimension")

        def sample(leaf: Tensor, dim: int, position: int) -> Tensor:
            """An empty batch is run on one sample of zeros, for the shapes of the results."""
            return leaf.select(dim, position) if sizes[0] > 0 else leaf.sum(dim, dtype=leaf.dtype)

        def at(position: int) -> Tree:
            parts: list[Tree] = [leaf if dim is None else sample(leaf, dim, position) for leaf, dim in pairs]
            given = cast("tuple[Tree, ...]", _rebuilt(args, parts))
            if randomness == "error":
                return without_randomness(lambda: func(*given, **kwargs))
            return func(*given, **kwargs)

        def stacked(column: list[Tensor], dim: int) -> Tensor:
            return stack(column, dim) if sizes[0] > 0 else stack(column, dim).narrow(dim, 0, 0).clone()

        first = at(0)
        columns = [[leaf] for leaf in _leaves(first)]
        for position in range(1, sizes[0]):
            for column, leaf in zip(columns, _leaves(at(position))):
                column.append(leaf)
        dims = _dimensions(first, out_dims)
        return _rebuilt(first, [each[0] if dim is None else stacked(each, dim) for each, dim in zip(columns, dims)])

    return mapped


def _places_of_tensors(module: Module, prefix: str) -> list[tuple[str, Module, str]]:
    """Each parameter and buffer under each of its paths, with the module that holds it and its name there."""
    own = [(prefix + name, module, name) for name in (*module._parameters, *module._buffers)]
    children = [(name, child) for name, child in module._modules.items() if child is not None]
    return own + [place for name, child in children for place in _places_of_tensors(child, f"{prefix}{name}.")]


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]],
    args: object = None,
    kwargs: Mapping[str, object] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> object:
    tables = parameter_and_buffer_dicts
    listed = [tables] if isinstance(tables, dict) else cast("Sequence[Mapping[str, Tensor]]", tables)
    given = {path: tensor for table in listed for path, tensor in table.items()}
    if len(given) != sum([len(table) for table in listed]):
        raise ValueError("a name appeared in multiple dictionaries; behavior of functional call is ambiguous")
    places = {path: (holder, name, getattr(holder, name)) for path, holder, name in _places_of_tensors(module, "")}
    if any([path not in places for path in given]):
        refuse("in compiled code, functional_call can replace only parameters and buffers")
    swaps: list[tuple[Module, str, Tensor, Tensor]] = []
    for path, (holder, name, old) in places.items():
        tied = [key for key in given if key == path or (tie_weights and old is not None and places[key][2] is old)]
        if any([given[key] is not given[tied[0]] for key in tied]):
            raise ValueError("functional_call got multiple values for keys that are tied")
        if tied:
            swaps.append((holder, name, old, given[tied[0]]))
        elif strict and old is not None:
            raise RuntimeError(f"Error(s) in reparametrizing: Missing key(s): '{path}'")
    positional = () if args is None else args
    try:
        for holder, name, _, new in swaps:
            object.__setattr__(holder, name, new)
        call = cast("Function", module)
        return call(*(positional if isinstance(positional, tuple) else (positional,)), **(kwargs or {}))
    finally:
        for holder, name, _, new in swaps:
            if getattr(holder, name) is not new:
                refuse("in compiled code, a module cannot assign a tensor that functional_call has replaced")
        for holder, name, old, _ in swaps:
            object.__setattr__(holder, name, old)


FUNCTIONS: dict[str, Function] = {
    "torch.autograd.grad": grad,
    "torch.utils.checkpoint.checkpoint": checkpoint,
    "torch.utils.checkpoint.checkpoint_sequential": checkpoint_sequential,
    "torch.func.grad": grad_of,
    "torch.func.grad_and_value": grad_and_value,
    "torch.func.vjp": vjp,
    "torch.func.jacrev": jacrev,
    "torch.func.jacfwd": jacfwd,
    "torch.func.hessian": hessian,
    "torch.func.vmap": vmap,
    "torch.func.functional_call": functional_call,
}
