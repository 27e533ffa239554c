"""The `aten` dialect: operations on tensors.

At the `module` stage there is one operation for each operator, with the arguments that Python gives it
(`aten.conv2d`, `aten.relu`); `dialects.operators` defines them. Specialisation leaves the primitives below.
A tensor is a reference to memory, as in PyTorch: `aten.write` changes it, and `aten.view` shares it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from functools import cache, partial
from typing import Literal, NamedTuple, Self

from xdsl.dialects.builtin import IntegerAttr, UnitAttr
from xdsl.ir import Attribute, Data, Dialect, Operation, SSAValue, TypeAttribute
from xdsl.irdl import (
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_attr_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.traits import IsTerminator, Pure

from tensorscript.dialects import prim
from tensorscript.dialects.dtypes import BOOL, BY_SHORT_NAME, INDEX, DType
from tensorscript.dialects.formula import Expr, nodes, syntax
from tensorscript.dialects.formula.closed import Formula
from tensorscript.dialects.formula.ops import COMBINERS, Op
from tensorscript.dialects.ir.attributes import (
    FlagAttr,
    Misfit,
    SymbolAttr,
    Typed,
    Word,
    number_in,
)
from tensorscript.dialects.ir.base import CompactOp, ReadOnly, expect
from tensorscript.dialects.ir.builder import Builder
from tensorscript.dialects.ir.internals import operands_of
from tensorscript.dialects.origins import Origins, OriginsAttr
from tensorscript.dialects.terms import Ref, spell

Flavor = Literal["torch", "numpy", "numpy_scalar", "numpy_read_only"]
FLAVORS: tuple[Flavor, ...] = ("torch", "numpy", "numpy_scalar", "numpy_read_only")
DIFFERENTIABLE = "differentiable"
"""Marks an operation that autograd records: what it computes requires grad if a tensor that it reads does."""
CHECKPOINTED = "checkpointed"
"""Marks a statement that a reverse sweep is to run again, so that its result need not be kept."""


@dataclass(frozen=True)
class TensorInfo:
    """What is known of a tensor when compiling. None stands for a number that is not."""

    dtype: DType
    shape: tuple[int | None, ...]
    order: tuple[int, ...] | None
    """The dimensions from outermost to innermost, if the elements are dense."""
    strides: tuple[int | None, ...] | None = None
    """In elements, if they are not."""
    flavor: Flavor = "torch"
    """Whose rules the tensor follows, and what Python sees it as."""

    @property
    def rank(self) -> int:
        return len(self.shape)


def _at_digit(parser: AttrParser) -> bool:
    return str(parser.lexer.input.at(parser.pos)).isdigit()


def _parse_stride(parser: AttrParser) -> int | None:
    return None if parser.parse_optional_keyword("none") else parser.parse_integer()


@irdl_attr_definition
class TensorType(Data[TensorInfo], TypeAttribute):
    """A counted, strided view of memory: `<?x3xf32>`, `<2x3xf32, order [1, 0]>`, `<2xi64, strides [none]>`."""

    name = "aten.tensor"

    def verify(self) -> None:
        info = self.data
        if info.order is not None:
            expect(sorted(info.order) == list(range(info.rank)), "the order must name each dimension once")
        else:
            expect(info.strides is not None and len(info.strides) == info.rank, "needs a stride for each size")

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> TensorInfo:
        with parser.in_angle_brackets():
            sizes: list[int | None] = []
            while (unknown := parser.parse_optional_punctuation("?")) or _at_digit(parser):
                sizes.append(None if unknown else parser.parse_shape_dimension())
                parser.parse_shape_delimiter()
            shape = tuple(sizes)
            dtype = BY_SHORT_NAME.get(parser.parse_identifier())
            if dtype is None or dtype is INDEX:
                parser.raise_error("expected an element type such as f32, i64, u8 or bool")
            info, square = TensorInfo(dtype, shape, tuple(range(len(shape)))), parser.Delimiter.SQUARE
            while parser.parse_optional_punctuation(","):
                word = parser.parse_keyword_in({"order", "strides", *FLAVORS})
                if word == "order":
                    info = replace(info, order=tuple(parser.parse_comma_separated_list(square, parser.parse_integer)))
                elif word == "strides":
                    strides = parser.parse_comma_separated_list(square, partial(_parse_stride, parser))
                    info = replace(info, order=None, strides=tuple(strides))
                else:
                    info = replace(info, flavor=next(flavor for flavor in FLAVORS if flavor == word))
        return info

    def print_parameter(self, printer: Printer) -> None:
        info = self.data
        parts = ["".join("?x" if size is None else f"{size}x" for size in info.shape) + info.dtype.short]
        if info.order is None:
            parts.append(f"strides {spell(info.strides)}")
        elif info.order != tuple(range(info.rank)):
            parts.append(f"order {spell(info.order)}")
        if info.flavor != "torch":
            parts.append(info.flavor)
        printer.print_string(f"<{', '.join(parts)}>")


def info_of(value: SSAValue) -> TensorInfo:
    type_ = value.type
    assert type(type_) is TensorType, type_
    return type_.data


@irdl_attr_definition
class FormulaAttr(Data[Formula]):
    """Scalar expressions over loops and over the operands of an operation; see `formula.syntax`."""

    name = "aten.formula"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Formula:
        with parser.in_angle_brackets():
            start = parser.pos
            text = parser.parse_str_literal()
            try:
                return syntax.from_text(text)
            except ValueError as error:
                parser.raise_error(f"bad formula: {error}", start)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f'<"{syntax.to_text(self.data)}">')


@irdl_attr_definition
class CombinerAttr(Word[Op]):
    """How a store merges its value with what is there."""

    name = "aten.combiner"

    def check(self) -> None:
        if self.data not in COMBINERS:
            raise Misfit(f"combines by one of {', '.join(COMBINERS)}")


class Group(NamedTuple):
    """Statements that are to run together, for each iteration of their first loops."""

    name: str
    shared_loops: int


@irdl_attr_definition
class GroupAttr(Typed[Group]):
    """On a statement, under this name: its group, and how many loops they share."""

    name = "aten.group"


class FormulaOp(CompactOp):
    """An operation that evaluates a formula of its operands."""

    inputs = var_operand_def()

    @property
    def closed(self) -> Formula:
        formula = self.properties["formula"]
        assert type(formula) is FormulaAttr
        return formula.data

    def open(self) -> tuple[list[Expr], list[Expr]]:
        """The loops and the results of the formula, over this operation's SSA operands."""
        operands = operands_of(self)
        if getattr(self, "_opened_on", None) != operands:
            self._opened_on, self._opened = operands, self.closed.open(operands)
        return self._opened

    def set_formula(self, loops: Sequence[Expr], results: Sequence[Expr], first: Sequence[Expr] = ()) -> None:
        """Change what the operation computes. Its results stay the same SSA values."""
        formula, operands = Formula.close(loops, results, first)
        self.operands, self.properties["formula"] = operands, FormulaAttr(formula)
        vars(self).pop("_opened_on", None)

    @classmethod
    def emit(
        cls,
        builder: Builder,
        loops: Sequence[Expr],
        results: Sequence[Expr],
        result_types: Sequence[Attribute] = (),
        first: Sequence[Expr] = (),
        **properties: object,
    ) -> Self:
        formula, operands = Formula.close(loops, results, first)
        return builder.op(cls, operands, result_types, formula=FormulaAttr.new(formula), **properties)

    def verify_(self) -> None:
        formula = self.closed
        expect(len(formula.inputs) == len(self.operands), "needs one operand for each input of its formula")
        for position, (leaf, operand) in enumerate(zip(formula.inputs, self.operands)):
            if leaf.op is Op.TENSOR:
                fits = isinstance(operand.type, TensorType) and operand.type.data.dtype is leaf.dtype
            else:
                fits = operand.type == leaf.dtype.ir_type
            expect(fits, f"operand {position} is {operand.type}, which its formula does not expect")
        for part in nodes(*formula.results):
            if part.op is Op.LOAD:
                rank = info_of(self.operands[part.args[0].data[0]]).rank
                expect(len(part.args) - 3 == rank, f"{part!r} needs {rank} indices")
        for result in formula.results:
            expect(result.variables <= set(formula.loops), f"{result!r} uses a variable outside its loop")


