// RUN: tsopt --split-input-file %s -p convert-linalg-to-loops | filecheck %s

// Eight tiles of eight lanes.
// CHECK:      func.func private @negate(%[[OUT:\w+]]: memref<?xf32>, %[[X:\w+]]: memref<?xf32>) {
// CHECK-NEXT: %[[C0:\w+]] = arith.constant 0 : index
// CHECK-NEXT: %[[C8:\w+]] = arith.constant 8 : index
// CHECK-NEXT: %[[C1:\w+]] = arith.constant 1 : index
// CHECK-NEXT: scf.for %[[TILE:\w+]] = %[[C0]] to %[[C8]] step %[[C1]] {
// CHECK-NEXT: %[[MULI:\w+]] = arith.muli %[[C8]], %[[TILE]] : index
// CHECK-NEXT: %[[LOAD:\w+]] = vector.load %[[X]][%[[MULI]]] : memref<?xf32>, vector<8xf32>
// CHECK-NEXT: %[[NEGF:\w+]] = arith.negf %[[LOAD]] : vector<8xf32>
// CHECK-NEXT: vector.store %[[NEGF]], %[[OUT]][%[[MULI]]] : memref<?xf32>, vector<8xf32>
// CHECK-NEXT: }
func.func private @negate(%out: tensor<64xf32>, %x: tensor<64xf32>) -> tensor<64xf32> attributes {kernel.schedule = #kernel.schedule<vector = [0, 8]>} {
  %result = linalg.generic {indexing_maps = [affine_map<(d0) -> (d0)>, affine_map<(d0) -> (d0)>], iterator_types = ["parallel"]}
      ins(%x : tensor<64xf32>) outs(%out : tensor<64xf32>) {
  ^bb0(%a: f32, %old: f32):
    %negated = arith.negf %a : f32
    linalg.yield %negated : f32
  } -> tensor<64xf32>
  func.return %result : tensor<64xf32>
}

// -----

// Two rows share each load of the weight. Their sums stay in registers, and the value of the fill is added at the end.
// CHECK:      func.func private @product(%[[OUT:\w+]]: memref<?xf32>, %[[X:\w+]]: memref<?xf32>, %[[W:\w+]]: memref<?xf32>) {
// CHECK-NEXT: %[[F0:\w+]] = arith.constant 0.000000e+00 : f32
// CHECK-NEXT: %[[BROADCAST:\w+]] = vector.broadcast %[[F0]] : f32 to vector<8xf32>
// CHECK-NEXT: %[[C0:\w+]] = arith.constant 0 : index
// CHECK-NEXT: %[[C20:\w+]] = arith.constant 20 : index
// CHECK-NEXT: %[[C1:\w+]] = arith.constant 1 : index
// CHECK-NEXT: %[[C8:\w+]] = arith.constant 8 : index
// CHECK-NEXT: %[[SUM0:\w+]], %[[SUM1:\w+]] = scf.for %[[K:\w+]] = %[[C0]] to %[[C20]] step %[[C1]] iter_args(%[[OLD0:\w+]] = %[[BROADCAST]], %[[OLD1:\w+]] = %[[BROADCAST]]) -> (vector<8xf32>, vector<8xf32>) {
// CHECK-NEXT: %[[LOAD:\w+]] = memref.load %[[X]][%[[K]]] : memref<?xf32>
// CHECK-NEXT: %[[BROADCAST_2:\w+]] = vector.broadcast %[[LOAD]] : f32 to vector<8xf32>
// CHECK-NEXT: %[[MULI:\w+]] = arith.muli %[[C8]], %[[K]] : index
// CHECK-NEXT: %[[LOAD_2:\w+]] = vector.load %[[W]][%[[MULI]]] : memref<?xf32>, vector<8xf32>
// CHECK-NEXT: %[[FMA:\w+]] = math.fma %[[BROADCAST_2]], %[[LOAD_2]], %[[OLD0]] : vector<8xf32>
// CHECK-NEXT: %[[ADDI:\w+]] = arith.addi %[[K]], %[[C20]] : index
// CHECK-NEXT: %[[LOAD_3:\w+]] = memref.load %[[X]][%[[ADDI]]] : memref<?xf32>
// CHECK-NEXT: %[[BROADCAST_3:\w+]] = vector.broadcast %[[LOAD_3]] : f32 to vector<8xf32>
// CHECK-NEXT: %[[FMA_2:\w+]] = math.fma %[[BROADCAST_3]], %[[LOAD_2]], %[[OLD1]] : vector<8xf32>
// CHECK-NEXT: scf.yield %[[FMA]], %[[FMA_2]] : vector<8xf32>, vector<8xf32>
// CHECK-NEXT: }
// CHECK-NEXT: %[[F5:\w+]] = arith.constant 5.000000e+00 : f32
// CHECK-NEXT: %[[BROADCAST_4:\w+]] = vector.broadcast %[[F5]] : f32 to vector<8xf32>
// CHECK-NEXT: %[[ADDF:\w+]] = arith.addf %[[BROADCAST_4]], %[[SUM0]] : vector<8xf32>
// CHECK-NEXT: vector.store %[[ADDF]], %[[OUT]][%[[C0]]] : memref<?xf32>, vector<8xf32>
// CHECK-NEXT: %[[ADDF_2:\w+]] = arith.addf %[[BROADCAST_4]], %[[SUM1]] : vector<8xf32>
// CHECK-NEXT: vector.store %[[ADDF_2]], %[[OUT]][%[[C8]]] : memref<?xf32>, vector<8xf32>
func.func private @product(%out: tensor<2x8xf32>, %x: tensor<2x20xf32>, %w: tensor<20x8xf32>) -> tensor<2x8xf32> attributes {kernel.schedule = #kernel.schedule<vector = [1, 8], unroll = [[0, 2]]>} {
  %start = arith.constant 5.0 : f32
  %filled = linalg.fill ins(%start : f32) outs(%out : tensor<2x8xf32>) -> tensor<2x8xf32>
  %result = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d2)>, affine_map<(d0, d1, d2) -> (d2, d1)>, affine_map<(d0, d1, d2) -> (d0, d1)>], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%x, %w : tensor<2x20xf32>, tensor<20x8xf32>) outs(%filled : tensor<2x8xf32>) {
  ^bb0(%a: f32, %b: f32, %sum: f32):
    %product = arith.mulf %a, %b : f32
    %next = arith.addf %sum, %product : f32
    linalg.yield %next : f32
  } -> tensor<2x8xf32>
  func.return %result : tensor<2x8xf32>
}

