// RUN: tsopt --split-input-file %s -p convert-linalg-to-loops | filecheck %s

// Two blocks of terms, the second of which overlaps the first. In each, a row has one iteration for each of its bits.
// CHECK-LABEL: @sparse(
// CHECK:       memref.alloca() : memref<80xf32>
// CHECK:       scf.for
// CHECK:       kernel.bits
// CHECK:       scf.for
// CHECK:       %[[BITS:\w+]] = memref.load %[[WORD:\w+]][%{{\w+}}] : memref<1xi64>
// CHECK:       kernel.bits
// CHECK:       memref.store %{{\w+}}, %[[WORD]]
// CHECK-COUNT-4: kernel.prefetch
// CHECK-NEXT:  %[[ONES:\w+]] = math.ctpop %[[BITS]]
// CHECK-NEXT:  %[[COUNT:\w+]] = kernel.convert "index_cast" (%[[ONES]])
// CHECK:       scf.for %{{\w+}} = %{{\w+}} to %[[COUNT]] step %{{\w+}} iter_args(%[[LEFT:\w+]] = %[[BITS]],
// CHECK-NEXT:  math.cttz %[[LEFT]]
// CHECK:       math.fma
// CHECK-NEXT:  %[[LOWER:\w+]] = arith.subi %[[LEFT]],
// CHECK-NEXT:  %[[REST:\w+]] = arith.andi %[[LEFT]], %[[LOWER]]
// CHECK-NEXT:  scf.yield %[[REST]],
func.func private @sparse(%out: tensor<10x16xf32>, %x: tensor<10x100xf32>, %w: tensor<100x16xf32>) -> tensor<10x16xf32> attributes {kernel.schedule = #kernel.schedule<vector = [1, 16], unroll = [[0, 5]], sparse = true>} {
  %zero = arith.constant 0.0 : f32
  %filled = linalg.fill ins(%zero : f32) outs(%out : tensor<10x16xf32>) -> tensor<10x16xf32>
  %result = linalg.generic {indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>, affine_map<(i, j, k) -> (i, j)>], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%x, %w : tensor<10x100xf32>, tensor<100x16xf32>) outs(%filled : tensor<10x16xf32>) {
  ^bb0(%left: f32, %right: f32, %sum: f32):
    %is_zero = arith.cmpf oeq, %left, %zero : f32
    %product = arith.mulf %left, %right : f32
    %term = arith.select %is_zero, %zero, %product : f32
    %next = arith.addf %sum, %term : f32
    linalg.yield %next : f32
  } -> tensor<10x16xf32>
  func.return %result : tensor<10x16xf32>
}

// -----

// The sums of three rows go to the stack, and one loop takes them through the long epilogue.
// CHECK-LABEL: @long_epilogue(
// CHECK:       %[[SUMS:\w+]] = memref.alloca() : memref<24xf32>
// CHECK:       %[[A:\w+]], %[[B:\w+]], %[[C:\w+]] = scf.for
// CHECK:       vector.store %[[A]], %[[SUMS]]
// CHECK:       vector.store %[[B]], %[[SUMS]]
// CHECK:       vector.store %[[C]], %[[SUMS]]
// CHECK:       scf.for
// CHECK:       %[[SUM:\w+]] = vector.load %[[SUMS]]
// CHECK-NEXT:  math.exp %[[SUM]]
// CHECK-NOT:   math.exp
func.func private @long_epilogue(%out: tensor<3x8xf32>, %x: tensor<3x20xf32>, %w: tensor<20x8xf32>) -> tensor<3x8xf32> attributes {kernel.schedule = #kernel.schedule<vector = [1, 8], unroll = [[0, 3]]>} {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<3x8xf32>
  %filled = linalg.fill ins(%zero : f32) outs(%empty : tensor<3x8xf32>) -> tensor<3x8xf32>
  %sums = linalg.generic {indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>, affine_map<(i, j, k) -> (i, j)>], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%x, %w : tensor<3x20xf32>, tensor<20x8xf32>) outs(%filled : tensor<3x8xf32>) {
  ^bb0(%left: f32, %right: f32, %sum: f32):
    %product = arith.mulf %left, %right : f32
    %next = arith.addf %sum, %product : f32
    linalg.yield %next : f32
  } -> tensor<3x8xf32>
  %result = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
      ins(%sums : tensor<3x8xf32>) outs(%out : tensor<3x8xf32>) {
  ^bb0(%sum: f32, %old: f32):
    %power = math.exp %sum : f32
    %scaled = arith.mulf %power, %sum : f32
    linalg.yield %scaled : f32
  } -> tensor<3x8xf32>
  func.return %result : tensor<3x8xf32>
}
