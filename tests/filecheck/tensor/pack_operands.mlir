// RUN: tsopt --split-input-file %s -p pack-operands | filecheck %s

// The weight is copied into panels of columns, and the product reads the copy.
// CHECK: %[[PACKED:\w+]] = aten.compute "{{[a-z0-9_.]*}}:pack", {{.*}} (%w) : !aten.tensor<{{[0-9]+}}x128x{{[0-9]+}}xf32>
// CHECK: "linear", {{.*}}, %[[PACKED]])
func.func @main() {
  %x = rt.input "x" : !aten.tensor<96x128xf32>
  %w = rt.input "w" : !aten.tensor<256x128xf32>
  %y = aten.compute "linear", #aten.formula<"a0: f32[], a1: f32[]; i0 < 96, i1 < 256; sum([i2 < 128], a0[i0, i2] * a1[i1, i2])"> (%x, %w) : !aten.tensor<96x256xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}

// -----

// Few windows do not pay for packing a weight that may change. They are gathered, and its filters are read as they lie.
// CHECK: %[[WINDOWS:\w+]] = aten.compute "{{[a-z0-9_.]*}}:windows", {{.*}} (%signal) : !aten.tensor<2x64x3xf32>
// CHECK-NOT: "{{[a-z0-9_.]*}}:pack"
// CHECK: "conv1d", {{.*}}sum([i2 < 192], {{.*}}%[[WINDOWS]]
func.func @main() {
  %signal = rt.input "signal" : !aten.tensor<64x4xf32>
  %w = rt.input "w" : !aten.tensor<32x64x3xf32>
  %y = aten.compute "conv1d", #aten.formula<"a0: f32[], a1: f32[]; i0 < 32, i1 < 2; sum([i2 < 3, i3 < 64], a0[i3, i1 + i2] * a1[i0, i3, i2])"> (%signal, %w) : !aten.tensor<32x2xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
