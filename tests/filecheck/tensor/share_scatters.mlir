// RUN: tsopt %s -p share-scatters | filecheck %s

// Four copies of the target. The last part is one update shorter.
func.func @many() {
  %y = rt.input "y" : !aten.tensor<100x4xf32>
  %index = rt.input "index" : !aten.tensor<39999xi64>
  %x = rt.input "x" : !aten.tensor<39999x4xf32>
  aten.write "index_add", #aten.formula<"a0: f32[], a1: f32[], a2: i64[]; i0 < 39999, i1 < 4; a1[i0, i1], True, index(a2[i0]), i1">, "add" (%y, %x, %index)
  func.return
}
// CHECK-LABEL: func.func @many() {
// CHECK:       %[[V0:\w+]] = aten.compute "index_add", {{.*}}; i0 < 4, i1 < 100, i2 < 4; f32(0.0)"> () : !aten.tensor<4x100x4xf32>
// CHECK-NEXT:  aten.write "index_add", {{.*}}; i0 < 4, i1 < 10000, i2 < 4; masked(a1[10000 * i0 + i1, i2], (v0 := (10000 * i0 + i1) < 39999), f32(0.0)), v0, i0, index(masked(a2[10000 * i0 + i1], v0, i64(0))), i2">, "add" (%[[V0]], %x, %index)
// CHECK-NEXT:  aten.write "index_add", {{.*}}; i0 < 100, i1 < 4; sum([i2 < 4], a1[i2, i0, i1]), True, i0, i1">, "add" (%y, %[[V0]])
// CHECK-NEXT:  func.return

// Copies of so large a target would cost more than the updates.
func.func @sparse() {
  %y = rt.input "y" : !aten.tensor<9000x4xf32>
  %index = rt.input "index" : !aten.tensor<39999xi64>
  %x = rt.input "x" : !aten.tensor<39999x4xf32>
  aten.write "index_add", #aten.formula<"a0: f32[], a1: f32[], a2: i64[]; i0 < 39999, i1 < 4; a1[i0, i1], True, index(a2[i0]), i1">, "add" (%y, %x, %index)
  func.return
}
// CHECK-LABEL: func.func @sparse() {
// CHECK:       aten.write "index_add", {{.*}}; i0 < 39999, i1 < 4; a1[i0, i1], True, index(a2[i0]), i1">, "add" (%y, %x, %index)
// CHECK-NEXT:  func.return
