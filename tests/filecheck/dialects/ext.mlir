// RUN: %roundtrip

func.func @vectors(%x: vector<8xf32>, %mask: vector<8xi1>, %memory: memref<?xf32>, %at: index) {
  %power = ext.apply "pow", "f32" (%x, %x) : vector<8xf32>
  %whole = ext.convert "fptosi" (%x) : vector<8xi32>
  %chosen = ext.select(%mask, %x, %power) : vector<8xf32>
  %lanes = ext.step : vector<8xindex>
  %rest = ext.offset(%memory, %at) : memref<?xf32>
  %own = ext.scratch(%at) : memref<?xf32>
  %zeros = ext.filled 0.0, 16 : memref<?xf32>
  %read = ext.gather(%memory, %lanes, %mask, %x) : vector<8xf32>
  ext.scatter(%rest, %lanes, %mask, %read)
  ext.prefetch 2 (%memory, %at)
  %safe = ext.check 8 (%rest, %at, %memory, %own) : memref<?xf32>
  %inside = ext.check_lanes(%rest, %lanes, %mask, %memory, %own) : vector<8xi1>
  func.return
}
func.func @tensors(%x: tensor<4xf32>, %mask: tensor<4xi1>, %where: tensor<4xindex>, %inside: i1, %other: f32, %at: index) {
  %element = ext.masked_extract(%x, %inside, %other, %at) : f32
  %stored = ext.update none (%x, %x, %mask, %where) : tensor<4xf32>
  %summed = ext.update ["add", "f32"] (%x, %x, %mask, %where) : tensor<4xf32>
  func.return
}

// CHECK:      func.func @vectors(%x: vector<8xf32>, %mask: vector<8xi1>, %memory: memref<?xf32>, %at: index) {
// CHECK-NEXT:   %power = ext.apply "pow", "f32" (%x, %x) : vector<8xf32>
// CHECK-NEXT:   %whole = ext.convert "fptosi" (%x) : vector<8xi32>
// CHECK-NEXT:   %chosen = ext.select(%mask, %x, %power) : vector<8xf32>
// CHECK-NEXT:   %lanes = ext.step : vector<8xindex>
// CHECK-NEXT:   %rest = ext.offset(%memory, %at) : memref<?xf32>
// CHECK-NEXT:   %own = ext.scratch(%at) : memref<?xf32>
// CHECK-NEXT:   %zeros = ext.filled 0.0, 16 : memref<?xf32>
// CHECK-NEXT:   %read = ext.gather(%memory, %lanes, %mask, %x) : vector<8xf32>
// CHECK-NEXT:   ext.scatter(%rest, %lanes, %mask, %read)
// CHECK-NEXT:   ext.prefetch 2 (%memory, %at)
// CHECK-NEXT:   %safe = ext.check 8 (%rest, %at, %memory, %own) : memref<?xf32>
// CHECK-NEXT:   %inside = ext.check_lanes(%rest, %lanes, %mask, %memory, %own) : vector<8xi1>
// CHECK-NEXT:   func.return
// CHECK-NEXT: }
// CHECK-NEXT: func.func @tensors(%x: tensor<4xf32>, %mask: tensor<4xi1>, %where: tensor<4xindex>, %inside: i1, %other: f32, %at: index) {
// CHECK-NEXT:   %element = ext.masked_extract(%x, %inside, %other, %at) : f32
// CHECK-NEXT:   %stored = ext.update none (%x, %x, %mask, %where) : tensor<4xf32>
// CHECK-NEXT:   %summed = ext.update ["add", "f32"] (%x, %x, %mask, %where) : tensor<4xf32>
// CHECK-NEXT:   func.return
// CHECK-NEXT: }