class NewTensorOp(FormulaOp):
    result = result_def(TensorType)
    traits = traits_def(ReadOnly())

    def verify_(self) -> None:
        super().verify_()
        info = info_of(self.result)
        extents = [loop.extent for loop in self.closed.loops]
        shape = tuple(extent.data if extent.op is Op.CONST else None for extent in extents)
        fits = len(shape) == info.rank and all(a in (b, None) for a, b in zip(info.shape, shape))
        expect(fits and info.order is not None, "the result must be dense, with the extents of the loops")


@irdl_op_definition
class ComputeOp(NewTensorOp):
    """A new tensor, whose element at each point of the loops is the formula's result."""

    name = "aten.compute"
    origins = prop_def(OriginsAttr)
    formula = prop_def(FormulaAttr)

    def verify_(self) -> None:
        super().verify_()
        dtypes = [result.dtype for result in self.closed.results]
        expect(dtypes == [info_of(self.result).dtype], "the formula must give one value of the element type")


@irdl_op_definition
class EmptyOp(NewTensorOp):
    """A new tensor with the extents of the formula's loops. Its elements are not set."""

    name = "aten.allocate"
    formula = prop_def(FormulaAttr)


@irdl_op_definition
class WriteOp(FormulaOp):
    """Stores into its first operand. At each point of the loops the formula gives a value, a mask and a position.

    With `combine`, the value is merged with what is there. Points that share a position take effect in order.
    """

    name = "aten.write"
    origins = prop_def(OriginsAttr)
    formula = prop_def(FormulaAttr)
    combine = opt_prop_def(CombinerAttr)

    @property
    def combiner(self) -> Op | None:
        return None if self.combine is None else self.combine.data

    def verify_(self) -> None:
        super().verify_()
        expect(self.operands and isinstance(self.operands[0].type, TensorType), "needs a tensor to write to")
        info = info_of(self.operands[0])
        wanted = [info.dtype, BOOL] + [INDEX] * info.rank
        expect([r.dtype for r in self.closed.results] == wanted, "must give a value, a mask and a position")


