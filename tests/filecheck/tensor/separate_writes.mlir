// RUN: tsopt --split-input-file %s -p separate-writes | filecheck %s

// x[1:] = x[:-1] reads what it overwrites.
// CHECK:      %[[COPY:\w+]] = aten.compute
// CHECK-NEXT: aten.write "shift", {{.*}} (%x, %[[COPY]])
func.func @main() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  aten.write "shift", #aten.formula<"a0: f32[]; i0 < 63; a0[i0], True, i0 + 1"> (%x)
  func.return
}

// -----

// Each element depends only on itself.
// CHECK-NOT: aten.compute
// CHECK:     aten.write "neg_", {{.*}} (%x)
func.func @main() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  aten.write "neg_", #aten.formula<"a0: f32[]; i0 < 64; neg(a0[i0]), True, i0"> (%x)
  func.return
}
