// RUN: tsopt -p 'replace-observers{unreached="b.w"}' %s | filecheck %s
// RUN: tsopt -p 'replace-observers{compare=true}' %s | filecheck %s --check-prefix=COMPARE

module.class @Layer, "m:Layer", ["torch.nn.modules.module:Module"] {
  module.slot "w", "parameter", !prim.tensor
  module.slot "w_input_extremes", "buffer", !prim.tensor
  module.class_attr "_qconfig", ["minmax", "per_channel"]
  module.method "forward", "method" (%self: !module.object<@Layer>, %x: !prim.tensor) -> !prim.any parameters ["self", "x"] {
    %w = module.get_attr "w" (%self) : !prim.tensor
    %extremes = module.get_attr "w_input_extremes" (%self) : !prim.any
    %seen = aten.quant.observe(%x, %extremes) : !prim.any
    %y = aten.linear(%seen, %w) : !prim.any
    prim.return(%y)
  }
}
module.instance @a, @Layer, [["w", input<"a.w", !aten.tensor<3x4xf32>>], ["w_input_extremes", input<"a.e", !aten.tensor<2xf32>>]]
module.instance @b, @Layer, [["w", input<"b.w", !aten.tensor<3x4xf32>>], ["w_input_extremes", input<"b.e", !aten.tensor<2xf32>>]]

// CHECK:      module.class @Layer,
// CHECK-NEXT:   module.slot "w_int8", "buffer"
// CHECK-NEXT:   module.slot "w_int8_scale", "buffer"
// CHECK-NEXT:   module.slot "w_input_levels", "attribute"
// CHECK-NEXT:   module.slot "w_input_calibration", "buffer"
// CHECK-NEXT:   module.method "forward"
// CHECK-NEXT:   %[[INT8:.*]] = module.get_attr "w_int8" (%self)
// CHECK-NEXT:   %[[SCALE:.*]] = module.get_attr "w_int8_scale" (%self)
// CHECK-NEXT:   %[[WEIGHT:.*]] = aten.quant.dequantize_weight(%[[INT8]], %[[SCALE]])
// CHECK-NEXT:   %[[CHOSEN:.*]] = module.get_attr "w_input_levels" (%self)
// CHECK-NEXT:   %[[CALIBRATION:.*]] = module.get_attr "w_input_calibration" (%self)
// CHECK-NEXT:   %[[LEVELS:.*]] = aten.quant.levels(%[[CHOSEN]], %[[CALIBRATION]])
// CHECK-NEXT:   %[[BYTES:.*]] = aten.quant.quantize(%x, %[[LEVELS]])
// CHECK-NEXT:   %[[INPUT:.*]] = aten.quant.dequantize(%[[BYTES]], %[[LEVELS]])
// CHECK-NEXT:   aten.linear(%[[INPUT]], %[[WEIGHT]])
// CHECK:        module.method "w", "property"
// CHECK:      module.class @Layer.1,
// CHECK-NEXT:   module.slot "w", "parameter"
// CHECK-NEXT:   module.method "forward"
// CHECK:        aten.linear(%x, %w)
// CHECK:      module.instance @a, @Layer, {{.*}}!aten.tensor<3x4xi8>{{.*}}!aten.tensor<3xf32>
// CHECK:      module.instance @b, @Layer.1,

// COMPARE:      %[[EXACT:.*]] = aten.linear(%x, %w)
// COMPARE:      %[[ROUNDED:.*]] = aten.linear(
// COMPARE-NEXT: %[[ENERGIES:.*]] = module.get_attr "w_int8_energies"
// COMPARE-NEXT: aten.quant.compare(%[[EXACT]], %[[ROUNDED]], %[[ENERGIES]])
