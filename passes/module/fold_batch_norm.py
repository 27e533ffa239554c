"""The `fold-batch-norm` pass."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass

from tensorscript.dialects import module, prim
from tensorscript.dialects.errors import Place
from tensorscript.dialects.ir.builder import Builder, create, replace, set_properties
from tensorscript.dialects.ir.copying import changed_copy
from tensorscript.dialects.terms import Builtin
from tensorscript.passes.module.classes import Classes
from tensorscript.passes.module.code import (
    GETITEM,
    builtin,
    call,
    call_method,
    constant,
    get,
    given_index,
    operand_index,
    return_if,
)
from tensorscript.passes.module.layers import CONVOLUTIONS, FOLD, layers

FOLDED, FOLDABLE = "_forward_normalized", "_is_foldable"
"""The method that a convolution gains, and the class attribute that a norm does."""
_NORMS = {f"torch.nn.modules.batchnorm:BatchNorm{n}d": n + 2 for n in (1, 2, 3)}
"""With the rank of each one's batched input."""
_AND, _OR, _NOT, _EQ, _NE, _ITER = (builtin(f"prim.{name}") for name in ("and", "or", "not", "eq", "ne", "iter"))
_SEQUENTIAL = "torch.nn.modules.container:Sequential"


def _is_plain(cls: module.ClassOp) -> bool:
    """Whether calling an instance runs the `forward` of its class, and no hook."""
    return not cls.method("__call__") and not cls.slot("forward")


def _returned(method: module.MethodOp) -> list[SSAValue]:
    return [op.operands[0] for op in method.walk() if isinstance(op, prim.ReturnOp)]


def _called_module(op: Operation) -> tuple[SSAValue, SSAValue] | None:
    """The module and the argument of `module(argument)`."""
    if not isinstance(op, prim.CallOp | module.CallMethodOp) or len(op.operands) != 2 or "labels" in op.properties:
        return None
    is_call = isinstance(op, prim.CallOp) or module.accessed_member(op) in ("__call__", "forward")
    return (op.operands[0], op.operands[1]) if is_call else None


def _rank_of_norm(cls: module.ClassOp) -> int | None:
    """That of its batched input, if a class is one of torch's batch norms and keeps statistics."""
    slots = [cls.slot(name) for name in ("running_mean", "running_var")]
    has_statistics = all(slot and slot.type == prim.TENSOR for slot in slots)
    return _NORMS.get(cls.python_name.data) if has_statistics and _is_plain(cls) else None


def _has_torchs_loop(cls: module.ClassOp) -> bool:
    """Whether a class is a `Sequential` that overrides neither `forward` nor `__iter__`."""
    methods = [cls.method("forward"), cls.method("__iter__")]
    if _SEQUENTIAL not in (cls.python_name.data, *cls.bases.data) or not all(methods):
        return False
    ops = [op for method in methods if method for op in method.body.block.ops]
    return type(ops[0]) is _ITER and all((place := Place.of(op.location)) and place.is_library for op in ops)


def _fold_pair(first: Operation, second: Operation) -> None:
    """Call the folded method. The two calls stay in an else branch, in case a module is replaced or given a hook."""
    builder, (conv, given), norm = Builder.at(second), first.operands, second.operands[0]

    def has(holder: SSAValue, member: str) -> SSAValue:
        return builder.value(
            prim.CallOp, [constant(builder, Builtin("hasattr")), holder, constant(builder, member)], prim.BOOL
        )

    is_hooked = call(builder, _OR, has(conv, "_forward_hooks"), has(norm, "_forward_hooks"))
    is_same = call(builder, _AND, has(conv, FOLDED), has(norm, FOLDABLE))
    test = call(builder, _AND, is_same, call(builder, _NOT, is_hooked))
    folded, apart = (Builder(Block(), location=second.location) for _ in range(2))
    folded.op(prim.YieldOp, [call_method(folded, conv, FOLDED, given, norm)])
    choice = builder.op(prim.IfOp, [test], second.result_types, [Region(folded.block), Region(apart.block)])
    second.results[0].replace_all_uses_with(choice.results[0])
    apart.block.add_ops([builder.block.detach_op(op) for op in (first, second)])
    apart.op(prim.YieldOp, second.results)


