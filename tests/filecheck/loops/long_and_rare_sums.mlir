// RUN: tsopt --split-input-file %s -p convert-linalg-to-loops | filecheck %s

// Each block of 16 terms is summed from zero, and only then added to the total.
// CHECK:      func.func private @long(%[[OUT:\w+]]: memref<?xf32>, %[[X:\w+]]: memref<?xf32>) {
// CHECK-NEXT: %[[F0:\w+]] = arith.constant 0.000000e+00 : f32
// CHECK-NEXT: %[[BROADCAST:\w+]] = vector.broadcast %[[F0]] : f32 to vector<8xf32>
// CHECK-NEXT: %[[C0:\w+]] = arith.constant 0 : index
// CHECK-NEXT: %[[C16:\w+]] = arith.constant 16 : index
// CHECK-NEXT: %[[C1:\w+]] = arith.constant 1 : index
// CHECK-NEXT: %[[C128:\w+]] = arith.constant 128 : index
// CHECK-NEXT: %[[C8:\w+]] = arith.constant 8 : index
// CHECK-NEXT: %[[TOTAL:\w+]] = scf.for %[[BLOCK:\w+]] = %[[C0]] to %[[C16]] step %[[C1]] iter_args(%[[OLD_TOTAL:\w+]] = %[[BROADCAST]]) -> (vector<8xf32>) {
// CHECK-NEXT: %[[MULI:\w+]] = arith.muli %[[C128]], %[[BLOCK]] : index
// CHECK-NEXT: %[[OFFSET:\w+]] = kernel.offset(%[[X]], %[[MULI]]) : memref<?xf32>
// CHECK-NEXT: %[[PART:\w+]] = scf.for %[[ROW:\w+]] = %[[C0]] to %[[C16]] step %[[C1]] iter_args(%[[OLD_PART:\w+]] = %[[BROADCAST]]) -> (vector<8xf32>) {
// CHECK-NEXT: %[[MULI_2:\w+]] = arith.muli %[[C8]], %[[ROW]] : index
// CHECK-NEXT: %[[LOAD:\w+]] = vector.load %[[OFFSET]][%[[MULI_2]]] : memref<?xf32>, vector<8xf32>
// CHECK-NEXT: %[[ADDF:\w+]] = arith.addf %[[OLD_PART]], %[[LOAD]] : vector<8xf32>
// CHECK-NEXT: scf.yield %[[ADDF]] : vector<8xf32>
// CHECK-NEXT: }
// CHECK-NEXT: %[[ADDF_2:\w+]] = arith.addf %[[OLD_TOTAL]], %[[PART]] : vector<8xf32>
// CHECK-NEXT: scf.yield %[[ADDF_2]] : vector<8xf32>
// CHECK-NEXT: }
// CHECK-NEXT: vector.store %[[TOTAL]], %[[OUT]][%[[C0]]] : memref<?xf32>, vector<8xf32>
func.func private @long(%out: tensor<8xf32>, %x: tensor<256x8xf32>) -> tensor<8xf32> attributes {kernel.schedule = #kernel.schedule<vector = [0, 8]>} {
  %start = arith.constant 0.0 : f32
  %filled = linalg.fill ins(%start : f32) outs(%out : tensor<8xf32>) -> tensor<8xf32>
  %result = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d1, d0)>, affine_map<(d0, d1) -> (d0)>], iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<256x8xf32>) outs(%filled : tensor<8xf32>) {
  ^bb0(%a: f32, %sum: f32):
    %next = arith.addf %sum, %a : f32
    linalg.yield %next : f32
  } -> tensor<8xf32>
  func.return %result : tensor<8xf32>
}

// -----

