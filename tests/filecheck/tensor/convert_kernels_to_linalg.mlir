// RUN: tsopt --split-input-file %s -p convert-kernels-to-linalg | filecheck %s

// Each element of the destination comes from one `linalg.generic`.
// CHECK:      func.func private @negate(%[[OUT:\w+]]: tensor<64xf32>, %[[X:\w+]]: tensor<64xf32>) -> tensor<64xf32> {
// CHECK-NEXT: %[[GENERIC:\w+]] = linalg.generic {indexing_maps = [affine_map<(d0) -> (d0)>, affine_map<(d0) -> (d0)>], iterator_types = ["parallel"]} ins(%[[X]] : tensor<64xf32>) outs(%[[OUT]] : tensor<64xf32>) {
// CHECK-NEXT: ^bb0(%[[ELEMENT:\w+]]: f32, %[[OLD:\w+]]: f32):
// CHECK-NEXT: %[[NEGF:\w+]] = arith.negf %[[ELEMENT]] : f32
// CHECK-NEXT: linalg.yield %[[NEGF]] : f32
// CHECK-NEXT: } -> tensor<64xf32>
// CHECK-NEXT: func.return %[[GENERIC]] : tensor<64xf32>
// CHECK-NEXT: }
aten.kernel @negate, #aten.formula<"a0: f32[], a1: f32[]; i0 < 64; neg(a1[i0]), True, i0">, [[64], [64]]

// -----

// A reduction starts from its identity.
// CHECK:      func.func private @largest(%[[OUT:\w+]]: tensor<4xf32>, %[[X:\w+]]: tensor<8x4xf32>) -> tensor<4xf32> {
// CHECK-NEXT: %[[LOWEST:\w+]] = arith.constant 0xff800000 : f32
// CHECK-NEXT: %[[EMPTY:\w+]] = tensor.empty() : tensor<4xf32>
// CHECK-NEXT: %[[FILL:\w+]] = linalg.fill ins(%[[LOWEST]] : f32) outs(%[[EMPTY]] : tensor<4xf32>) -> tensor<4xf32>
// CHECK-NEXT: %[[EMPTY_2:\w+]] = tensor.empty() : tensor<8xf32>
// CHECK-NEXT: %[[GENERIC:\w+]] = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d1, d0)>, affine_map<(d0, d1) -> (d1)>, affine_map<(d0, d1) -> (d0)>], iterator_types = ["parallel", "reduction"]} ins(%[[X]], %[[EMPTY_2]] : tensor<8x4xf32>, tensor<8xf32>) outs(%[[FILL]] : tensor<4xf32>) {
// CHECK-NEXT: ^bb0(%[[TERM:\w+]]: f32, %[[UNUSED:\w+]]: f32, %[[RUNNING:\w+]]: f32):
// CHECK-NEXT: %[[MAXIMUMF:\w+]] = arith.maximumf %[[RUNNING]], %[[TERM]] : f32
// CHECK-NEXT: linalg.yield %[[MAXIMUMF]] : f32
// CHECK-NEXT: } -> tensor<4xf32>
// CHECK-NEXT: %[[GENERIC_2:\w+]] = linalg.generic {indexing_maps = [affine_map<(d0) -> (d0)>, affine_map<(d0) -> (d0)>], iterator_types = ["parallel"]} ins(%[[GENERIC]] : tensor<4xf32>) outs(%[[OUT]] : tensor<4xf32>) {
// CHECK-NEXT: ^bb0(%[[LARGEST:\w+]]: f32, %[[OLD:\w+]]: f32):
// CHECK-NEXT: linalg.yield %[[LARGEST]] : f32
// CHECK-NEXT: } -> tensor<4xf32>
// CHECK-NEXT: func.return %[[GENERIC_2]] : tensor<4xf32>
// CHECK-NEXT: }
aten.kernel @largest, #aten.formula<"a0: f32[], a1: f32[]; i0 < 4; max([i1 < 8], a1[i1, i0]), True, i0">, [[4], [8, 4]]

// -----

// A store to computed positions is an update.
// CHECK:      func.func private @count(%[[OUT:\w+]]: tensor<64xf32>, %[[AT:\w+]]: tensor<5xi64>) -> tensor<64xf32> {
// CHECK-NEXT: %[[EMPTY:\w+]] = tensor.empty() : tensor<5xf32>
// CHECK-NEXT: %[[GENERIC:\w+]] = linalg.generic {indexing_maps = [affine_map<(d0) -> (d0)>], iterator_types = ["parallel"]} outs(%[[EMPTY]] : tensor<5xf32>) {
// CHECK-NEXT: ^bb0(%[[OLD_VALUE:\w+]]: f32):
// CHECK-NEXT: %[[F1:\w+]] = arith.constant 1.000000e+00 : f32
// CHECK-NEXT: linalg.yield %[[F1]] : f32
// CHECK-NEXT: } -> tensor<5xf32>
// CHECK-NEXT: %[[EMPTY_2:\w+]] = tensor.empty() : tensor<5xi1>
// CHECK-NEXT: %[[GENERIC_2:\w+]] = linalg.generic {indexing_maps = [affine_map<(d0) -> (d0)>], iterator_types = ["parallel"]} outs(%[[EMPTY_2]] : tensor<5xi1>) {
// CHECK-NEXT: ^bb0(%[[OLD_MASK:\w+]]: i1):
// CHECK-NEXT: %[[TRUE:\w+]] = arith.constant true
// CHECK-NEXT: linalg.yield %[[TRUE]] : i1
// CHECK-NEXT: } -> tensor<5xi1>
// CHECK-NEXT: %[[EMPTY_3:\w+]] = tensor.empty() : tensor<5xindex>
// CHECK-NEXT: %[[GENERIC_3:\w+]] = linalg.generic {indexing_maps = [affine_map<(d0) -> (d0)>, affine_map<(d0) -> (d0)>], iterator_types = ["parallel"]} ins(%[[AT]] : tensor<5xi64>) outs(%[[EMPTY_3]] : tensor<5xindex>) {
// CHECK-NEXT: ^bb0(%[[POSITION:\w+]]: i64, %[[OLD_POSITION:\w+]]: index):
// CHECK-NEXT: %[[CONVERT:\w+]] = kernel.convert "index_cast" (%[[POSITION]]) : index
// CHECK-NEXT: linalg.yield %[[CONVERT]] : index
// CHECK-NEXT: } -> tensor<5xindex>
// CHECK-NEXT: %[[UPDATE:\w+]] = kernel.update ["add", float32] (%[[OUT]], %[[GENERIC]], %[[GENERIC_2]], %[[GENERIC_3]]) : tensor<64xf32>
// CHECK-NEXT: func.return %[[UPDATE]] : tensor<64xf32>
// CHECK-NEXT: }
aten.kernel @count, #aten.formula<"a0: f32[], a1: i64[]; i0 < 5; f32(1.0), True, index(a1[i0])">, [[64], [5]], "add"
