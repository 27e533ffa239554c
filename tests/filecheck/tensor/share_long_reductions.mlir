// RUN: tsopt %s -p share-long-reductions | filecheck %s

// Sixteen parts, and a reduction of those.
func.func @even() {
  %x = rt.input "x" : !aten.tensor<1048576xf32>
  %y = aten.compute "sum", #aten.formula<"a0: f32[]; ; sum([i0 < 1048576], a0[i0])"> (%x) : !aten.tensor<f32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @even() {
// CHECK:       rt.input "x"
// CHECK-NEXT:  %[[SUM:\w+]] = aten.compute "sum", {{.*}}; i0 < 16; sum([i1 < 65536], a0[65536 * i0 + i1])"> (%x) : !aten.tensor<16xf32>
// CHECK-NEXT:  %y = aten.compute "sum", {{.*}}; ; sum([i0 < 16], a0[i0])"> (%[[SUM]]) : !aten.tensor<f32>
// CHECK-NEXT:  %result = rt.box 9 (%y) : !prim.any

// The last part is shorter.
func.func @uneven() {
  %x = rt.input "x" : !aten.tensor<1000003xf32>
  %y = aten.compute "amax", #aten.formula<"a0: f32[]; ; max([i0 < 1000003], a0[i0])"> (%x) : !aten.tensor<f32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @uneven() {
// CHECK:       rt.input "x"
// CHECK-NEXT:  %[[AMAX:\w+]] = aten.compute "amax", {{.*}}; i0 < 16; max([i1 < minimum(62501, -62501 * i0 + 1000003)], a0[62501 * i0 + i1])"> (%x) : !aten.tensor<16xf32>
// CHECK-NEXT:  %y = aten.compute "amax", {{.*}}; ; max([i0 < 16], a0[i0])"> (%[[AMAX]]) : !aten.tensor<f32>
// CHECK-NEXT:  %result = rt.box 9 (%y) : !prim.any

// Too few terms to share.
func.func @short() {
  %x = rt.input "x" : !aten.tensor<131071xf32>
  %y = aten.compute "sum", #aten.formula<"a0: f32[]; ; sum([i0 < 131071], a0[i0])"> (%x) : !aten.tensor<f32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @short() {
// CHECK:       rt.input "x"
// CHECK-NEXT:  %y = aten.compute "sum", {{.*}}; ; sum([i0 < 131071], a0[i0])"> (%x) : !aten.tensor<f32>
// CHECK-NEXT:  %result = rt.box 9 (%y) : !prim.any

// Threads can share out the rows.
func.func @rows() {
  %x = rt.input "x" : !aten.tensor<4x1048576xf32>
  %y = aten.compute "sum", #aten.formula<"a0: f32[]; i0 < 4; sum([i1 < 1048576], a0[i0, i1])"> (%x) : !aten.tensor<4xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @rows() {
// CHECK:       rt.input "x"
// CHECK-NEXT:  %y = aten.compute "sum", {{.*}}; i0 < 4; sum([i1 < 1048576], a0[i0, i1])"> (%x) : !aten.tensor<4xf32>
// CHECK-NEXT:  %result = rt.box 9 (%y) : !prim.any