// A sum under a condition runs once if any lane needs it, and the other lanes keep their zero.
// CHECK:      func.func private @rare(%[[OUT:\w+]]: memref<?xf32>, %[[FLAGS:\w+]]: memref<?xf32>, %[[X:\w+]]: memref<?xf32>) {
// CHECK-NEXT: %[[F0:\w+]] = arith.constant 0.000000e+00 : f32
// CHECK-NEXT: %[[BROADCAST:\w+]] = vector.broadcast %[[F0]] : f32 to vector<8xf32>
// CHECK-NEXT: %[[C0:\w+]] = arith.constant 0 : index
// CHECK-NEXT: %[[LOAD:\w+]] = vector.load %[[FLAGS]][%[[C0]]] : memref<?xf32>, vector<8xf32>
// CHECK-NEXT: %[[APPLY:\w+]] = kernel.apply "lt", "f32" (%[[LOAD]], %[[BROADCAST]]) : vector<8xi1>
// CHECK-NEXT: %[[REDUCTION:\w+]] = vector.reduction <or>, %[[APPLY]] : vector<8xi1> into i1
// CHECK-NEXT: %[[C1:\w+]] = arith.constant 1 : index
// CHECK-NEXT: %[[SELECT:\w+]] = arith.select %[[REDUCTION]], %[[C1]], %[[C0]] : index
// CHECK-NEXT: %[[CMPI:\w+]] = arith.cmpi slt, %[[C0]], %[[SELECT]] : index
// CHECK-NEXT: %[[C20:\w+]] = arith.constant 20 : index
// CHECK-NEXT: %[[C8:\w+]] = arith.constant 8 : index
// CHECK-NEXT: %[[TOTAL:\w+]] = scf.if %[[CMPI]] -> (vector<8xf32>) {
// CHECK-NEXT: %[[SUM:\w+]] = scf.for %[[ROW:\w+]] = %[[C0]] to %[[C20]] step %[[C1]] iter_args(%[[PARTIAL:\w+]] = %[[BROADCAST]]) -> (vector<8xf32>) {
// CHECK-NEXT: %[[MULI:\w+]] = arith.muli %[[C8]], %[[ROW]] : index
// CHECK-NEXT: %[[LOAD_2:\w+]] = vector.load %[[X]][%[[MULI]]] : memref<?xf32>, vector<8xf32>
// CHECK-NEXT: %[[ADDF:\w+]] = arith.addf %[[PARTIAL]], %[[LOAD_2]] : vector<8xf32>
// CHECK-NEXT: scf.yield %[[ADDF]] : vector<8xf32>
// CHECK-NEXT: }
// CHECK-NEXT: %[[SELECT_2:\w+]] = kernel.select(%[[APPLY]], %[[SUM]], %[[BROADCAST]]) : vector<8xf32>
// CHECK-NEXT: scf.yield %[[SELECT_2]] : vector<8xf32>
// CHECK-NEXT: } else {
// CHECK-NEXT: scf.yield %[[BROADCAST]] : vector<8xf32>
// CHECK-NEXT: }
// CHECK-NEXT: vector.store %[[TOTAL]], %[[OUT]][%[[C0]]] : memref<?xf32>, vector<8xf32>
func.func private @rare(%out: tensor<8xf32>, %flags: tensor<8xf32>, %x: tensor<20x8xf32>) -> tensor<8xf32> attributes {kernel.schedule = #kernel.schedule<vector = [0, 8]>} {
  %result = linalg.generic {indexing_maps = [affine_map<(d0) -> (d0)>, affine_map<(d0) -> (d0)>], iterator_types = ["parallel"]}
      ins(%flags : tensor<8xf32>) outs(%out : tensor<8xf32>) {
  ^bb0(%flag: f32, %old: f32):
    %zero = arith.constant 0.0 : f32
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c20 = arith.constant 20 : index
    %column = linalg.index 0 : index
    %needed = arith.cmpf olt, %flag, %zero : f32
    %once = kernel.convert "extui" (%needed) : index
    %total = scf.for %unused = %c0 to %once step %c1 iter_args(%outer = %zero) -> (f32) {
      %inner = scf.for %row = %c0 to %c20 step %c1 iter_args(%sum = %outer) -> (f32) {
        %term = tensor.extract %x[%row, %column] : tensor<20x8xf32>
        %next = arith.addf %sum, %term : f32
        scf.yield %next : f32
      }
      scf.yield %inner : f32
    }
    linalg.yield %total : f32
  } -> tensor<8xf32>
  func.return %result : tensor<8xf32>
}

// -----

// Two terms in each of half as many iterations.
// CHECK:         func.func private @unrolled(
// CHECK:         %[[C4:\w+]] = arith.constant 4 : index
// CHECK:         scf.for {{.*}} to %[[C4]] step
// CHECK-COUNT-2: fma
// CHECK-NEXT:    scf.yield
func.func private @unrolled(%out: tensor<8xf32>, %x: tensor<8xf32>, %w: tensor<8x8xf32>) -> tensor<8xf32> attributes {kernel.schedule = #kernel.schedule<vector = [0, 8], terms = 2>} {
  %start = arith.constant 0.0 : f32
  %filled = linalg.fill ins(%start : f32) outs(%out : tensor<8xf32>) -> tensor<8xf32>
  %result = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d1)>, affine_map<(d0, d1) -> (d1, d0)>, affine_map<(d0, d1) -> (d0)>], iterator_types = ["parallel", "reduction"]}
      ins(%x, %w : tensor<8xf32>, tensor<8x8xf32>) outs(%filled : tensor<8xf32>) {
  ^bb0(%a: f32, %b: f32, %sum: f32):
    %product = arith.mulf %a, %b : f32
    %next = arith.addf %sum, %product : f32
    linalg.yield %next : f32
  } -> tensor<8xf32>
  func.return %result : tensor<8xf32>
}
