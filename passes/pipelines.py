"""The pipelines, each of which takes a program to the next stage."""

from __future__ import annotations

from dataclasses import dataclass

from tensorscript.passes.aten.dead_code import RemoveDeadCode
from tensorscript.passes.aten.declare_versions import DeclareVersions
from tensorscript.passes.aten.settle_copies import SettleCopies
from tensorscript.passes.aten.simplify_cfg import SimplifyCfg
from tensorscript.passes.autodiff.differentiate import Differentiate
from tensorscript.passes.autodiff.recompute import RecomputeActivations
from tensorscript.passes.autodiff.split_backward import SplitBackward
from tensorscript.passes.autodiff.track_gradients import TrackGradients
from tensorscript.passes.llvm.approximate_math import ApproximateMath
from tensorscript.passes.llvm.convert import ConvertToLlvm
from tensorscript.passes.loops.aten_to_runtime import ConvertAtenToRuntime
from tensorscript.passes.loops.check_bounds import CheckBounds
from tensorscript.passes.loops.count_references import CountReferences
from tensorscript.passes.loops.linalg_to_loops import ConvertLinalgToLoops
from tensorscript.passes.loops.parallelize import Parallelize
from tensorscript.passes.loops.plan_memory import PlanMemory
from tensorscript.passes.loops.tile import Tile
from tensorscript.passes.loops.vectorize import Vectorize
from tensorscript.passes.manager import Pipeline
from tensorscript.passes.specialize.specialize import Specialize
from tensorscript.passes.stages import CheckStage
from tensorscript.passes.tensor.batch_steps import BatchSteps
from tensorscript.passes.tensor.block_rows import BlockRows
from tensorscript.passes.tensor.cache_weights import CacheWeights
from tensorscript.passes.tensor.centre_bytes import CentreBytes
from tensorscript.passes.tensor.declare_effects import DeclareEffects
from tensorscript.passes.tensor.forward_writes import ForwardWrites
from tensorscript.passes.tensor.fuse import Fuse
from tensorscript.passes.tensor.hoist import HoistFromLoops, HoistFrozen
from tensorscript.passes.tensor.instrument import Instrument, NameTimedKernels
from tensorscript.passes.tensor.journal_writes import JournalWrites
from tensorscript.passes.tensor.keep_int8 import KeepInt8
from tensorscript.passes.tensor.layout import ChooseLayouts
from tensorscript.passes.tensor.linalg import ConvertKernelsToLinalg
from tensorscript.passes.tensor.merge_reductions import MergeReductions
from tensorscript.passes.tensor.multiply_codes import MultiplyCodes
from tensorscript.passes.tensor.narrow_windows import NarrowWindows
from tensorscript.passes.tensor.orient_products import OrientProducts
from tensorscript.passes.tensor.outline import OutlineKernels
from tensorscript.passes.tensor.pack import PackOperands
from tensorscript.passes.tensor.separate_writes import SeparateWrites
from tensorscript.passes.tensor.share_reductions import ShareLongReductions
from tensorscript.passes.tensor.share_scatters import ShareScatters
from tensorscript.passes.tensor.skew_rows import SkewRows
from tensorscript.passes.tensor.skip_zeros import SkipZeros
from tensorscript.passes.tensor.split_products import SplitDeepProducts
from tensorscript.passes.tensor.tabulate import TabulateProducts
from tensorscript.passes.tensor.winograd import UseWinograd


@dataclass(frozen=True)
class LowerToAten(Pipeline):
    """From classes and Python values to plain functions on tensors of known type."""

    name = "lower-to-aten"
    stage = "aten"
    passes = (
        Specialize(),
        SimplifyCfg(),
        RemoveDeadCode(),
        DeclareVersions(),
        Differentiate(),
        TrackGradients(),
        SettleCopies(),
        CheckStage("aten"),
    )


TO_KERNELS = (
    ForwardWrites(),
    RemoveDeadCode(),
    SeparateWrites(),
    DeclareEffects(),
    JournalWrites(),
    CacheWeights(),
    KeepInt8(),
    MergeReductions(),
    Fuse(),
    TabulateProducts(),
    BatchSteps(),
    OrientProducts(),
    ChooseLayouts(),
    RecomputeActivations(),
    NarrowWindows(),
    UseWinograd(),
    BlockRows(),
    ShareLongReductions(),
    ShareScatters(),
    MultiplyCodes(),
    CentreBytes(),
    SkipZeros(),
    PackOperands(),
    SplitDeepProducts(),
    HoistFrozen(),
    HoistFromLoops(),
    Instrument(),
    SkewRows(),
    OutlineKernels(),
    NameTimedKernels(),
    RemoveDeadCode(),
    SplitBackward(),
)
"""From operators to host code and the formulas of its kernels."""
TO_LINALG = (ConvertKernelsToLinalg(), CheckStage("tensor"))


@dataclass(frozen=True)
class LowerToTensor(Pipeline):
    """From operators to fused kernels in `linalg`."""

    name = "lower-to-tensor"
    stage = "tensor"
    passes = (*TO_KERNELS, *TO_LINALG)


@dataclass(frozen=True)
class LowerToLoops(Pipeline):
    """From `linalg` to tiled, vectorised, parallel loops over planned memory."""

    name = "lower-to-loops"
    stage = "loops"
    passes = (
        Vectorize(),
        Tile(),
        Parallelize(),
        ConvertLinalgToLoops(),
        PlanMemory(),
        CountReferences(),
        ConvertAtenToRuntime(),
        CheckBounds(),
        CheckStage("loops"),
    )


@dataclass(frozen=True)
class LowerToLlvm(Pipeline):
    """From loops to the `llvm` dialect."""

    name = "lower-to-llvm"
    stage = "llvm"
    passes = (ApproximateMath(), ConvertToLlvm(), CheckStage("llvm"))


PIPELINES = {each.stage: each for each in (LowerToAten(), LowerToTensor(), LowerToLoops(), LowerToLlvm())}
"""By the stage that each leads to."""
