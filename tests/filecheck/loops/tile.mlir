// RUN: tsopt --split-input-file %s -p tile | filecheck %s

// Six rows of two vectors fill the registers. The weight stays in the cache, so the rows go outside.
// CHECK-LABEL: @product(
// CHECK-SAME{LITERAL}: #kernel.schedule<vector = [1, 16], unroll = [[0, 6]], order = [[0, 1], [1, 1]], terms = 4>
func.func private @product(%out: tensor<96x256xf32>, %x: tensor<96x128xf32>, %w: tensor<128x256xf32>) -> tensor<96x256xf32> attributes {kernel.schedule = #kernel.schedule<vector = [1, 16]>} {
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

// -----

// A weight of 4 MiB does not: a block of 10 tiles of rows passes each panel, while the next is prefetched.
// The result is as far away, so each tile fetches its own part of that.
// CHECK-LABEL: @packed(
// CHECK-SAME{LITERAL}: #kernel.schedule<vector = [2, 16], unroll = [[0, 6]], order = [[0, 10], [1, 1], [2, 1], [0, 1]], prefetch = true, terms = 4, fetch = [0, 0]>
func.func private @packed(%out: tensor<600x64x16xf32>, %x: tensor<600x1024xf32>, %w: tensor<64x1024x16xf32>) -> tensor<600x64x16xf32> attributes {kernel.schedule = #kernel.schedule<vector = [2, 16]>} {
  %start = arith.constant 0.0 : f32
  %filled = linalg.fill ins(%start : f32) outs(%out : tensor<600x64x16xf32>) -> tensor<600x64x16xf32>
  %result = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2, d3) -> (d0, d3)>, affine_map<(d0, d1, d2, d3) -> (d1, d3, d2)>, affine_map<(d0, d1, d2, d3) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel", "reduction"]}
      ins(%x, %w : tensor<600x1024xf32>, tensor<64x1024x16xf32>) outs(%filled : tensor<600x64x16xf32>) {
  ^bb0(%a: f32, %b: f32, %sum: f32):
    %product = arith.mulf %a, %b : f32
    %next = arith.addf %sum, %product : f32
    linalg.yield %next : f32
  } -> tensor<600x64x16xf32>
  func.return %result : tensor<600x64x16xf32>
}

// -----

// Where the rows may be few, the last tile is one of three heights.
// CHECK-LABEL: @any_rows(
// CHECK-SAME{LITERAL}: #kernel.schedule<vector = [1, 16], unroll = [[0, 6]], order = [[0, 1], [1, 1]], shorter = [4, 2]>
func.func private @any_rows(%out: tensor<?x256xf32>, %x: tensor<?x128xf32>, %w: tensor<128x256xf32>) -> tensor<?x256xf32> attributes {kernel.schedule = #kernel.schedule<vector = [1, 16]>} {
  %start = arith.constant 0.0 : f32
  %filled = linalg.fill ins(%start : f32) outs(%out : tensor<?x256xf32>) -> tensor<?x256xf32>
  %result = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d2)>, affine_map<(d0, d1, d2) -> (d2, d1)>, affine_map<(d0, d1, d2) -> (d0, d1)>], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%x, %w : tensor<?x128xf32>, tensor<128x256xf32>) outs(%filled : tensor<?x256xf32>) {
  ^bb0(%a: f32, %b: f32, %sum: f32):
    %product = arith.mulf %a, %b : f32
    %next = arith.addf %sum, %product : f32
    linalg.yield %next : f32
  } -> tensor<?x256xf32>
  func.return %result : tensor<?x256xf32>
}

// -----

