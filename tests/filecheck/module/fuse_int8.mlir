// RUN: tsopt -p fuse-int8 %s | filecheck %s

module.func @folded (%x: !prim.any, %levels: !prim.any, %w: !prim.any, %scale: !prim.any, %n: !prim.any) -> !prim.any parameters ["x", "levels", "w", "scale", "n"] {
  %weight = aten.quant.dequantize_weight(%w, %scale) : !prim.any
  %both = aten.quant.fold_norm(%weight, %n, %n, %n, %n, %n, %n) : !prim.any
  %zero = prim.constant 0 : !prim.int
  %first = prim.getitem(%both, %zero) : !prim.any
  %bytes = aten.quant.quantize(%x, %levels) : !prim.any
  %input = aten.quant.dequantize(%bytes, %levels) : !prim.any
  %y = aten.conv2d(%input, %first, "stride" = %n) : !prim.any
  prim.return(%y)
}
// CHECK-LABEL: module.func @folded
// CHECK-NEXT:    %both = aten.quant.fold_norm(%scale, %n, %n, %n, %n, %n, %n)
// CHECK-NOT:     quantize
// CHECK:         aten.quant.conv2d(%x, %levels, %w, %first, "stride" = %n)

module.func @float_input (%x: !prim.any, %w: !prim.any, %scale: !prim.any) -> !prim.any parameters ["x", "w", "scale"] {
  %weight = aten.quant.dequantize_weight(%w, %scale) : !prim.any
  %y = aten.linear(%x, %weight) : !prim.any
  prim.return(%y)
}
// CHECK-LABEL: module.func @float_input
// CHECK:         aten.linear(%x, %weight)

module.func @recurrent (%x: !prim.any, %w: !prim.any, %scale: !prim.any) -> !prim.any parameters ["x", "w", "scale"] {
  %weight = aten.quant.dequantize_weight(%w, %scale) : !prim.any
  %y = aten.gru_cell(%x, %x, %weight, %x) : !prim.any
  prim.return(%y)
}
// CHECK-LABEL: module.func @recurrent
// CHECK-NEXT:    %[[MATRIX:.*]] = aten.quant.matrix(%w, %scale)
// CHECK-NEXT:    aten.gru_cell(%x, %x, %[[MATRIX]], %x)
