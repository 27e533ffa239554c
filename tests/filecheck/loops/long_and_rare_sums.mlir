// RUN: tsopt %s --split-input-file -p outline-kernels,vectorize,convert-linalg-to-loops | filecheck %s

// Each block of terms is summed from zero, and only then added to the total.
// CHECK:      scf.for {{.*}} iter_args(%[[TOTAL:.*]] = %[[ZERO:.*]]) -> (vector<8xf32>) {
// CHECK:        %[[BLOCK:.*]] = scf.for {{.*}} iter_args(%{{.*}} = %[[ZERO]]) -> (vector<8xf32>) {
// CHECK:          vector.load
// CHECK:        }
// CHECK-NEXT:   %[[NEXT:.*]] = arith.addf %[[TOTAL]], %[[BLOCK]]
// CHECK-NEXT:   scf.yield %[[NEXT]]
func.func @main() {
  %x = rt.input "x" : !aten.tensor<256x8xf32>
  %y = aten.compute "sum", #aten.formula<"a0: f32[]; i0 < 8; sum([i1 < 256], a0[i1, i0])"> (%x) : !aten.tensor<8xf32>
  func.return
}

// -----

// A sum under a condition runs once if any lane needs it, and the other lanes keep their zero.
// CHECK:      %[[NEEDS:.*]] = kernel.apply "lt"
// CHECK:      vector.reduction <or>, %[[NEEDS]]
// CHECK:      scf.for {{.*}} iter_args(%[[OLD:.*]] = %{{.*}}) -> (vector<8xf32>) {
// CHECK:        %[[NEW:.*]] = scf.for
// CHECK:        kernel.select(%[[NEEDS]], %[[NEW]], %[[OLD]])
func.func @main() {
  %x = rt.input "x" : !aten.tensor<20x8xf32>
  %y = aten.compute "sum", #aten.formula<"a0: f32[]; i0 < 8; sum([i1 < index(a0[0, i0] < f32(0.0)), i2 < 20], a0[i2, i0])"> (%x) : !aten.tensor<8xf32>
  func.return
}
