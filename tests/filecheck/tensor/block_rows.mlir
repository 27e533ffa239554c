// RUN: tsopt --split-input-file %s -p block-rows | filecheck %s

// The wide tensor exists only as bands of rows.
func.func @rows() {
  %x = rt.input "x" : !aten.tensor<1024x16xf32>
  %t = aten.compute "widen", #aten.formula<"a0: f32[]; i0 < 1024, i1 < 16, i2 < 256; a0[i0, i1]"> (%x) : !aten.tensor<1024x16x256xf32>
  %y = aten.compute "total", #aten.formula<"a0: f32[]; i0 < 1024, i1 < 16; sum([i2 < 256], a0[i0, i1, i2])"> (%t) : !aten.tensor<1024x16xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @rows() {
// CHECK:       rt.input "x"
// CHECK-NEXT:  %[[NEW:\w+]] = aten.allocate {{.*}}; i0 < 64, i1 < 16, i2 < 16, i3 < 256; "> () : !aten.tensor<64x16x16x256xf32>
// CHECK-NEXT:  aten.write "widen", {{.*}}; i0 < 64, i1 < 16, i2 < 16, i3 < 256; a1[i1 + opaque(16 * i0, (0, 1008)), i2], True, i0, i1, i2, i3"> (%[[NEW]], %x) attributes {aten.group = #aten.group<["rows0", 1]>}
// CHECK-NEXT:  %y = aten.allocate {{.*}}; i0 < 1024, i1 < 16; "> () : !aten.tensor<1024x16xf32>
// CHECK-NEXT:  aten.write "total", {{.*}}; i0 < 64, i1 < 16, i2 < 16; sum([i3 < 256], a1[i0, i1, i2, i3]), True, i1 + opaque(16 * i0, (0, 1008)), i2"> (%y, %[[NEW]]) attributes {aten.group = #aten.group<["rows0", 1]>}
// CHECK-NEXT:  %result = rt.box 9 (%y) : !prim.any

// -----

// A window of three rows makes each band two rows higher than its block. The last band is moved inside.
func.func @overlapping() {
  %x = rt.input "x" : !aten.tensor<1024x256xf32>
  %t = aten.compute "widen", #aten.formula<"a0: f32[]; i0 < 1024, i1 < 256, i2 < 16; a0[i0, i1]"> (%x) : !aten.tensor<1024x256x16xf32>
  %y = aten.compute "pool", #aten.formula<"a0: f32[]; i0 < 1022, i1 < 256; sum([i2 < 3, i3 < 16], a0[i0 + i2, i1, i3])"> (%t) : !aten.tensor<1022x256xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @overlapping() {
// CHECK:       rt.input "x"
// CHECK-NEXT:  %[[NEW:\w+]] = aten.allocate {{.*}}; i0 < 128, i1 < 10, i2 < 256, i3 < 16; "> () : !aten.tensor<128x10x256x16xf32>
// CHECK-NEXT:  aten.write "widen", {{.*}}; i0 < 128, i1 < 10, i2 < 256, i3 < 16; a1[i1 + minimum(1014, 8 * i0), i2], True, i0, i1, i2, i3"> (%[[NEW]], %x) attributes {aten.group = #aten.group<["rows0", 1]>}
// CHECK-NEXT:  %y = aten.allocate {{.*}}; i0 < 1022, i1 < 256; "> () : !aten.tensor<1022x256xf32>
// CHECK-NEXT:  aten.write "pool", {{.*}}; i0 < 128, i1 < 8, i2 < 256; sum([i3 < 3, i4 < 16], a1[i0, i1 + i3, i2, i4]), True, i1 + minimum(1014, 8 * i0), i2"> (%y, %[[NEW]]) attributes {aten.group = #aten.group<["rows0", 1]>}
// CHECK-NEXT:  %result = rt.box 9 (%y) : !prim.any

// -----

// A square of unknown size is taken to be large. A block then grows with one side of it.
func.func @square() {
  %x = rt.input "x" : !aten.tensor<?xf32>
  %n = aten.dimension_size 0 (%x) : index
  %t = aten.compute "scores", #aten.formula<"a0: size, a1: f32[]; i0 < a0, i1 < a0; a1[i0] * a1[i1]"> (%n, %x) : !aten.tensor<?x?xf32>
  %y = aten.compute "total", #aten.formula<"a0: size, a1: f32[]; i0 < a0; sum([i1 < a0], a1[i0, i1])"> (%n, %t) : !aten.tensor<?xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @square() {
// CHECK:       rt.input "x"
// CHECK-NEXT:  %n = aten.dimension_size 0 (%x) : index
// CHECK-NEXT:  %[[NEW:\w+]] = aten.allocate {{.*}}; i0 < ((a0 + 47) // 48), i1 < 48, i2 < a0; "> (%n) : !aten.tensor<?x48x?xf32>
// CHECK-NEXT:  aten.write "scores", {{.*}}; i0 < ((a2 + 47) // 48), i1 < (v1 := opaque((a2 + (v0 := maximum(1, (a2 + 47) // 48)) - 1) // v0, (0, 48))), i2 < a2; a1[i1 + size(minimum(i0 * v1, a2 - 1 * v1))] * a1[i2], True, i0, i1, i2"> (%[[NEW]], %x, %n) attributes {aten.group = #aten.group<["rows0", 1]>}
// CHECK-NEXT:  %y = aten.allocate {{.*}}; i0 < a0; "> (%n) : !aten.tensor<?xf32>
// CHECK-NEXT:  aten.write "total", {{.*}}; i0 < ((a2 + 47) // 48), i1 < (v1 := opaque((a2 + (v0 := maximum(1, (a2 + 47) // 48)) - 1) // v0, (0, 48))); sum([i2 < a2], a1[i0, i1, i2]), True, i1 + size(minimum(i0 * v1, a2 - 1 * v1))"> (%y, %[[NEW]], %n) attributes {aten.group = #aten.group<["rows0", 1]>}
// CHECK-NEXT:  %result = rt.box 9 (%y) : !prim.any

// -----

// A write to its source stands between, so the first kernel cannot wait for the last.
func.func @written() {
  %x = rt.input "x" : !aten.tensor<1024x256xf32>
  %t = aten.compute "widen", #aten.formula<"a0: f32[]; i0 < 1024, i1 < 256, i2 < 16; a0[i0, i1]"> (%x) : !aten.tensor<1024x256x16xf32>
  aten.write "zero_", #aten.formula<"a0: f32[]; i0 < 256; f32(0.0), True, 0, i0"> (%x)
  %y = aten.compute "pool", #aten.formula<"a0: f32[]; i0 < 1022, i1 < 256; sum([i2 < 3, i3 < 16], a0[i0 + i2, i1, i3])"> (%t) : !aten.tensor<1022x256xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @written() {
// CHECK:       rt.input "x"
// CHECK-NEXT:  %t = aten.compute "widen", {{.*}}; i0 < 1024, i1 < 256, i2 < 16; a0[i0, i1]"> (%x) : !aten.tensor<1024x256x16xf32>
// CHECK-NEXT:  aten.write "zero_", {{.*}}; i0 < 256; f32(0.0), True, 0, i0"> (%x)
// CHECK-NEXT:  %y = aten.compute "pool", {{.*}}; i0 < 1022, i1 < 256; sum([i2 < 3, i3 < 16], a0[i0 + i2, i1, i3])"> (%t) : !aten.tensor<1022x256xf32>
// CHECK-NEXT:  %result = rt.box 9 (%y) : !prim.any

// -----

// This tensor stays in the cache anyway.
func.func @small() {
  %x = rt.input "x" : !aten.tensor<256xf32>
  %t = aten.compute "widen", #aten.formula<"a0: f32[]; i0 < 256, i1 < 256; a0[i0]"> (%x) : !aten.tensor<256x256xf32>
  %y = aten.compute "total", #aten.formula<"a0: f32[]; i0 < 256; sum([i1 < 256], a0[i0, i1])"> (%t) : !aten.tensor<256xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @small() {
// CHECK:       rt.input "x"
// CHECK-NEXT:  %t = aten.compute "widen", {{.*}}; i0 < 256, i1 < 256; a0[i0]"> (%x) : !aten.tensor<256x256xf32>
// CHECK-NEXT:  %y = aten.compute "total", {{.*}}; i0 < 256; sum([i1 < 256], a0[i0, i1])"> (%t) : !aten.tensor<256xf32>
// CHECK-NEXT:  %result = rt.box 9 (%y) : !prim.any

// A statistic of the rows that is read again later exists whole, while the matrix does not.
func.func @kept() {
  %x = rt.input "x" : !aten.tensor<2048x16xf32>
  %t = aten.compute "outer", #aten.formula<"a0: f32[]; i0 < 2048, i1 < 2048; exp(a0[i0, 0] * a0[i1, 1])"> (%x) : !aten.tensor<2048x2048xf32>
  %s = aten.compute "sum", #aten.formula<"a0: f32[]; i0 < 2048; sum([i1 < 2048], a0[i0, i1])"> (%t) : !aten.tensor<2048xf32>
  %y = aten.compute "matmul", #aten.formula<"a0: f32[], a1: f32[], a2: f32[]; i0 < 2048, i1 < 16; sum([i2 < 2048], a0[i0, i2] * a1[i2, i1]) / a2[i0]"> (%t, %x, %s) : !aten.tensor<2048x16xf32>
  %later = aten.compute "flip", #aten.formula<"a0: f32[]; i0 < 2048; a0[2047 - i0]"> (%s) : !aten.tensor<2048xf32>
  %result = rt.box 9 (%y) : !prim.any
  func.return
}
// CHECK-LABEL: func.func @kept() {
// CHECK:       %[[V0:\w+]] = aten.allocate {{.*}}; i0 < 128, i1 < 16, i2 < 2048; "> () : !aten.tensor<128x16x2048xf32>
// CHECK-NEXT:  aten.write "outer", {{.*}}; i0 < 128, i1 < 16, i2 < 2048; exp(a1[i1 + opaque(16 * i0, (0, 2032)), 0] * a1[i2, 1]), True, i0, i1, i2"> (%[[V0]], %x) attributes {aten.group = #aten.group<["rows0", 1]>}
// CHECK-NEXT:  %s = aten.allocate {{.*}}; i0 < 2048; "> () : !aten.tensor<2048xf32>
// CHECK-NEXT:  aten.write "sum", {{.*}}; i0 < 128, i1 < 16; sum([i2 < 2048], a1[i0, i1, i2]), True, i1 + opaque(16 * i0, (0, 2032))"> (%s, %[[V0]]) attributes {aten.group = #aten.group<["rows0", 1]>}
// CHECK-NEXT:  %y = aten.allocate {{.*}}; i0 < 2048, i1 < 16; "> () : !aten.tensor<2048x16xf32>
// CHECK-NEXT:  aten.write "matmul", {{.*}}; i0 < 128, i1 < 16, i2 < 16; sum([i3 < 2048], a1[i0, i1, i3] * a2[i3, i2]) / a3[(v0 := i1 + opaque(16 * i0, (0, 2032)))], True, v0, i2"> (%y, %[[V0]], %x, %s) attributes {aten.group = #aten.group<["rows0", 1]>}
// CHECK-NEXT:  %later = aten.compute "flip", {{.*}}; i0 < 2048; a0[-1 * i0 + 2047]"> (%s) : !aten.tensor<2048xf32>
// CHECK-NEXT:  %result = rt.box 9 (%y) : !prim.any
// CHECK-NEXT:  func.return
