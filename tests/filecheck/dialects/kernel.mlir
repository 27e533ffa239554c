// RUN: %roundtrip

func.func @vectors(%x: vector<8xf32>, %mask: vector<8xi1>, %memory: memref<?xf32>, %at: index) {
  %power = kernel.apply "pow", "f32" (%x, %x) : vector<8xf32>
  %whole = kernel.convert "fptosi" (%x) : vector<8xi32>
  %chosen = kernel.select(%mask, %x, %power) : vector<8xf32>
  %lanes = kernel.step : vector<8xindex>
  %bits = kernel.bits(%mask) : i64
  %rest = kernel.offset(%memory, %at) : memref<?xf32>
  %own = kernel.scratch(%at) : memref<?xf32>
  %zeros = kernel.filled 0.0, 16 : memref<?xf32>
  %read = kernel.gather(%memory, %lanes, %mask, %x) : vector<8xf32>
  kernel.scatter(%rest, %lanes, %mask, %read)
  kernel.prefetch 2 (%memory, %at)
  %safe = kernel.check 8 (%rest, %at, %memory, %own) : memref<?xf32>
  %inside = kernel.check_lanes(%rest, %lanes, %mask, %memory, %own) : vector<8xi1>
  func.return
}
func.func @tensors(%x: tensor<4xf32>, %mask: tensor<4xi1>, %where: tensor<4xindex>, %inside: i1, %other: f32, %at: index) {
  %element = kernel.masked_extract(%x, %inside, %other, %at) : f32
  %stored = kernel.update none (%x, %x, %mask, %where) : tensor<4xf32>
  %summed = kernel.update ["add", float32] (%x, %x, %mask, %where) : tensor<4xf32>
  func.return
}

// CHECK:      func.func @vectors(%x: vector<8xf32>, %mask: vector<8xi1>, %memory: memref<?xf32>, %at: index) {
// CHECK-NEXT:   %power = kernel.apply "pow", "f32" (%x, %x) : vector<8xf32>
// CHECK-NEXT:   %whole = kernel.convert "fptosi" (%x) : vector<8xi32>
// CHECK-NEXT:   %chosen = kernel.select(%mask, %x, %power) : vector<8xf32>
// CHECK-NEXT:   %lanes = kernel.step : vector<8xindex>
// CHECK-NEXT:   %bits = kernel.bits(%mask) : i64
// CHECK-NEXT:   %rest = kernel.offset(%memory, %at) : memref<?xf32>
// CHECK-NEXT:   %own = kernel.scratch(%at) : memref<?xf32>
// CHECK-NEXT:   %zeros = kernel.filled 0.0, 16 : memref<?xf32>
// CHECK-NEXT:   %read = kernel.gather(%memory, %lanes, %mask, %x) : vector<8xf32>
// CHECK-NEXT:   kernel.scatter(%rest, %lanes, %mask, %read)
// CHECK-NEXT:   kernel.prefetch 2 (%memory, %at)
// CHECK-NEXT:   %safe = kernel.check 8 (%rest, %at, %memory, %own) : memref<?xf32>
// CHECK-NEXT:   %inside = kernel.check_lanes(%rest, %lanes, %mask, %memory, %own) : vector<8xi1>
// CHECK-NEXT:   func.return
// CHECK-NEXT: }
// CHECK-NEXT: func.func @tensors(%x: tensor<4xf32>, %mask: tensor<4xi1>, %where: tensor<4xindex>, %inside: i1, %other: f32, %at: index) {
// CHECK-NEXT:   %element = kernel.masked_extract(%x, %inside, %other, %at) : f32
// CHECK-NEXT:   %stored = kernel.update none (%x, %x, %mask, %where) : tensor<4xf32>
// CHECK-NEXT:   %summed = kernel.update ["add", float32] (%x, %x, %mask, %where) : tensor<4xf32>
// CHECK-NEXT:   func.return
// CHECK-NEXT: }

// -----

func.func private @described() -> () attributes {kernel.sizes = #kernel.sizes<[2]>, kernel.schedule = #kernel.schedule<vector = [1, 8], order = [[0, 1], [1, 1]], parallel = 1>}
// CHECK: func.func private @described() -> () attributes {kernel.sizes = #kernel.sizes<[2]>, kernel.schedule = #kernel.schedule<vector = [1, 8], order = {{.}}[0, 1], [1, 1]], parallel = 1>}