// Dot products share their loads in a tile of 2 by 4.
// CHECK-LABEL: @dots(
// CHECK-SAME{LITERAL}: #kernel.schedule<unroll = [[0, 2], [1, 4]], order = [[1, 1], [0, 1]]>
func.func private @dots(%out: tensor<3x40xf32>, %x: tensor<3x256xf32>, %w: tensor<40x256xf32>) -> tensor<3x40xf32> {
  %start = arith.constant 0.0 : f32
  %filled = linalg.fill ins(%start : f32) outs(%out : tensor<3x40xf32>) -> tensor<3x40xf32>
  %result = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d2)>, affine_map<(d0, d1, d2) -> (d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1)>], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%x, %w : tensor<3x256xf32>, tensor<40x256xf32>) outs(%filled : tensor<3x40xf32>) {
  ^bb0(%a: f32, %b: f32, %sum: f32):
    %product = arith.mulf %a, %b : f32
    %next = arith.addf %sum, %product : f32
    linalg.yield %next : f32
  } -> tensor<3x40xf32>
  func.return %result : tensor<3x40xf32>
}

// -----

// Neighbouring windows share their loads.
// CHECK-LABEL: @depthwise(
// CHECK-SAME{LITERAL}: #kernel.schedule<vector = [1, 8], unroll = [[0, 6]], order = [[0, 1], [1, 1]]>
func.func private @depthwise(%out: tensor<12x32xf32>, %x: tensor<14x32xf32>, %w: tensor<3x32xf32>) -> tensor<12x32xf32> attributes {kernel.schedule = #kernel.schedule<vector = [1, 8]>} {
  %start = arith.constant 0.0 : f32
  %filled = linalg.fill ins(%start : f32) outs(%out : tensor<12x32xf32>) -> tensor<12x32xf32>
  %result = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0 + d2, d1)>, affine_map<(d0, d1, d2) -> (d2, d1)>, affine_map<(d0, d1, d2) -> (d0, d1)>], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%x, %w : tensor<14x32xf32>, tensor<3x32xf32>) outs(%filled : tensor<12x32xf32>) {
  ^bb0(%a: f32, %b: f32, %sum: f32):
    %product = arith.mulf %a, %b : f32
    %next = arith.addf %sum, %product : f32
    linalg.yield %next : f32
  } -> tensor<12x32xf32>
  func.return %result : tensor<12x32xf32>
}

// -----

// So do those of a group, if its innermost sum runs along the window. Each wide group passes over the whole image.
// CHECK-LABEL: @grouped(
// CHECK-SAME{LITERAL}: #kernel.schedule<vector = [2, 8], unroll = [[0, 7]], order = [[1, 1], [0, 1], [2, 1]]>
func.func private @grouped(%out: tensor<14x4x32xf32>, %x: tensor<16x4x32xf32>, %w: tensor<4x32x3x32xf32>) -> tensor<14x4x32xf32> attributes {kernel.schedule = #kernel.schedule<vector = [2, 8]>} {
  %start = arith.constant 0.0 : f32
  %filled = linalg.fill ins(%start : f32) outs(%out : tensor<14x4x32xf32>) -> tensor<14x4x32xf32>
  %result = linalg.generic {indexing_maps = [affine_map<(x, g, j, k, t) -> (x + t, g, k)>, affine_map<(x, g, j, k, t) -> (g, k, t, j)>, affine_map<(x, g, j, k, t) -> (x, g, j)>], iterator_types = ["parallel", "parallel", "parallel", "reduction", "reduction"]}
      ins(%x, %w : tensor<16x4x32xf32>, tensor<4x32x3x32xf32>) outs(%filled : tensor<14x4x32xf32>) {
  ^bb0(%a: f32, %b: f32, %sum: f32):
    %product = arith.mulf %a, %b : f32
    %next = arith.addf %sum, %product : f32
    linalg.yield %next : f32
  } -> tensor<14x4x32xf32>
  func.return %result : tensor<14x4x32xf32>
}

// -----

