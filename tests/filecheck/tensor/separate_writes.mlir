// RUN: tsopt %s -p separate-writes | filecheck %s

// x[1:] = x[:-1] reads what it overwrites.
func.func @shift() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  aten.write "copy_", #aten.formula<"a0: f32[]; i0 < 63; a0[i0], True, i0 + 1"> (%x)
  func.return
}
// CHECK-LABEL: func.func @shift() {
// CHECK:       rt.input "x"
// CHECK-NEXT:  %[[COPY:\w+]] = aten.compute "copy_", {{.*}}; i0 < 63; a0[i0]"> (%x) : !aten.tensor<63xf32>
// CHECK-NEXT:  aten.write "copy_", {{.*}}; i0 < 63; a1[i0], True, i0 + 1"> (%x, %[[COPY]])
// CHECK-NEXT:  func.return

// The caller may pass overlapping tensors.
func.func @two_inputs() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %other = rt.input "other" : !aten.tensor<64xf32>
  aten.write "copy_", #aten.formula<"a0: f32[], a1: f32[]; i0 < 64; a1[i0], True, i0"> (%x, %other)
  func.return
}
// CHECK-LABEL: func.func @two_inputs() {
// CHECK:       rt.input "other"
// CHECK-NEXT:  %[[COPY:\w+]] = aten.compute "copy_", {{.*}}; i0 < 64; a0[i0]"> (%other) : !aten.tensor<64xf32>
// CHECK-NEXT:  aten.write "copy_", {{.*}}; i0 < 64; a1[i0], True, i0"> (%x, %[[COPY]])
// CHECK-NEXT:  func.return

// Each element depends only on itself.
func.func @in_place() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  aten.write "neg_", #aten.formula<"a0: f32[]; i0 < 64; neg(a0[i0]), True, i0"> (%x)
  func.return
}
// CHECK-LABEL: func.func @in_place() {
// CHECK:       rt.input "x"
// CHECK-NEXT:  aten.write "neg_", {{.*}}; i0 < 64; neg(a0[i0]), True, i0"> (%x)
// CHECK-NEXT:  func.return

// A new tensor overlaps nothing.
func.func @from_new() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %y = aten.compute "exp", #aten.formula<"a0: f32[]; i0 < 64; exp(a0[i0])"> (%x) : !aten.tensor<64xf32>
  aten.write "copy_", #aten.formula<"a0: f32[], a1: f32[]; i0 < 63; a1[i0], True, i0 + 1"> (%x, %y)
  func.return
}
// CHECK-LABEL: func.func @from_new() {
// CHECK:       rt.input "x"
// CHECK-NEXT:  %y = aten.compute "exp", {{.*}}; i0 < 64; exp(a0[i0])"> (%x) : !aten.tensor<64xf32>
// CHECK-NEXT:  aten.write "copy_", {{.*}}; i0 < 63; a1[i0], True, i0 + 1"> (%x, %y)
// CHECK-NEXT:  func.return
