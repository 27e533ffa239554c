// RUN: tsopt %s --split-input-file -p outline-kernels,convert-linalg-to-loops,plan-memory | filecheck %s

// The third tensor takes the place of the first. The result belongs to the caller, so it is not in the arena.
// CHECK:     func.func @main() attributes {rt.arena =
// CHECK:     aten.allocate {{.*}}rt.offset = [[FIRST:[0-9]+]] : i64
// CHECK:     aten.allocate {{.*}}rt.offset
// CHECK:     aten.allocate {{.*}}rt.offset = [[FIRST]] : i64
// CHECK-NOT: rt.offset
// CHECK:     rt.store "result"
func.func @main() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %a = aten.compute "relu", #aten.formula<"a0: f32[]; i0 < 64; maximum(a0[i0], f32(0.0))"> (%x) : !aten.tensor<64xf32>
  %b = aten.compute "relu", #aten.formula<"a0: f32[]; i0 < 64; maximum(a0[i0], f32(0.0))"> (%a) : !aten.tensor<64xf32>
  %c = aten.compute "relu", #aten.formula<"a0: f32[]; i0 < 64; maximum(a0[i0], f32(0.0))"> (%b) : !aten.tensor<64xf32>
  %d = aten.compute "relu", #aten.formula<"a0: f32[]; i0 < 64; maximum(a0[i0], f32(0.0))"> (%c) : !aten.tensor<64xf32>
  %result = rt.box 9 (%d) : !prim.any
  rt.store "result" (%result)
  func.return
}

// -----

// Offsets count for each row of the input.
// CHECK: aten.dimension_size {{.*}}rt.arena = 128 : i64
// CHECK: aten.allocate {{.*}}rt.offset = 0 : i64
// CHECK: aten.allocate {{.*}}rt.offset = 64 : i64
func.func @main() {
  %x = rt.input "x" : !aten.tensor<?x16xf32>
  %rows = aten.dimension_size 0 (%x) : index
  %a = aten.compute "neg", #aten.formula<"a0: f32[], a1: size; i0 < a1, i1 < 16; -a0[i0, i1]"> (%x, %rows) : !aten.tensor<?x16xf32>
  %b = aten.compute "neg", #aten.formula<"a0: f32[], a1: size; i0 < a1, i1 < 16; -a0[i0, i1]"> (%a, %rows) : !aten.tensor<?x16xf32>
  %c = aten.compute "neg", #aten.formula<"a0: f32[], a1: size; i0 < a1, i1 < 16; -a0[i0, i1]"> (%b, %rows) : !aten.tensor<?x16xf32>
  %result = rt.box 9 (%c) : !prim.any
  rt.store "result" (%result)
  func.return
}
