// RUN: tsopt -p insert-observers %s | filecheck %s

module.class @Static, "m:Layer", ["torch.nn.modules.module:Module"] {
  module.slot "w", "parameter", !prim.tensor
  module.class_attr "_qconfig", ["histogram", "per_channel"]
  module.method "forward", "method" (%self: !module.object<@Static>, %x: !prim.tensor) -> !prim.any parameters ["self", "x"] {
    %w = module.get_attr "w" (%self) : !prim.tensor
    %y = aten.linear("weight" = %w, "input" = %x) : !prim.any
    prim.return(%y)
  }
}
module.instance @a, @Static, [["w", input<"a.w", !aten.tensor<4x4xf32>>]]
module.instance @b, @Static, [["w", input<"b.w", !aten.tensor<4x4xf32>>]]
// CHECK:      module.slot "w_input_extremes", "buffer"
// CHECK-NEXT: module.slot "w_input_histogram", "buffer"
// CHECK:      %[[EXTREMES:.*]] = module.get_attr "w_input_extremes" (%self)
// CHECK-NEXT: %[[HISTOGRAM:.*]] = module.get_attr "w_input_histogram" (%self)
// CHECK-NEXT: %[[SEEN:.*]] = aten.quant.observe(%x, %[[EXTREMES]], %[[HISTOGRAM]])
// CHECK-NEXT: aten.linear("weight" = %w, "input" = %[[SEEN]])
// CHECK:      module.instance @a, {{.*}}input<"a.w_input_extremes", !aten.tensor<2xf32>>
// CHECK:      module.instance @b, {{.*}}input<"b.w_input_extremes", !aten.tensor<2xf32>>

module.class @Dynamic, "m:Layer", ["torch.nn.modules.module:Module"] {
  module.slot "w", "parameter", !prim.tensor
  module.class_attr "_qconfig", ["dynamic", "per_channel"]
  module.method "forward", "method" (%self: !module.object<@Dynamic>, %x: !prim.tensor) -> !prim.any parameters ["self", "x"] {
    %w = module.get_attr "w" (%self) : !prim.tensor
    %y = aten.linear(%x, %w) : !prim.any
    prim.return(%y)
  }
}
module.instance @c, @Dynamic, [["w", input<"c.w", !aten.tensor<4x4xf32>>]]
// CHECK:      module.class @Dynamic
// CHECK-NOT:  observe
// CHECK:      aten.linear(%x, %w)
