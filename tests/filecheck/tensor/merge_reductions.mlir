// RUN: tsopt %s -p merge-reductions | filecheck %s

// %b is %a. %c sums along another dimension, and %d after a write.
func.func @main() {
  %g = rt.input "g" : !aten.tensor<8x8xf32>
  %a = aten.compute "sum", #aten.formula<"a0: f32[]; i0 < 8; sum([i1 < 8], a0[i1, i0])"> (%g) : !aten.tensor<8xf32>
  %b = aten.compute "sum", #aten.formula<"a0: f32[]; i0 < 8; sum([i1 < 8], a0[i1, i0])"> (%g) : !aten.tensor<8xf32>
  %c = aten.compute "sum", #aten.formula<"a0: f32[]; i0 < 8; sum([i1 < 8], a0[i0, i1])"> (%g) : !aten.tensor<8xf32>
  aten.write "fill_", #aten.formula<"a0: f32[]; ; f32(1.0), True, 0, 0"> (%g)
  %d = aten.compute "sum", #aten.formula<"a0: f32[]; i0 < 8; sum([i1 < 8], a0[i1, i0])"> (%g) : !aten.tensor<8xf32>
  %y = aten.compute "add", #aten.formula<"a0: f32[], a1: f32[], a2: f32[]; i0 < 8; a0[i0] + a1[i0] + a2[i0]"> (%b, %c, %d) : !aten.tensor<8xf32>
  func.return
}
// CHECK-LABEL: func.func @main() {
// CHECK:       %a = aten.compute "sum", {{.*}}; i0 < 8; sum([i1 < 8], a0[i1, i0])"> (%g) : !aten.tensor<8xf32>
// CHECK-NEXT:  %c = aten.compute "sum", {{.*}}; i0 < 8; sum([i1 < 8], a0[i0, i1])"> (%g) : !aten.tensor<8xf32>
// CHECK-NEXT:  aten.write "fill_", {{.*}}; ; f32(1.0), True, 0, 0"> (%g)
// CHECK-NEXT:  %d = aten.compute "sum", {{.*}}; i0 < 8; sum([i1 < 8], a0[i1, i0])"> (%g) : !aten.tensor<8xf32>
// CHECK-NEXT:  %y = aten.compute "add", {{.*}}; i0 < 8; (a0[i0] + a1[i0]) + a2[i0]"> (%a, %c, %d) : !aten.tensor<8xf32>
// CHECK-NEXT:  func.return
