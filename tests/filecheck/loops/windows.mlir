// RUN: tsopt --split-input-file %s -p convert-linalg-to-loops | filecheck %s

// A row of the window that lies in the padding is skipped. In the others, each input is used up before the next.
// CHECK-LABEL: @depthwise(
// CHECK:       scf.for
// CHECK:       %{{\w+}}, %{{\w+}} = scf.if
// CHECK:       math.fma %[[FIRST:\w+]], %[[LEFT:\w+]],
// CHECK:       math.fma %[[SECOND:\w+]], %[[RIGHT:\w+]],
// CHECK-NEXT:  math.fma %[[SECOND]], %[[LEFT]],
// CHECK:       math.fma %{{\w+}}, %[[RIGHT]],
// CHECK-NEXT:  scf.yield
// CHECK-NEXT:  } else {
// CHECK-NEXT:  scf.yield
func.func private @depthwise(%out: tensor<1024x2x8xf32>, %x: tensor<1024x3x8xf32>, %w: tensor<8x2x8xf32>) -> tensor<1024x2x8xf32> attributes {kernel.schedule = #kernel.schedule<vector = [2, 8], unroll = [[1, 2]]>} {
  %start = arith.constant 0.0 : f32
  %absent = arith.constant -0.0 : f32
  %height = arith.constant 1024 : index
  %filled = linalg.fill ins(%start : f32) outs(%out : tensor<1024x2x8xf32>) -> tensor<1024x2x8xf32>
  %result = linalg.generic {indexing_maps = [affine_map<(y, x, c, i, j) -> (i, j, c)>, affine_map<(y, x, c, i, j) -> (y, x, c)>], iterator_types = ["parallel", "parallel", "parallel", "reduction", "reduction"]}
      ins(%w : tensor<8x2x8xf32>) outs(%filled : tensor<1024x2x8xf32>) {
  ^bb0(%weight: f32, %sum: f32):
    %top = linalg.index 0 : index
    %side = linalg.index 1 : index
    %channel = linalg.index 2 : index
    %down = linalg.index 3 : index
    %across = linalg.index 4 : index
    %row = arith.addi %top, %down : index
    %column = arith.addi %side, %across : index
    %is_inside = arith.cmpi slt, %row, %height : index
    %pixel = kernel.masked_extract(%x, %is_inside, %absent, %row, %column, %channel) : f32
    %product = arith.mulf %pixel, %weight : f32
    %next = arith.addf %sum, %product : f32
    linalg.yield %next : f32
  } -> tensor<1024x2x8xf32>
  func.return %result : tensor<1024x2x8xf32>
}

// -----

// The next row of the large tensors is fetched, and nothing of the small one.
// CHECK-LABEL:   @fetched(
// CHECK-COUNT-2: kernel.prefetch 2
// CHECK-NOT:     kernel.prefetch
// CHECK:         vector.store
func.func private @fetched(%out: tensor<65536x16xf32>, %x: tensor<65536x16xf32>, %bias: tensor<16xf32>) -> tensor<65536x16xf32> attributes {kernel.schedule = #kernel.schedule<vector = [1, 16], fetch = [0, 1]>} {
  %result = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (j)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
      ins(%x, %bias : tensor<65536x16xf32>, tensor<16xf32>) outs(%out : tensor<65536x16xf32>) {
  ^bb0(%a: f32, %b: f32, %old: f32):
    %sum = arith.addf %a, %b : f32
    linalg.yield %sum : f32
  } -> tensor<65536x16xf32>
  func.return %result : tensor<65536x16xf32>
}