class _Folder:
    def __init__(self, classes: Classes) -> None:
        self.classes = classes
        self.ranks: dict[SSAValue, int] = {
            layer.op.results[0]: CONVOLUTIONS.get(type(layer.op), 0) for layer in layers(classes)
        }

    def prepare_fold(self, conv: module.ClassOp | None, norm: module.ClassOp | None) -> bool:
        """Give `conv` the method that folds, if all that its `forward` returns are convolutions that suit `norm`."""
        forward = conv.method("forward", module.MethodKind.METHOD) if conv and _is_plain(conv) else None
        if conv is None or forward is None or norm is None or (rank := _rank_of_norm(norm)) is None:
            return False
        results, parameters = _returned(forward), forward.parameters.data
        is_convolution = all(self.ranks.get(result) == rank and result.has_one_use() for result in results)
        if not results or not is_convolution or len(parameters) != 2 or "*" in parameters[1]:
            return False
        if not conv.method(FOLDED):
            conv.body.block.insert_op_after(self.folded_method(forward, rank), forward)
        if not norm.has_member(FOLDABLE):
            norm.body.block.add_op(create(module.ClassAttrOp, member=FOLDABLE, value=True))
        return True

    @staticmethod
    def folded_method(forward: module.MethodOp, rank: int) -> module.MethodOp:
        """A copy of `forward` that takes the norm too, and applies it to the weight and the bias."""
        method = changed_copy(forward, lambda term: term)
        set_properties(method, member=FOLDED, parameters=("self", "input", "norm"), defaults=())
        block = method.body.block
        (receiver, given), norm = block.args, block.insert_arg(prim.ANY, 2)
        norm.name_hint = "norm"
        for op in [result.owner for result in _returned(method)]:
            assert isinstance(op, prim.BuiltinOp)
            builder, arguments = Builder.at(op), dict(enumerate(op.labelled_operands))
            source, weight = given_index(op, 0, "input"), given_index(op, 1, "weight")
            bias = operand_index(op, 2, "bias")
            old = [op.operands[weight], constant(builder, None) if bias is None else op.operands[bias]]
            statistics = [get(builder, norm, name) for name in ("running_mean", "running_var", "weight", "bias", "eps")]
            folded = call(builder, FOLD, *old, *statistics)
            new = [("", call(builder, GETITEM, folded, constant(builder, position))) for position in (0, 1)]
            rest = [argument for position, argument in arguments.items() if position not in (source, weight, bias)]
            replace(op, [call(builder, type(op), op.operands[source], *new, *rest)])
        # Statistics of the batch cannot be folded, and without a batch the norm takes another dimension for channels.
        builder = Builder(block, block.first_op, forward.location)
        is_unbatched = call(builder, _NE, call_method(builder, given, "dim"), constant(builder, rank))
        apart = return_if(builder, call(builder, _OR, get(builder, norm, "training"), is_unbatched))
        apart.op(prim.ReturnOp, [call_method(apart, norm, "__call__", call_method(apart, receiver, "forward", given))])
        return method

    def fold_calls(self, method: module.MethodOp) -> None:
        for second in list(method.walk()):
            if (outer := _called_module(second)) is None or not outer[1].has_one_use():
                continue
            first = second.prev_op
            while isinstance(first, module.GetAttrOp | prim.CastOp | prim.ConstantOp):
                first = first.prev_op
            if first is not None and first is outer[1].owner and (inner := _called_module(first)):
                if self.prepare_fold(self.classes.of(inner[0]), self.classes.of(outer[0])):
                    _fold_pair(first, second)

    def unroll(self, cls: module.ClassOp) -> None:
        """Spell out the loop of a `Sequential` that has something to fold, for as long as its length stays."""
        slots = [slot for slot in cls.members(module.SlotOp) if slot.kind.data == module.SlotKind.SUBMODULE]
        held = [self.classes.of_type(slot.type) for slot in slots]
        forward = cls.method("forward")
        if not forward or not _has_torchs_loop(cls) or not any(self.prepare_fold(*pair) for pair in pairwise(held)):
            return
        block = forward.body.block
        builder, receiver = Builder(block, block.first_op, forward.location), block.args[0]
        value: SSAValue = block.args[1]
        length = call_method(builder, receiver, "__len__")
        body = return_if(builder, call(builder, _EQ, length, constant(builder, len(slots))))
        for slot in slots:
            value = call_method(body, get(body, receiver, slot.member.data), "__call__", value)
        body.op(prim.ReturnOp, [value])


@dataclass(frozen=True)
class FoldBatchNorm(ModulePass):
    """Folds a batch norm into the weight and bias of the convolution before it, where that is to be quantized.

        %t = module.call_method "__call__" (%conv, %x)
        %y = module.call_method "__call__" (%norm, %t)

    becomes, under a test that both modules are still of their classes and have no hooks,

        %y = module.call_method "_forward_normalized" (%conv, %x, %norm)

    That is a new method of the convolution. Neither module's state changes, so any other use of them keeps its
    meaning. The fold becomes a factor on the scale of each output, so it costs an int8 weight no precision.
    """

    name = "fold-batch-norm"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        classes = Classes(op)
        folder = _Folder(classes)
        for cls in list(classes.instances):
            folder.unroll(cls)
        for method in classes.methods():
            folder.fold_calls(method)
