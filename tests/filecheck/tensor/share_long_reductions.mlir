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

// The mean of each channel, in parts of whole rows.
func.func @channels() {
  %x = rt.input "x" : !aten.tensor<1009x64xf32>
  %y = aten.compute "sum", #aten.formula<"a0: f32[]; i0 < 64; sum([i1 < 1009], a0[i1, i0])"> (%x) : !aten.tensor<64xf32>
  func.return
}
// CHECK-LABEL: func.func @channels() {
// CHECK:       %[[V0:\w+]] = aten.compute "sum", {{.*}}; i0 < 7, i1 < 64; sum([i2 < 145], select((v0 := (145 * i0 + i2) < 1009), masked(a0[145 * i0 + i2, i1], v0, f32(0.0)), f32(0.0)))"> (%x) : !aten.tensor<7x64xf32>
// CHECK-NEXT:  %y = aten.compute "sum", {{.*}}; i0 < 64; sum([i1 < 7], a0[i1, i0])"> (%[[V0]]) : !aten.tensor<64xf32>
// CHECK-NEXT:  func.return

// The gradient of a weight, in parts that are products again.
func.func @weight() {
  %g = rt.input "g" : !aten.tensor<2048x32xf32>
  %x = rt.input "x" : !aten.tensor<2048x48xf32>
  %y = aten.compute "linear", #aten.formula<"a0: f32[], a1: f32[]; i0 < 32, i1 < 48; sum([i2 < 2048], a0[i2, i0] * a1[i2, i1])"> (%g, %x) : !aten.tensor<32x48xf32>
  func.return
}
// CHECK-LABEL: func.func @weight() {
// CHECK:       %[[V0:\w+]] = aten.compute "linear", {{.*}}; i0 < 4, i1 < 32, i2 < 48; sum([i3 < 512], a0[512 * i0 + i3, i1] * a1[512 * i0 + i3, i2])"> (%g, %x) : !aten.tensor<4x32x48xf32>
// CHECK-NEXT:  %y = aten.compute "linear", {{.*}}; i0 < 32, i1 < 48; sum([i2 < 4], a0[i2, i0, i1])"> (%[[V0]]) : !aten.tensor<32x48xf32>
// CHECK-NEXT:  func.return
