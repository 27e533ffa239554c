// RUN: tsopt --split-input-file %s -p expose-layers | filecheck %s

// A method that is handed a weight is inlined. Its return becomes a break.
module.class @Inlined, "m:Layer", ["torch.nn.modules.module:Module"] {
  module.slot "w", "parameter", !prim.tensor
  module.class_attr "_qconfig", ["minmax", "per_tensor"]
  module.method "forward", "method" (%self: !module.object<@Inlined>, %x: !prim.any) -> !prim.any parameters ["self", "x"] {
    %w = module.get_attr "w" (%self) : !prim.any
    %y = module.call_method "project" (%self, %x, %w) : !prim.any
    %z = aten.relu(%y) : !prim.any
    prim.return(%z)
  }
  module.method "project", "method" (%self: !module.object<@Inlined>, %x: !prim.any, %weight: !prim.any) -> !prim.any parameters ["self", "x", "weight"] {
    %product = aten.linear(%x, %weight) : !prim.any
    prim.return(%product)
  }
}
module.instance @self, @Inlined, [["w", input<"self.w", !aten.tensor<4x4xf32>>]]
// CHECK:       module.class @Inlined,
// CHECK-NEXT:  module.slot "w", "parameter", !prim.tensor
// CHECK-NEXT:  module.class_attr "_qconfig", ["minmax", "per_tensor"]
// CHECK-NEXT:  module.method "forward",
// CHECK-NEXT:  %w = module.get_attr "w" (%self)
// CHECK-NEXT:  %y = prim.loop() : !prim.any {
// CHECK-NEXT:  %product = aten.linear(%x, %w)
// CHECK-NEXT:  prim.break(%product)
// CHECK:       %z = aten.relu(%y)
// CHECK-NEXT:  prim.return(%z)
// CHECK:       module.method "project",
// CHECK-NEXT:  %product = aten.linear(%x, %weight)
// CHECK-NEXT:  prim.return(%product)

// -----

// Without a config the call stays.
module.class @Float, "m:Layer", ["torch.nn.modules.module:Module"] {
  module.slot "w", "parameter", !prim.tensor
  module.class_attr "_qconfig", none
  module.method "forward", "method" (%self: !module.object<@Float>, %x: !prim.any) -> !prim.any parameters ["self", "x"] {
    %w = module.get_attr "w" (%self) : !prim.any
    %y = module.call_method "project" (%self, %x, %w) : !prim.any
    %z = aten.relu(%y) : !prim.any
    prim.return(%z)
  }
  module.method "project", "method" (%self: !module.object<@Float>, %x: !prim.any, %weight: !prim.any) -> !prim.any parameters ["self", "x", "weight"] {
    %product = aten.linear(%x, %weight) : !prim.any
    prim.return(%product)
  }
}
module.instance @self, @Float, [["w", input<"self.w", !aten.tensor<4x4xf32>>]]
// CHECK:       module.class @Float,
// CHECK-NEXT:  module.slot "w", "parameter", !prim.tensor
// CHECK-NEXT:  module.class_attr "_qconfig", none
// CHECK-NEXT:  module.method "forward",
// CHECK-NEXT:  %w = module.get_attr "w" (%self)
// CHECK-NEXT:  %y = module.call_method "project" (%self, %x, %w)
// CHECK-NEXT:  %z = aten.relu(%y)
// CHECK-NEXT:  prim.return(%z)
// CHECK:       module.method "project",
// CHECK-NEXT:  %product = aten.linear(%x, %weight)
// CHECK-NEXT:  prim.return(%product)

// -----

