// RUN: tsopt --split-input-file %s -p vectorize | filecheck %s

// The lanes run along the loop whose stride is 1, two registers at a time.
// CHECK-LABEL: @add_row(
// CHECK-SAME{LITERAL}: #kernel.schedule<vector = [1, 16]>
func.func private @add_row(%out: tensor<64x128xf32>, %x: tensor<64x128xf32>, %row: tensor<128xf32>) -> tensor<64x128xf32> {
  %result = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d1)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]}
      ins(%x, %row : tensor<64x128xf32>, tensor<128xf32>) outs(%out : tensor<64x128xf32>) {
  ^bb0(%a: f32, %b: f32, %old: f32):
    %both = arith.addf %a, %b : f32
    linalg.yield %both : f32
  } -> tensor<64x128xf32>
  func.return %result : tensor<64x128xf32>
}

// -----

// Three tiles of 8 repeat nothing, where two of 16 would overlap.
// CHECK-LABEL: @ragged(
// CHECK-SAME{LITERAL}: #kernel.schedule<vector = [0, 8]>
func.func private @ragged(%out: tensor<24xf32>, %x: tensor<24xf32>) -> tensor<24xf32> {
  %result = linalg.generic {indexing_maps = [affine_map<(d0) -> (d0)>, affine_map<(d0) -> (d0)>], iterator_types = ["parallel"]}
      ins(%x : tensor<24xf32>) outs(%out : tensor<24xf32>) {
  ^bb0(%a: f32, %old: f32):
    %negated = arith.negf %a : f32
    linalg.yield %negated : f32
  } -> tensor<24xf32>
  func.return %result : tensor<24xf32>
}

// -----

// A short loop takes the next power of two.
// CHECK-LABEL: @short(
// CHECK-SAME{LITERAL}: #kernel.schedule<vector = [0, 4]>
func.func private @short(%out: tensor<3xf32>, %x: tensor<3xf32>) -> tensor<3xf32> {
  %result = linalg.generic {indexing_maps = [affine_map<(d0) -> (d0)>, affine_map<(d0) -> (d0)>], iterator_types = ["parallel"]}
      ins(%x : tensor<3xf32>) outs(%out : tensor<3xf32>) {
  ^bb0(%a: f32, %old: f32):
    %negated = arith.negf %a : f32
    linalg.yield %negated : f32
  } -> tensor<3xf32>
  func.return %result : tensor<3xf32>
}

// -----

// A long reduction keeps four registers of sums.
// CHECK-LABEL: @column_sums(
// CHECK-SAME{LITERAL}: #kernel.schedule<vector = [0, 32]>
func.func private @column_sums(%out: tensor<64xf32>, %x: tensor<100x64xf32>) -> tensor<64xf32> {
  %start = arith.constant 0.0 : f32
  %filled = linalg.fill ins(%start : f32) outs(%out : tensor<64xf32>) -> tensor<64xf32>
  %result = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d1, d0)>, affine_map<(d0, d1) -> (d0)>], iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<100x64xf32>) outs(%filled : tensor<64xf32>) {
  ^bb0(%a: f32, %sum: f32):
    %next = arith.addf %sum, %a : f32
    linalg.yield %next : f32
  } -> tensor<64xf32>
  func.return %result : tensor<64xf32>
}

// -----

// Along the rows, lanes would gather. So none are chosen, and the reduction gets its own.
// CHECK-LABEL: @row_sums(
// CHECK-SAME{LITERAL}: #kernel.schedule<>
func.func private @row_sums(%out: tensor<64xf32>, %x: tensor<64x100xf32>) -> tensor<64xf32> {
  %start = arith.constant 0.0 : f32
  %filled = linalg.fill ins(%start : f32) outs(%out : tensor<64xf32>) -> tensor<64xf32>
  %result = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0)>], iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<64x100xf32>) outs(%filled : tensor<64xf32>) {
  ^bb0(%a: f32, %sum: f32):
    %next = arith.addf %sum, %a : f32
    linalg.yield %next : f32
  } -> tensor<64xf32>
  func.return %result : tensor<64xf32>
}

// -----

// A product's lanes run along the contiguous columns of its weight.
// CHECK-LABEL: @product(
// CHECK-SAME{LITERAL}: #kernel.schedule<vector = [1, 16]>
func.func private @product(%out: tensor<96x256xf32>, %x: tensor<96x128xf32>, %w: tensor<128x256xf32>) -> tensor<96x256xf32> {
  %start = arith.constant 0.0 : f32
  %filled = linalg.fill ins(%start : f32) outs(%out : tensor<96x256xf32>) -> tensor<96x256xf32>
  %result = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d2)>, affine_map<(d0, d1, d2) -> (d2, d1)>, affine_map<(d0, d1, d2) -> (d0, d1)>], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%x, %w : tensor<96x128xf32>, tensor<128x256xf32>) outs(%filled : tensor<96x256xf32>) {
  ^bb0(%a: f32, %b: f32, %sum: f32):
    %product = arith.mulf %a, %b : f32
    %next = arith.addf %sum, %product : f32
    linalg.yield %next : f32
  } -> tensor<96x256xf32>
  func.return %result : tensor<96x256xf32>
}