// A transpose moves squares of 8 by 8.
// CHECK-LABEL: @transpose(
// CHECK-SAME{LITERAL}: #kernel.schedule<vector = [1, 8], unroll = [[0, 8]]>
func.func private @transpose(%out: tensor<64x32xf32>, %x: tensor<32x64xf32>) -> tensor<64x32xf32> attributes {kernel.schedule = #kernel.schedule<vector = [1, 16]>} {
  %result = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d1, d0)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]}
      ins(%x : tensor<32x64xf32>) outs(%out : tensor<64x32xf32>) {
  ^bb0(%a: f32, %old: f32):
    linalg.yield %a : f32
  } -> tensor<64x32xf32>
  func.return %result : tensor<64x32xf32>
}

// -----

// A result that no cache holds is fetched ahead of its stores.
// CHECK-LABEL: @stream(
// CHECK-SAME{LITERAL}: #kernel.schedule<vector = [0, 16], order = [[0, 1]], prefetch = true>
func.func private @stream(%out: tensor<8000000xf32>, %x: tensor<8000000xf32>) -> tensor<8000000xf32> attributes {kernel.schedule = #kernel.schedule<vector = [0, 16]>} {
  %result = linalg.generic {indexing_maps = [affine_map<(d0) -> (d0)>, affine_map<(d0) -> (d0)>], iterator_types = ["parallel"]}
      ins(%x : tensor<8000000xf32>) outs(%out : tensor<8000000xf32>) {
  ^bb0(%a: f32, %old: f32):
    %negated = arith.negf %a : f32
    linalg.yield %negated : f32
  } -> tensor<8000000xf32>
  func.return %result : tensor<8000000xf32>
}

// -----

// Tuning has picked lower tiles for one of two equal kernels.
// CHECK: @chosen{{.*}}unroll = {{\[\[}}0, 4]]
// CHECK: @other{{.*}}unroll = {{\[\[}}0, 6]]
builtin.module attributes {rt.options = #rt.options<choices = [["chosen", "shorter"]]>} {
  func.func private @chosen(%out: tensor<96x256xf32>, %x: tensor<96x128xf32>, %w: tensor<128x256xf32>) -> tensor<96x256xf32> attributes {kernel.schedule = #kernel.schedule<vector = [1, 16]>} {
    %zero = arith.constant 0.0 : f32
    %filled = linalg.fill ins(%zero : f32) outs(%out : tensor<96x256xf32>) -> tensor<96x256xf32>
    %result = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d2)>, affine_map<(d0, d1, d2) -> (d2, d1)>, affine_map<(d0, d1, d2) -> (d0, d1)>], iterator_types = ["parallel", "parallel", "reduction"]}
        ins(%x, %w : tensor<96x128xf32>, tensor<128x256xf32>) outs(%filled : tensor<96x256xf32>) {
    ^bb0(%a: f32, %b: f32, %sum: f32):
      %product = arith.mulf %a, %b : f32
      %next = arith.addf %sum, %product : f32
      linalg.yield %next : f32
    } -> tensor<96x256xf32>
    func.return %result : tensor<96x256xf32>
  }
  func.func private @other(%out: tensor<96x256xf32>, %x: tensor<96x128xf32>, %w: tensor<128x256xf32>) -> tensor<96x256xf32> attributes {kernel.schedule = #kernel.schedule<vector = [1, 16]>} {
    %zero = arith.constant 0.0 : f32
    %filled = linalg.fill ins(%zero : f32) outs(%out : tensor<96x256xf32>) -> tensor<96x256xf32>
    %result = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d2)>, affine_map<(d0, d1, d2) -> (d2, d1)>, affine_map<(d0, d1, d2) -> (d0, d1)>], iterator_types = ["parallel", "parallel", "reduction"]}
        ins(%x, %w : tensor<96x128xf32>, tensor<128x256xf32>) outs(%filled : tensor<96x256xf32>) {
    ^bb0(%a: f32, %b: f32, %sum: f32):
      %product = arith.mulf %a, %b : f32
      %next = arith.addf %sum, %product : f32
      linalg.yield %next : f32
    } -> tensor<96x256xf32>
    func.return %result : tensor<96x256xf32>
  }
}
