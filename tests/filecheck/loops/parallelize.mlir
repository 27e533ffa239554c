// RUN: tsopt %s -p parallelize | filecheck %s

// Each row is a task, and there are enough of them.
func.func private @rows(%y: tensor<128x1024xf32>, %x: tensor<1024x128xf32>) -> tensor<128x1024xf32> attributes {kernel.schedule = #kernel.schedule<vector = [1, 8]>} {
  %result = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d1, d0)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%x : tensor<1024x128xf32>) outs(%y : tensor<128x1024xf32>) {
  ^body(%element: f32, %old: f32):
    %new = math.exp %element : f32
    linalg.yield %new : f32
  } -> tensor<128x1024xf32>
  func.return %result : tensor<128x1024xf32>
}
// CHECK: func.func private @rows({{.*}} attributes {kernel.schedule = #kernel.schedule<vector = [1, 8], order = {{\[\[}}0, 1], [1, 1]], parallel = 1>} {

// Short rows are bundled into tasks of about 1000 cycles.
func.func private @short_rows(%y: tensor<4096x64xf32>, %x: tensor<64x4096xf32>) -> tensor<4096x64xf32> attributes {kernel.schedule = #kernel.schedule<vector = [1, 8]>} {
  %result = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d1, d0)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%x : tensor<64x4096xf32>) outs(%y : tensor<4096x64xf32>) {
  ^body(%element: f32, %old: f32):
    %new = math.exp %element : f32
    linalg.yield %new : f32
  } -> tensor<4096x64xf32>
  func.return %result : tensor<4096x64xf32>
}
// CHECK: func.func private @short_rows({{.*}} attributes {kernel.schedule = #kernel.schedule<vector = [1, 8], order = {{\[\[}}0, 11], [0, 1], [1, 1]], parallel = 1>} {

// Two rows are too few tasks, so bundles of their vectors are shared out too.
func.func private @few_rows(%y: tensor<2x65536xf32>, %x: tensor<65536x2xf32>) -> tensor<2x65536xf32> attributes {kernel.schedule = #kernel.schedule<vector = [1, 8]>} {
  %result = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d1, d0)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%x : tensor<65536x2xf32>) outs(%y : tensor<2x65536xf32>) {
  ^body(%element: f32, %old: f32):
    %new = math.exp %element : f32
    linalg.yield %new : f32
  } -> tensor<2x65536xf32>
  func.return %result : tensor<2x65536xf32>
}
// CHECK: func.func private @few_rows({{.*}} attributes {kernel.schedule = #kernel.schedule<vector = [1, 8], order = {{\[\[}}0, 1], [1, 95], [1, 1]], parallel = 2>} {

// Too little work to wake a thread for.
func.func private @small(%y: tensor<8x1024xf32>, %x: tensor<1024x8xf32>) -> tensor<8x1024xf32> attributes {kernel.schedule = #kernel.schedule<vector = [1, 8]>} {
  %result = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d1, d0)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%x : tensor<1024x8xf32>) outs(%y : tensor<8x1024xf32>) {
  ^body(%element: f32, %old: f32):
    %new = math.exp %element : f32
    linalg.yield %new : f32
  } -> tensor<8x1024xf32>
  func.return %result : tensor<8x1024xf32>
}
// CHECK: func.func private @small({{.*}} attributes {kernel.schedule = #kernel.schedule<vector = [1, 8]>} {

// The threads already share out the blocks that this is a step of.
func.func private @step_of_block(%y: tensor<128x1024xf32>, %x: tensor<1024x128xf32>) -> tensor<128x1024xf32> attributes {kernel.schedule = #kernel.schedule<vector = [1, 8]>, kernel.serial} {
  %result = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d1, d0)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%x : tensor<1024x128xf32>) outs(%y : tensor<128x1024xf32>) {
  ^body(%element: f32, %old: f32):
    %new = math.exp %element : f32
    linalg.yield %new : f32
  } -> tensor<128x1024xf32>
  func.return %result : tensor<128x1024xf32>
}
// CHECK: func.func private @step_of_block({{.*}} attributes {kernel.schedule = #kernel.schedule<vector = [1, 8]>, kernel.serial} {
