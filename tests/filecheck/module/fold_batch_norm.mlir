// RUN: tsopt %s -p fold-batch-norm | filecheck %s

// `forward` folds its pair. In `needed_again` the result of the convolution has a second use, so its calls stay.
module.class @Conv, "m:Conv", ["torch.nn.modules.module:Module"] {
  module.slot "weight", "parameter", !prim.tensor
  module.class_attr "_qconfig", ["minmax", "per_tensor"]
  module.method "forward", "method" (%self: !module.object<@Conv>, %x: !prim.any) -> !prim.any parameters ["self", "x"] {
    %w = module.get_attr "weight" (%self) : !prim.any
    %y = aten.conv2d(%x, %w) : !prim.any
    prim.return(%y)
  }
}
module.class @Norm, "torch.nn.modules.batchnorm:BatchNorm2d", ["torch.nn.modules.module:Module"] {
  module.slot "running_mean", "buffer", !prim.tensor
  module.slot "running_var", "buffer", !prim.tensor
  module.method "forward", "method" (%self: !module.object<@Norm>, %x: !prim.any) -> !prim.any parameters ["self", "x"] {
    prim.return(%x)
  }
}
module.class @Block, "m:Block", ["torch.nn.modules.module:Module"] {
  module.slot "conv", "submodule", !module.object<@Conv>
  module.slot "norm", "submodule", !module.object<@Norm>
  module.method "forward", "method" (%self: !module.object<@Block>, %x: !prim.any) -> !prim.any parameters ["self", "x"] {
    %conv = module.get_attr "conv" (%self) : !prim.any
    %norm = module.get_attr "norm" (%self) : !prim.any
    %t = module.call_method "__call__" (%conv, %x) : !prim.any
    %y = module.call_method "__call__" (%norm, %t) : !prim.any
    prim.return(%y)
  }
  module.method "needed_again", "method" (%self: !module.object<@Block>, %x: !prim.any) -> !prim.any parameters ["self", "x"] {
    %conv = module.get_attr "conv" (%self) : !prim.any
    %norm = module.get_attr "norm" (%self) : !prim.any
    %t = module.call_method "__call__" (%conv, %x) : !prim.any
    %y = module.call_method "__call__" (%norm, %t) : !prim.any
    %sum = aten.add(%y, %t) : !prim.any
    prim.return(%sum)
  }
}
module.instance @conv, @Conv, [["weight", input<"conv.weight", !aten.tensor<4x4x1x1xf32>>]]
module.instance @norm, @Norm, [["running_mean", input<"norm.running_mean", !aten.tensor<4xf32>>], ["running_var", input<"norm.running_var", !aten.tensor<4xf32>>]]
module.instance @self, @Block, [["conv", @conv], ["norm", @norm]]
// CHECK:       module.class @Conv,
// CHECK:       module.class_attr "_qconfig", ["minmax", "per_tensor"]
// CHECK-NEXT:  module.method "forward",
// CHECK-NEXT:  %w = module.get_attr "weight" (%self)
// CHECK-NEXT:  %y = aten.conv2d(%x, %w)
// CHECK-NEXT:  prim.return(%y)
// CHECK:       module.method "_forward_normalized",
// CHECK-NEXT:  %[[DIM:\w+]] = module.call_method "dim" (%x)
// CHECK-NEXT:  %[[CONSTANT:\w+]] = prim.constant 4
// CHECK-NEXT:  %[[NE:\w+]] = prim.ne(%[[DIM]], %[[CONSTANT]])
// CHECK-NEXT:  %[[TRAINING:\w+]] = module.get_attr "training" (%norm)
// CHECK-NEXT:  %[[OR:\w+]] = prim.or(%[[TRAINING]], %[[NE]])
// CHECK-NEXT:  prim.if(%[[OR]]) {
// CHECK-NEXT:  %[[FORWARD:\w+]] = module.call_method "forward" (%self, %x)
// CHECK-NEXT:  %[[CALL:\w+]] = module.call_method "__call__" (%norm, %[[FORWARD]])
// CHECK-NEXT:  prim.return(%[[CALL]])
// CHECK-NEXT:  } else {
// CHECK-NEXT:  prim.yield()
// CHECK:       %w = module.get_attr "weight" (%self)
// CHECK-NEXT:  %[[CONSTANT2:\w+]] = prim.constant none
// CHECK-NEXT:  %[[RUNNING_MEAN:\w+]] = module.get_attr "running_mean" (%norm)
// CHECK-NEXT:  %[[RUNNING_VAR:\w+]] = module.get_attr "running_var" (%norm)
// CHECK-NEXT:  %[[WEIGHT:\w+]] = module.get_attr "weight" (%norm)
// CHECK-NEXT:  %[[BIAS:\w+]] = module.get_attr "bias" (%norm)
// CHECK-NEXT:  %[[EPS:\w+]] = module.get_attr "eps" (%norm)
// CHECK-NEXT:  %[[FOLD_NORM:\w+]] = aten.quant.fold_norm(%w, %[[CONSTANT2]], %[[RUNNING_MEAN]], %[[RUNNING_VAR]], %[[WEIGHT]], %[[BIAS]], %[[EPS]])
// CHECK-NEXT:  %[[CONSTANT3:\w+]] = prim.constant 0
// CHECK-NEXT:  %[[GETITEM:\w+]] = prim.getitem(%[[FOLD_NORM]], %[[CONSTANT3]])
// CHECK-NEXT:  %[[CONSTANT4:\w+]] = prim.constant 1
// CHECK-NEXT:  %[[GETITEM2:\w+]] = prim.getitem(%[[FOLD_NORM]], %[[CONSTANT4]])
// CHECK-NEXT:  %y = aten.conv2d(%x, %[[GETITEM]], %[[GETITEM2]])
// CHECK-NEXT:  prim.return(%y)
// CHECK:       module.class @Norm,
// CHECK:       module.method "forward",
// CHECK-NEXT:  prim.return(%x)
// CHECK:       module.class_attr "_is_foldable", true
// CHECK:       module.class @Block,
// CHECK:       module.method "forward",
// CHECK-NEXT:  %conv = module.get_attr "conv" (%self)
// CHECK-NEXT:  %norm = module.get_attr "norm" (%self)
// CHECK-NEXT:  %[[HASATTR:\w+]] = prim.constant builtin<"hasattr">
// CHECK-NEXT:  %[[FORWARD_HOOKS:\w+]] = prim.constant "_forward_hooks"
// CHECK-NEXT:  %[[CALL:\w+]] = prim.call(%[[HASATTR]], %conv, %[[FORWARD_HOOKS]]) : !prim.bool
// CHECK-NEXT:  %[[HASATTR2:\w+]] = prim.constant builtin<"hasattr">
// CHECK-NEXT:  %[[FORWARD_HOOKS2:\w+]] = prim.constant "_forward_hooks"
// CHECK-NEXT:  %[[CALL2:\w+]] = prim.call(%[[HASATTR2]], %norm, %[[FORWARD_HOOKS2]]) : !prim.bool
// CHECK-NEXT:  %[[OR:\w+]] = prim.or(%[[CALL]], %[[CALL2]])
// CHECK-NEXT:  %[[HASATTR3:\w+]] = prim.constant builtin<"hasattr">
// CHECK-NEXT:  %[[FORWARD_NORMALIZED:\w+]] = prim.constant "_forward_normalized"
// CHECK-NEXT:  %[[CALL3:\w+]] = prim.call(%[[HASATTR3]], %conv, %[[FORWARD_NORMALIZED]]) : !prim.bool
// CHECK-NEXT:  %[[HASATTR4:\w+]] = prim.constant builtin<"hasattr">
// CHECK-NEXT:  %[[IS_FOLDABLE:\w+]] = prim.constant "_is_foldable"
// CHECK-NEXT:  %[[CALL4:\w+]] = prim.call(%[[HASATTR4]], %norm, %[[IS_FOLDABLE]]) : !prim.bool
// CHECK-NEXT:  %[[AND:\w+]] = prim.and(%[[CALL3]], %[[CALL4]])
// CHECK-NEXT:  %[[NOT:\w+]] = prim.not(%[[OR]])
// CHECK-NEXT:  %[[AND2:\w+]] = prim.and(%[[AND]], %[[NOT]])
// CHECK-NEXT:  %y = prim.if(%[[AND2]]) : !prim.any {
// CHECK-NEXT:  %[[FORWARD_NORMALIZED2:\w+]] = module.call_method "_forward_normalized" (%conv, %x, %norm)
// CHECK-NEXT:  prim.yield(%[[FORWARD_NORMALIZED2]])
// CHECK-NEXT:  } else {
// CHECK-NEXT:  %t = module.call_method "__call__" (%conv, %x)
// CHECK-NEXT:  %[[CALL5:\w+]] = module.call_method "__call__" (%norm, %t)
// CHECK-NEXT:  prim.yield(%[[CALL5]])
// CHECK:       prim.return(%y)
// CHECK:       module.method "needed_again",
// CHECK-NEXT:  %conv = module.get_attr "conv" (%self)
// CHECK-NEXT:  %norm = module.get_attr "norm" (%self)
// CHECK-NEXT:  %t = module.call_method "__call__" (%conv, %x)
// CHECK-NEXT:  %y = module.call_method "__call__" (%norm, %t)
// CHECK-NEXT:  %sum = aten.add(%y, %t)
// CHECK-NEXT:  prim.return(%sum)