// The list of a recurrent layer's weights is made from their slots.
module.class @Recurrent, "m:Recurrent", ["torch.nn.modules.module:Module"] {
  module.slot "ih", "parameter", !prim.tensor
  module.slot "hh", "parameter", !prim.tensor
  module.slot "flat", "attribute", !prim.any
  module.class_attr "_qconfig", ["dynamic", "per_tensor"]
  module.method "forward", "method" (%self: !module.object<@Recurrent>, %x: !prim.any) -> !prim.any parameters ["self", "x"] {
    %flat = module.get_attr "flat" (%self) : !prim.any
    %y = aten.gru(%x, %x, %flat) : !prim.any
    prim.return(%y)
  }
}
module.instance @self, @Recurrent, [["ih", input<"self.ih", !aten.tensor<12x4xf32>>], ["hh", input<"self.hh", !aten.tensor<12x4xf32>>], ["flat", container<"list", "self.flat", [input<"self.ih", !aten.tensor<12x4xf32>>, input<"self.hh", !aten.tensor<12x4xf32>>]>]]
// CHECK:       module.class @Recurrent,
// CHECK-NEXT:  module.slot "ih", "parameter", !prim.tensor
// CHECK-NEXT:  module.slot "hh", "parameter", !prim.tensor
// CHECK-NEXT:  module.class_attr "_qconfig", ["dynamic", "per_tensor"]
// CHECK-NEXT:  module.method "forward",
// CHECK-NEXT:  %flat = module.get_attr "flat" (%self)
// CHECK-NEXT:  %[[IH:\w+]] = module.get_attr "ih" (%self)
// CHECK-NEXT:  %[[HH:\w+]] = module.get_attr "hh" (%self)
// CHECK-NEXT:  %[[MAKE_LIST:\w+]] = prim.make_list(%[[IH]], %[[HH]])
// CHECK-NEXT:  %y = aten.gru(%x, %x, %[[MAKE_LIST]])
// CHECK-NEXT:  prim.return(%y)
// CHECK:       module.method "flat",
// CHECK-NEXT:  %[[IH:\w+]] = module.get_attr "ih" (%self)
// CHECK-NEXT:  %[[HH:\w+]] = module.get_attr "hh" (%self)
// CHECK-NEXT:  %[[MAKE_LIST:\w+]] = prim.make_list(%[[IH]], %[[HH]])
// CHECK-NEXT:  prim.return(%[[MAKE_LIST]])

// -----

// A general convolution gets the name for its rank.
module.class @Traced, "m:Traced", ["torch.nn.modules.module:Module"] {
  module.slot "w", "parameter", !prim.tensor
  module.class_attr "_qconfig", ["minmax", "per_tensor"]
  module.method "forward", "method" (%self: !module.object<@Traced>, %x: !prim.any, %b: !prim.any, %stride: !prim.any, %pad: !prim.any, %dilation: !prim.any, %extra: !prim.any, %groups: !prim.any) -> !prim.any parameters ["self", "x", "b", "stride", "pad", "dilation", "extra", "groups"] {
    %w = module.get_attr "w" (%self) : !prim.any
    %no = prim.constant false : !prim.bool
    %y = aten.convolution(%x, %w, %b, %stride, %pad, %dilation, %no, %extra, %groups) : !prim.any
    prim.return(%y)
  }
}
module.instance @self, @Traced, [["w", input<"self.w", !aten.tensor<4x4x3xf32>>]]
// CHECK:       module.class @Traced,
// CHECK-NEXT:  module.slot "w", "parameter", !prim.tensor
// CHECK-NEXT:  module.class_attr "_qconfig", ["minmax", "per_tensor"]
// CHECK-NEXT:  module.method "forward",
// CHECK-NEXT:  %w = module.get_attr "w" (%self)
// CHECK-NEXT:  %no = prim.constant false : !prim.bool
// CHECK-NEXT:  %y = aten.conv1d(%x, %w, %b, %stride, %pad, %dilation, %groups)
// CHECK-NEXT:  prim.return(%y)

// -----

// A product with a matrix becomes `linear` with its transpose, from which a property gives the matrix back.
module.class @Product, "m:Product", ["torch.nn.modules.module:Module"] {
  module.slot "w", "parameter", !prim.tensor
  module.class_attr "_qconfig", ["minmax", "per_tensor"]
  module.method "forward", "method" (%self: !module.object<@Product>, %x: !prim.any, %b: !prim.any) -> !prim.any parameters ["self", "x", "b"] {
    %w = module.get_attr "w" (%self) : !prim.any
    %y = aten.addmm(%b, %x, %w) : !prim.any
    prim.return(%y)
  }
}
module.instance @self, @Product, [["w", input<"self.w", !aten.tensor<4x6xf32>>]]
// CHECK:       module.class @Product,
// CHECK-NEXT:  module.slot "w_transposed", "buffer", !prim.tensor
// CHECK:       module.method "forward",
// CHECK-NEXT:  %[[MATRIX:\w+]] = module.get_attr "w_transposed" (%self)
// CHECK-NEXT:  %y = aten.linear(%x, %[[MATRIX]], %b)
// CHECK:       module.method "w", "property"
// CHECK-NEXT:  %[[MATRIX:\w+]] = module.get_attr "w_transposed" (%self)
// CHECK-NEXT:  module.call_method "t" (%[[MATRIX]])
// CHECK:       input<"self.w_transposed", !aten.tensor<6x4xf32>>