// -----

// The launch tests that the dynamic sizes agree, and passes the one that the kernel needs.
// CHECK:      func.func @main() {
// CHECK:      %[[SIZE_Y:\w+]] = aten.dimension_size 0 (%y) : index
// CHECK-NEXT: %[[SIZE_X:\w+]] = aten.dimension_size 0 (%x) : index
// CHECK-NEXT: %[[SAME:\w+]] = aten.scalar #aten.formula<"a0: size, a1: size; ; a0 == a1"> (%[[SIZE_Y]], %[[SIZE_X]]) : i1
// CHECK-NEXT: rt.check "RuntimeError", "linalg.generic has operands of different sizes along d0{{.*}}.mlir:{{[0-9]+}}" (%[[SAME]])
// CHECK-NEXT: aten.launch @any_size, "neg" (%y, %x, %[[SIZE_Y]])
// CHECK:      func.func private @any_size(%[[OUT:\w+]]: memref<?xf32>, %[[X:\w+]]: memref<?xf32>, %[[SIZE:\w+]]: index) {
// CHECK-NEXT: %[[C0:\w+]] = arith.constant 0 : index
// CHECK-NEXT: %[[CMPI:\w+]] = arith.cmpi slt, %[[C0]], %[[SIZE]] : index
// CHECK-NEXT: %[[C1:\w+]] = arith.constant 1 : index
// CHECK-NEXT: scf.if %[[CMPI]] {
// CHECK-NEXT: scf.for %[[I:\w+]] = %[[C0]] to %[[SIZE]] step %[[C1]] {
// CHECK-NEXT: %[[LOAD:\w+]] = memref.load %[[X]][%[[I]]] : memref<?xf32>
// CHECK-NEXT: %[[NEGF:\w+]] = arith.negf %[[LOAD]] : f32
// CHECK-NEXT: memref.store %[[NEGF]], %[[OUT]][%[[I]]] : memref<?xf32>
// CHECK-NEXT: }
// CHECK-NEXT: }
func.func @main() {
  %x = rt.input "x" : !aten.tensor<?xf32>
  %y = rt.input "y" : !aten.tensor<?xf32>
  aten.launch @any_size, "neg" (%y, %x)
  func.return
}
func.func private @any_size(%out: tensor<?xf32>, %x: tensor<?xf32>) -> tensor<?xf32> {
  %result = linalg.generic {indexing_maps = [affine_map<(d0) -> (d0)>, affine_map<(d0) -> (d0)>], iterator_types = ["parallel"]}
      ins(%x : tensor<?xf32>) outs(%out : tensor<?xf32>) {
  ^bb0(%a: f32, %old: f32):
    %negated = arith.negf %a : f32
    linalg.yield %negated : f32
  } -> tensor<?xf32>
  func.return %result : tensor<?xf32>
}
