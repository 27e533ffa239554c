// RUN: tsopt %s -p fuse | filecheck %s

// An elementwise chain becomes one formula.
func.func @chain() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %y = aten.compute "exp", #aten.formula<"a0: f32[]; i0 < 64; exp(a0[i0])"> (%x) : !aten.tensor<64xf32>
  %z = aten.compute "neg", #aten.formula<"a0: f32[]; i0 < 64; neg(a0[i0])"> (%y) : !aten.tensor<64xf32>
  %result = rt.box 9 (%z) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @chain() {
// CHECK:       rt.input "x"
// CHECK-NEXT:  %z = aten.compute "exp+neg", {{.*}}; i0 < 64; neg(exp(a0[i0]))"> (%x) : !aten.tensor<64xf32>
// CHECK-NEXT:  %result = rt.box 9 (%z) : !prim.any

// A product gains its activation, and its name stays first.
func.func @epilogue() {
  %x = rt.input "x" : !aten.tensor<16x32xf32>
  %w = rt.input "w" : !aten.tensor<64x32xf32>
  %y = aten.compute "linear", #aten.formula<"a0: f32[], a1: f32[]; i0 < 16, i1 < 64; sum([i2 < 32], a0[i0, i2] * a1[i1, i2])"> (%x, %w) : !aten.tensor<16x64xf32>
  %z = aten.compute "relu", #aten.formula<"a0: f32[]; i0 < 16, i1 < 64; maximum(a0[i0, i1], f32(0.0))"> (%y) : !aten.tensor<16x64xf32>
  %result = rt.box 9 (%z) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @epilogue() {
// CHECK:       rt.input "w"
// CHECK-NEXT:  %z = aten.compute "linear+relu", {{.*}}; i0 < 16, i1 < 64; maximum(sum([i2 < 32], a0[i0, i2] * a1[i1, i2]), f32(0.0))"> (%x, %w) : !aten.tensor<16x64xf32>
// CHECK-NEXT:  %result = rt.box 9 (%z) : !prim.any

// A transpose becomes the position at which a product reads.
func.func @view() {
  %x = rt.input "x" : !aten.tensor<32x16xf32>
  %w = rt.input "w" : !aten.tensor<64x32xf32>
  %t = aten.compute "transpose", #aten.formula<"a0: f32[]; i0 < 16, i1 < 32; a0[i1, i0]"> (%x) : !aten.tensor<16x32xf32>
  %y = aten.compute "linear", #aten.formula<"a0: f32[], a1: f32[]; i0 < 16, i1 < 64; sum([i2 < 32], a0[i0, i2] * a1[i1, i2])"> (%t, %w) : !aten.tensor<16x64xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @view() {
// CHECK:       rt.input "w"
// CHECK-NEXT:  %y = aten.compute "linear", {{.*}}; i0 < 16, i1 < 64; sum([i2 < 32], a0[i2, i0] * a1[i1, i2])"> (%x, %w) : !aten.tensor<16x64xf32>
// CHECK-NEXT:  %result = rt.box 9 (%y) : !prim.any

// The sum of a row joins the loop that uses it.
func.func @statistic() {
  %x = rt.input "x" : !aten.tensor<16x64xf32>
  %y = aten.compute "sum", #aten.formula<"a0: f32[]; i0 < 16; sum([i1 < 64], a0[i0, i1])"> (%x) : !aten.tensor<16xf32>
  %z = aten.compute "div", #aten.formula<"a0: f32[], a1: f32[]; i0 < 16, i1 < 64; a0[i0, i1] / a1[i0]"> (%x, %y) : !aten.tensor<16x64xf32>
  %result = rt.box 9 (%z) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @statistic() {
// CHECK:       rt.input "x"
// CHECK-NEXT:  %z = aten.compute "sum+div", {{.*}}; i0 < 16, i1 < 64; a0[i0, i1] / sum([i2 < 64], a0[i0, i2])"> (%x) : !aten.tensor<16x64xf32>
// CHECK-NEXT:  %result = rt.box 9 (%z) : !prim.any

// A cheap formula is computed twice.
func.func @cheap() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %y = aten.compute "neg", #aten.formula<"a0: f32[]; i0 < 64; neg(a0[i0])"> (%x) : !aten.tensor<64xf32>
  %z = aten.compute "sub", #aten.formula<"a0: f32[]; i0 < 63; a0[i0 + 1] - a0[i0]"> (%y) : !aten.tensor<63xf32>
  %result = rt.box 9 (%z) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @cheap() {
// CHECK:       rt.input "x"
// CHECK-NEXT:  %z = aten.compute "neg+sub", {{.*}}; i0 < 63; neg(a0[i0 + 1]) - neg(a0[i0])"> (%x) : !aten.tensor<63xf32>
// CHECK-NEXT:  %result = rt.box 9 (%z) : !prim.any

// A costly one is not.
func.func @costly() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %y = aten.compute "exp", #aten.formula<"a0: f32[]; i0 < 64; exp(a0[i0])"> (%x) : !aten.tensor<64xf32>
  %z = aten.compute "sub", #aten.formula<"a0: f32[]; i0 < 63; a0[i0 + 1] - a0[i0]"> (%y) : !aten.tensor<63xf32>
  %result = rt.box 9 (%z) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @costly() {
// CHECK:       rt.input "x"
// CHECK-NEXT:  %y = aten.compute "exp", {{.*}}; i0 < 64; exp(a0[i0])"> (%x) : !aten.tensor<64xf32>
// CHECK-NEXT:  %z = aten.compute "sub", {{.*}}; i0 < 63; a0[i0 + 1] - a0[i0]"> (%y) : !aten.tensor<63xf32>
// CHECK-NEXT:  %result = rt.box 9 (%z) : !prim.any

// A product needs plain loads.
func.func @before_product() {
  %x = rt.input "x" : !aten.tensor<16x32xf32>
  %w = rt.input "w" : !aten.tensor<64x32xf32>
  %t = aten.compute "neg", #aten.formula<"a0: f32[]; i0 < 16, i1 < 32; neg(a0[i0, i1])"> (%x) : !aten.tensor<16x32xf32>
  %y = aten.compute "linear", #aten.formula<"a0: f32[], a1: f32[]; i0 < 16, i1 < 64; sum([i2 < 32], a0[i0, i2] * a1[i1, i2])"> (%t, %w) : !aten.tensor<16x64xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @before_product() {
// CHECK:       rt.input "w"
// CHECK-NEXT:  %t = aten.compute "neg", {{.*}}; i0 < 16, i1 < 32; neg(a0[i0, i1])"> (%x) : !aten.tensor<16x32xf32>
// CHECK-NEXT:  %y = aten.compute "linear", {{.*}}; i0 < 16, i1 < 64; sum([i2 < 32], a0[i0, i2] * a1[i1, i2])"> (%t, %w) : !aten.tensor<16x64xf32>
// CHECK-NEXT:  %result = rt.box 9 (%y) : !prim.any

// Work on a frozen weight is left to be done once.
func.func @frozen() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %w = rt.input "w", frozen : !aten.tensor<64xf32>
  %y = aten.compute "exp", #aten.formula<"a0: f32[]; i0 < 64; exp(a0[i0])"> (%w) : !aten.tensor<64xf32>
  %z = aten.compute "mul", #aten.formula<"a0: f32[], a1: f32[]; i0 < 64; a0[i0] * a1[i0]"> (%x, %y) : !aten.tensor<64xf32>
  %result = rt.box 9 (%z) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @frozen() {
// CHECK:       rt.input "w"
// CHECK-NEXT:  %y = aten.compute "exp", {{.*}}; i0 < 64; exp(a0[i0])"> (%w) : !aten.tensor<64xf32>
// CHECK-NEXT:  %z = aten.compute "mul", {{.*}}; i0 < 64; a0[i0] * a1[i0]"> (%x, %y) : !aten.tensor<64xf32>
// CHECK-NEXT:  %result = rt.box 9 (%z) : !prim.any

// Nothing is fused across a write to what it reads.
func.func @across_write() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %y = aten.compute "exp", #aten.formula<"a0: f32[]; i0 < 64; exp(a0[i0])"> (%x) : !aten.tensor<64xf32>
  aten.write "zero_", #aten.formula<"a0: f32[]; i0 < 64; f32(0.0), True, i0"> (%x)
  %z = aten.compute "neg", #aten.formula<"a0: f32[]; i0 < 64; neg(a0[i0])"> (%y) : !aten.tensor<64xf32>
  %result = rt.box 9 (%z) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @across_write() {
// CHECK:       rt.input "x"
// CHECK-NEXT:  %y = aten.compute "exp", {{.*}}; i0 < 64; exp(a0[i0])"> (%x) : !aten.tensor<64xf32>
// CHECK-NEXT:  aten.write "zero_", {{.*}}; i0 < 64; f32(0.0), True, i0"> (%x)
// CHECK-NEXT:  %z = aten.compute "neg", {{.*}}; i0 < 64; neg(a0[i0])"> (%y) : !aten.tensor<64xf32>
// CHECK-NEXT:  %result = rt.box 9 (%z) : !prim.any

// Keys that several heads share are read where they are.
func.func @repeated_matrices() {
  %q = rt.input "q" : !aten.tensor<6x16x32xf32>
  %k = rt.input "k" : !aten.tensor<2x16x32xf32>
  %r = aten.compute "repeat", #aten.formula<"a0: f32[]; i0 < 6, i1 < 16, i2 < 32; a0[i0 // 3, i1, i2]"> (%k) : !aten.tensor<6x16x32xf32>
  %y = aten.compute "bmm", #aten.formula<"a0: f32[], a1: f32[]; i0 < 6, i1 < 16, i2 < 16; sum([i3 < 32], a0[i0, i1, i3] * a1[i0, i2, i3])"> (%q, %r) : !aten.tensor<6x16x16xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @repeated_matrices() {
// CHECK:       rt.input "k"
// CHECK-NEXT:  %y = aten.compute "bmm", {{.*}}a1[i0 // 3, i2, i3])"> (%q, %k)
