// RUN: tsopt --split-input-file %s -p outline-kernels | filecheck %s

// Equal kernels share one function.
// CHECK:      func.func @main() {
// CHECK:      %y = aten.allocate #aten.formula<"; i0 < 64; "> () : !aten.tensor<64xf32>
// CHECK-NEXT: aten.launch @[[KERNEL:\w+]], "neg" (%y, %x)
// CHECK-NEXT: %z = aten.allocate #aten.formula<"; i0 < 64; "> () : !aten.tensor<64xf32>
// CHECK-NEXT: aten.launch @[[KERNEL]], "neg" (%z, %y)
// CHECK:      func.func private @[[KERNEL]](%[[OUT:\w+]]: tensor<64xf32>, %[[X:\w+]]: tensor<64xf32>) -> tensor<64xf32> {
// CHECK-NEXT: %[[GENERIC:\w+]] = linalg.generic {indexing_maps = [affine_map<(d0) -> (d0)>, affine_map<(d0) -> (d0)>], iterator_types = ["parallel"]} ins(%[[X]] : tensor<64xf32>) outs(%[[OUT]] : tensor<64xf32>) {
// CHECK-NEXT: ^bb0(%[[ELEMENT:\w+]]: f32, %[[OLD:\w+]]: f32):
// CHECK-NEXT: %[[NEGF:\w+]] = arith.negf %[[ELEMENT]] : f32
// CHECK-NEXT: linalg.yield %[[NEGF]] : f32
// CHECK-NEXT: } -> tensor<64xf32>
// CHECK-NEXT: func.return %[[GENERIC]] : tensor<64xf32>
// CHECK-NEXT: }
func.func @main() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %y = aten.compute "neg", #aten.formula<"a0: f32[]; i0 < 64; -a0[i0]"> (%x) : !aten.tensor<64xf32>
  %z = aten.compute "neg", #aten.formula<"a0: f32[]; i0 < 64; -a0[i0]"> (%y) : !aten.tensor<64xf32>
  %result = rt.box 9 (%z) : !prim.any
  rt.store "result" (%result)
  func.return
}

// -----

// A kernel sees a tensor in the order of its memory. A reduction starts from its identity.
// CHECK:      func.func @main() {
// CHECK:      %y = aten.allocate #aten.formula<"; i0 < 4; "> () : !aten.tensor<4xf32>
// CHECK-NEXT: aten.launch @[[KERNEL:\w+]], "amax" (%y, %x)
// CHECK:      func.func private @[[KERNEL]](%[[OUT:\w+]]: tensor<4xf32>, %[[X:\w+]]: tensor<8x4xf32>) -> tensor<4xf32> {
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
func.func @main() {
  %x = rt.input "x" : !aten.tensor<4x8xf32, order [1, 0]>
  %y = aten.compute "amax", #aten.formula<"a0: f32[]; i0 < 4; max([i1 < 8], a0[i0, i1])"> (%x) : !aten.tensor<4xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}

// -----

// A store to computed positions is an update.
// CHECK:      func.func @main() {
// CHECK:      aten.launch @[[KERNEL:\w+]], "index_add_" (%x, %at)
// CHECK:      func.func private @[[KERNEL]](%[[OUT:\w+]]: tensor<64xf32>, %[[AT:\w+]]: tensor<5xi64>) -> tensor<64xf32> {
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
func.func @main() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %at = rt.input "at" : !aten.tensor<5xi64>
  aten.write "index_add_", #aten.formula<"a0: f32[], a1: i64[]; i0 < 5; f32(1.0), True, index(a1[i0])">, "add" (%x, %at)
  func.return
}

// -----

// A group becomes one launch. The tensor between its steps needs scratch room for one row, rounded up to 128 bytes.
// CHECK:      func.func @main() {
// CHECK:      %y = aten.allocate #aten.formula<"; i0 < 4, i1 < 20; "> () : !aten.tensor<4x20xf32>
// CHECK-NEXT: %z = aten.allocate #aten.formula<"; i0 < 4, i1 < 20; "> () : !aten.tensor<4x20xf32>
// CHECK-NEXT: %[[BLOCKS:\w+]], %[[BYTES:\w+]], %[[START:\w+]] = aten.scalar #aten.formula<"; ; 4, 128, 0"> () : index, index, index
// CHECK-NEXT: aten.launch_blocks {{.}}[{{@}}[[KERNEL:\w+]], "neg", {{.}}[0, float32], 1, "block"]], [{{@}}[[KERNEL2:\w+]], "flip", [2, [0, float32], "block"]]{{.}} (%[[BLOCKS]], %[[BYTES]], %[[START]], %x, %z)
// CHECK:      func.func private @[[KERNEL]](%{{\w+}}: tensor<1x20xf32>, %{{\w+}}: tensor<4x20xf32>, %{{\w+}}: index)
// CHECK-SAME: kernel.serial
func.func @main() {
  %x = rt.input "x" : !aten.tensor<4x20xf32>
  %y = aten.allocate #aten.formula<"; i0 < 4, i1 < 20; "> () : !aten.tensor<4x20xf32>
  %z = aten.allocate #aten.formula<"; i0 < 4, i1 < 20; "> () : !aten.tensor<4x20xf32>
  aten.write "neg", #aten.formula<"a0: f32[], a1: f32[]; i0 < 4, i1 < 20; -a1[i0, i1], True, i0, i1"> (%y, %x) attributes {aten.group = #aten.group<["rows", 1]>}
  aten.write "flip", #aten.formula<"a0: f32[], a1: f32[]; i0 < 4, i1 < 20; a1[i0, 19 - i1], True, i0, i1"> (%z, %y) attributes {aten.group = #aten.group<["rows", 1]>}
  func.return
}