@irdl_op_definition
class ViewOp(FormulaOp):
    """A tensor on the memory of the first operand. The formula gives its offset, sizes and strides."""

    name = "aten.view"
    formula = prop_def(FormulaAttr)
    result = result_def(TensorType)
    traits = traits_def(ReadOnly())

    def verify_(self) -> None:
        super().verify_()
        wanted = [INDEX] * (1 + 2 * info_of(self.result).rank)
        expect([r.dtype for r in self.closed.results] == wanted, "must give an offset, sizes and strides")


@irdl_op_definition
class ScalarOp(FormulaOp):
    """Numbers, computed from other numbers and from single elements of tensors."""

    name = "aten.scalar"
    formula = prop_def(FormulaAttr)
    outputs = var_result_def()
    traits = traits_def(ReadOnly())

    def verify_(self) -> None:
        super().verify_()
        types = tuple(result.dtype.ir_type for result in self.closed.results)
        expect(types == tuple(self.result_types), "the results must have the types that the formula gives")


class DimensionOp(CompactOp):
    dimension = prop_def(IntegerAttr)
    tensor = operand_def(TensorType)
    result = result_def(INDEX.ir_type)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        expect(number_in(self.dimension) in range(info_of(self.tensor).rank), "the tensor has no such dimension")


@irdl_op_definition
class SizeOp(DimensionOp):
    """The size of one dimension."""

    name = "aten.dimension_size"


@irdl_op_definition
class StrideOp(DimensionOp):
    """The stride of one dimension, in elements."""

    name = "aten.dimension_stride"


