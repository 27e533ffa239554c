// RUN: tsopt --split-input-file %s -p outline-kernels | filecheck %s

// Equal kernels are declared once.
// CHECK:      func.func @main() {
// CHECK:      %y = aten.allocate #aten.formula<"; i0 < 64; "> () : !aten.tensor<64xf32>
// CHECK-NEXT: aten.launch @[[KERNEL:\w+]], "neg" (%y, %x)
// CHECK-NEXT: %z = aten.allocate #aten.formula<"; i0 < 64; "> () : !aten.tensor<64xf32>
// CHECK-NEXT: aten.launch @[[KERNEL]], "neg" (%z, %y)
// CHECK:      aten.kernel @[[KERNEL]], #aten.formula<"a0: f32[], a1: f32[]; i0 < 64; neg(a1[i0]), True, i0">, {{.}}[64], [64]{{.}}
// CHECK-NOT:  aten.kernel
func.func @main() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %y = aten.compute "neg", #aten.formula<"a0: f32[]; i0 < 64; -a0[i0]"> (%x) : !aten.tensor<64xf32>
  %z = aten.compute "neg", #aten.formula<"a0: f32[]; i0 < 64; -a0[i0]"> (%y) : !aten.tensor<64xf32>
  %result = rt.box 9 (%z) : !prim.any
  rt.store "result" (%result)
  func.return
}

// -----

// A kernel sees a tensor in the order of its memory.
// CHECK:      func.func @main() {
// CHECK:      %y = aten.allocate #aten.formula<"; i0 < 4; "> () : !aten.tensor<4xf32>
// CHECK-NEXT: aten.launch @[[KERNEL:\w+]], "amax" (%y, %x)
// CHECK:      aten.kernel @[[KERNEL]], #aten.formula<"a0: f32[], a1: f32[]; i0 < 4; max([i1 < 8], a1[i1, i0]), True, i0">, {{.}}[4], [8, 4]{{.}}
// CHECK-NOT:  aten.kernel
func.func @main() {
  %x = rt.input "x" : !aten.tensor<4x8xf32, order [1, 0]>
  %y = aten.compute "amax", #aten.formula<"a0: f32[]; i0 < 4; max([i1 < 8], a0[i0, i1])"> (%x) : !aten.tensor<4xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}

// -----

// A write keeps its positions, and how it combines.
// CHECK:      func.func @main() {
// CHECK:      aten.launch @[[KERNEL:\w+]], "index_add_" (%x, %at)
// CHECK:      aten.kernel @[[KERNEL]], #aten.formula<"a0: f32[], a1: i64[]; i0 < 5; f32(1.0), True, index(a1[i0])">, {{.}}[64], [5]{{.}}, "add"
// CHECK-NOT:  aten.kernel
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
// CHECK:      aten.kernel @[[KERNEL]], #aten.formula<"a0: f32[], a1: f32[], a2: size; i0 < 20; neg(a1[opaque(a2, (0, 3)), i0]), True, 0, i0">, {{.}}[1, 20], [4, 20]{{.}} attributes {kernel.serial}
func.func @main() {
  %x = rt.input "x" : !aten.tensor<4x20xf32>
  %y = aten.allocate #aten.formula<"; i0 < 4, i1 < 20; "> () : !aten.tensor<4x20xf32>
  %z = aten.allocate #aten.formula<"; i0 < 4, i1 < 20; "> () : !aten.tensor<4x20xf32>
  aten.write "neg", #aten.formula<"a0: f32[], a1: f32[]; i0 < 4, i1 < 20; -a1[i0, i1], True, i0, i1"> (%y, %x) attributes {aten.group = #aten.group<["rows", 1]>}
  aten.write "flip", #aten.formula<"a0: f32[], a1: f32[]; i0 < 4, i1 < 20; a1[i0, 19 - i1], True, i0, i1"> (%z, %y) attributes {aten.group = #aten.group<["rows", 1]>}
  func.return
}

// -----

// Where a part lies in a large tensor is an argument, so two layers of a cache share their kernel.
// CHECK:      %[[FIRST:\w+]] = aten.scalar #aten.formula<"; ; 3"> () : index
// CHECK:      aten.launch @[[KERNEL:\w+]], "neg" (%y, %cache, %[[FIRST]])
// CHECK:      %[[SECOND:\w+]] = aten.scalar #aten.formula<"; ; 5"> () : index
// CHECK:      aten.launch @[[KERNEL]], "neg" (%z, %cache, %[[SECOND]])
// CHECK:      aten.kernel @[[KERNEL]], #aten.formula<"a0: f32[], a1: f32[], a2: size; i0 < 1024; neg(a1[a2, i0]), True, i0">, {{.}}[1024], [8, 1024]{{.}}
// CHECK-NOT:  aten.kernel
func.func @main() {
  %cache = rt.input "cache" : !aten.tensor<8x1024xf32>
  %y = aten.compute "neg", #aten.formula<"a0: f32[]; i0 < 1024; -a0[3, i0]"> (%cache) : !aten.tensor<1024xf32>
  %z = aten.compute "neg", #aten.formula<"a0: f32[]; i0 < 1024; -a0[5, i0]"> (%cache) : !aten.tensor<1024xf32>
  func.return
}

// -----

// A kernel that runs once takes its sizes and strides as arguments. Its loops are known to have 8 iterations or more.
// CHECK:      %[[A:\w+]], %[[B:\w+]], %[[C:\w+]], %[[D:\w+]] = aten.scalar #aten.formula<"; ; 20, 30, 12, 22">
// CHECK:      aten.launch @[[KERNEL:\w+]], "t" (%y, %v, %[[D]], %[[C]], %[[B]], %[[A]])
// CHECK:      aten.scalar #aten.formula<"; ; 50, 40, 42, 32">
// CHECK:      aten.launch @[[KERNEL]], "t" (%z, %w,
// CHECK:      aten.kernel @[[KERNEL]], #aten.formula<"a0: f32[], a1: f32[], a2: size, a3: size, a4: size, a5: size; i0 < (a2 + 8), i1 < (a3 + 8); a1[i0 + i1 * a4], True, i1 + i0 * a5">, {{.}}[none], [none]{{.}}
// CHECK-NOT:  aten.kernel
func.func @initialize() {
  %v = rt.input "v", frozen : !aten.tensor<20x30xf32>
  %w = rt.input "w", frozen : !aten.tensor<50x40xf32>
  %y = aten.compute "t", #aten.formula<"a0: f32[]; i0 < 30, i1 < 20; a0[i1, i0]"> (%v) : !aten.tensor<30x20xf32>
  %z = aten.compute "t", #aten.formula<"a0: f32[]; i0 < 40, i1 < 50; a0[i1, i0]"> (%w) : !aten.tensor<40x50xf32>
  func.return
}