@irdl_op_definition
class DetachOp(CompactOp):
    """The same elements, as a tensor with a history of its own. That is empty unless this is `differentiable`.

    With `own_version` it is the tensor's `.data`, a write to which leaves the tensor's version counter alone.
    """

    name = "aten.detach_history"
    own_version = opt_attr_def(UnitAttr)
    tensor = operand_def(TensorType)
    result = result_def(TensorType)
    traits = traits_def(ReadOnly())

    def verify_(self) -> None:
        expect(self.result.type == self.tensor.type, "the result must have the type of the operand")


@irdl_op_definition
class DependOp(CompactOp):
    """Makes the first tensor require grad if any of the others does, though none of their elements reaches it.

    With `as_leaf` it passes no gradient on. It has then just been detached, and is a view made under `no_grad`.
    """

    name = "aten.depend"
    as_leaf = opt_attr_def(UnitAttr)
    tensor = operand_def(TensorType)
    sources = var_operand_def(TensorType)


@irdl_op_definition
class SetRequiresGradOp(CompactOp):
    """Makes a tensor that does not require grad a leaf that does, or takes its history from one that does."""

    name = "aten.set_requires_grad"
    flag = prop_def(FlagAttr)
    tensor = operand_def(TensorType)


@irdl_op_definition
class RequiresGradOp(CompactOp):
    """Whether a tensor requires grad now."""

    name = "aten.has_requires_grad"
    tensor = operand_def(TensorType)
    result = result_def(BOOL.ir_type)
    traits = traits_def(ReadOnly())


@irdl_op_definition
class IsLeafOp(CompactOp):
    """Whether autograd has recorded nothing of how a tensor was made."""

    name = "aten.has_no_history"
    tensor = operand_def(TensorType)
    result = result_def(BOOL.ir_type)
    traits = traits_def(ReadOnly())


@irdl_op_definition
class GradientOp(CompactOp):
    """`torch.autograd.grad`. The operands are `count` outputs, a seed for each, and then the inputs.

    The results are a gradient for each input, and then for each whether the outputs depend on it; if not, it is zero.
    """

    name = "aten.gradient"
    count = prop_def(IntegerAttr)
    tensors = var_operand_def(TensorType)
    found = var_result_def()
    traits = traits_def(ReadOnly())

    @property
    def outputs(self) -> Sequence[SSAValue]:
        return self.tensors[: number_in(self.count)]

    @property
    def seeds(self) -> Sequence[SSAValue]:
        return self.tensors[number_in(self.count) : 2 * number_in(self.count)]

    @property
    def inputs(self) -> Sequence[SSAValue]:
        return self.tensors[2 * number_in(self.count) :]

    @property
    def gradients(self) -> Sequence[SSAValue]:
        return self.found[: len(self.inputs)]

    def verify_(self) -> None:
        fits = 0 <= 2 * number_in(self.count) <= len(self.tensors) and len(self.found) == 2 * len(self.inputs)
        expect(fits, "needs a seed for each output, and two results for each input")


@irdl_op_definition
class CustomGradientOp(CompactOp):
    """Gives the first `count` tensors, which are new, a history: they depend on the others as the rule says.

    The rule gets the gradient of each, and may use any value that is defined here.
    """

    name = "aten.custom_gradient"
    count = prop_def(IntegerAttr)
    tensors = var_operand_def(TensorType)
    rule = region_def()

    @property
    def targets(self) -> Sequence[SSAValue]:
        return self.tensors[: number_in(self.count)]

    @property
    def sources(self) -> Sequence[SSAValue]:
        return self.tensors[number_in(self.count) :]

    def verify_(self) -> None:
        arguments = self.rule.blocks[0].arg_types if self.rule.blocks else None
        expect(arguments == tuple(target.type for target in self.targets), "the rule takes a gradient for each result")


@irdl_op_definition
class YieldGradientsOp(CompactOp):
    """Ends a rule, with a gradient for each source and then for each whether it is given or only a placeholder."""

    name = "aten.yield_gradients"
    values = var_operand_def()
    traits = traits_def(IsTerminator())

    def verify_(self) -> None:
        holder = self.parent_op()
        fits = isinstance(holder, CustomGradientOp) and len(self.values) == 2 * len(holder.sources)
        expect(fits, "must end a rule, with two values for each of its sources")


BOOKKEEPING = (DependOp, RequiresGradOp, IsLeafOp, SetRequiresGradOp, DetachOp, GradientOp, CustomGradientOp)
"""The operations that only autograd needs. `differentiate` and `track-gradients` leave none."""


def family_of(tensor: SSAValue) -> SSAValue:
    """The tensor that this one is a view or a cast of. They share their history."""
    while isinstance(op := tensor.owner, Operation) and (isinstance(op, ViewOp) or op.name == "rt.cast"):
        tensor = op.operands[0]
    return tensor


@irdl_attr_definition
class ShapesAttr(Typed[tuple[tuple[int | None, ...], ...]]):
    """How a kernel sees its tensors: the sizes of each, in the order of its memory."""

    name = "aten.shapes"


@irdl_op_definition
class KernelOp(CompactOp):
    """A kernel that is not written out in `linalg` yet. The inputs of its formula are its arguments.

    As for `aten.write`, the formula gives a value, a mask and a position in the first of them.
    """

    name = "aten.kernel"
    sym = prop_def(SymbolAttr)
    formula = prop_def(FormulaAttr)
    shapes = prop_def(ShapesAttr)
    combine = opt_prop_def(CombinerAttr)

    def verify_(self) -> None:
        formula, shapes = self.formula.data, self.shapes.data
        count = sum(leaf.op is Op.TENSOR for leaf in formula.inputs)
        expect(0 < count == len(shapes), "needs a shape for each tensor of its formula")
        expect(len(formula.results) == 2 + len(shapes[0]), "must give a value, a mask and a position")


@irdl_op_definition
class LaunchOp(CompactOp):
    """Runs a kernel, which fills or updates the first operand."""

    name = "aten.launch"
    kernel = prop_def(SymbolAttr)
    origins = prop_def(OriginsAttr)
    destination = operand_def()
    arguments = var_operand_def()


class Scratch(NamedTuple):
    """A place in the bytes that each thread has to itself."""

    offset_argument: int
    """The position of the argument that says how many elements from their start it lies."""
    dtype: DType


class Implicit(StrEnum):
    BLOCK = auto()
    """The number of the block."""


class Step(NamedTuple):
    kernel: Ref
    origins: Origins
    arguments: tuple[int | Scratch | Implicit, ...]
    """A number is the position of an argument of the launch."""


@irdl_attr_definition
class StepsAttr(Typed[tuple[Step, ...]]):
    """The kernels that run for each block, each as `[kernel, origins, arguments]`."""

    name = "aten.steps"


@irdl_op_definition
class LaunchBlocksOp(CompactOp):
    """Runs several kernels in turn for each of `count` blocks, which threads share out.

    Each thread has `scratch` bytes to itself.
    """

    name = "aten.launch_blocks"
    steps = prop_def(StepsAttr)
    count = operand_def(INDEX.ir_type)
    scratch = operand_def(INDEX.ir_type)
    arguments = var_operand_def()

    def verify_(self) -> None:
        places = [place for step in self.steps.data for place in step.arguments if not isinstance(place, Implicit)]
        positions = [place.offset_argument if isinstance(place, Scratch) else place for place in places]
        expect(all(0 <= position < len(self.arguments) for position in positions), "a step names a missing argument")


@cache
def operator_op(name: str) -> type[prim.BuiltinOp]:
    """The operation of an operator, such as `aten.relu`. There are hundreds, so each is made on first use."""
    return prim.define_builtin_op(name, f"The operator `{name.removeprefix('aten.')}`.")


Aten = Dialect(
    "aten",
    [
        *(ComputeOp, EmptyOp, WriteOp, ViewOp, ScalarOp, SizeOp, StrideOp, KernelOp, LaunchOp, LaunchBlocksOp),
        *(DetachOp, DependOp, SetRequiresGradOp, RequiresGradOp, IsLeafOp),
        *(GradientOp, CustomGradientOp, YieldGradientsOp),
    ],
    [TensorType, FormulaAttr, OriginsAttr, CombinerAttr, GroupAttr, ShapesAttr, StepsAttr],
)
