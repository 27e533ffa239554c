// RUN: tsopt --split-input-file %s -p skip-zeros | filecheck %s

builtin.module attributes {rt.target = #rt.target<name = "avx2", vector_bytes = 32, registers = 16, l2_bytes = 524288, features = ["avx2"]>} {
  func.func @main() {
    %given = rt.input "x" : !aten.tensor<196x256xf32>
    %w = rt.input "w", frozen : !aten.tensor<960x256xf32>
    %changing = rt.input "v" : !aten.tensor<960x256xf32>
    %x = aten.compute "relu", #aten.formula<"a0: f32[]; i0 < 196, i1 < 256; maximum(a0[i0, i1], f32(0.0))"> (%given) : !aten.tensor<196x256xf32>
    %y = aten.compute "linear", #aten.formula<"a0: f32[], a1: f32[]; i0 < 196, i1 < 960; sum([i2 < 256], a0[i0, i2] * a1[i1, i2])"> (%x, %w) : !aten.tensor<196x960xf32>
    %no_zeros = aten.compute "linear", #aten.formula<"a0: f32[], a1: f32[]; i0 < 196, i1 < 960; sum([i2 < 256], a0[i0, i2] * a1[i1, i2])"> (%given, %w) : !aten.tensor<196x960xf32>
    %packed_each_time = aten.compute "linear", #aten.formula<"a0: f32[], a1: f32[]; i0 < 196, i1 < 960; sum([i2 < 256], a0[i0, i2] * a1[i1, i2])"> (%x, %changing) : !aten.tensor<196x960xf32>
    func.return
  }
}
// CHECK:      %[[ZERO:\w+]] = aten.compute "linear:pack", {{.*}}; ; sum([i0 < 960, i1 < 256], a0[i0, i1] * f32(0.0))"> (%w)
// CHECK-NEXT: %[[PACK:\w+]] = aten.compute "linear:pack", {{.*}}; i0 < 10, i1 < 256, i2 < 96; a0[96 * i0 + i2, i1]"> (%w)
// CHECK-NEXT: %y = aten.allocate
// CHECK-NEXT: aten.write "linear", {{.*}}; i0 < 196, i1 < 10, i2 < 96; sum([i3 < 256], select(a1[i0, i3] == a2[()], f32(0.0), a1[i0, i3] * a3[i1, i3, i2])), True, i0, 96 * i1 + i2"> (%y, %x, %[[ZERO]], %[[PACK]])
// CHECK-NEXT: %no_zeros = aten.compute "linear", {{.*}} a0[i0, i2] * a1[i1, i2])"> (%given, %w)
// CHECK-NEXT: %packed_each_time = aten.compute "linear", {{.*}} a0[i0, i2] * a1[i1, i2])"> (%x, %changing)

// -----

// A block of 64 terms by 8 wide vectors stays in a first-level cache of 48 KiB, but not in one of 32 KiB.
builtin.module attributes {rt.target = #rt.target<name = "avx512", vector_bytes = 64, registers = 32, l2_bytes = 1048576, l1_bytes = 49152>} {
  func.func @main() {
    %given = rt.input "x" : !aten.tensor<196x256xf32>
    %w = rt.input "w", frozen : !aten.tensor<128x256xf32>
    %x = aten.compute "relu", #aten.formula<"a0: f32[]; i0 < 196, i1 < 256; maximum(a0[i0, i1], f32(0.0))"> (%given) : !aten.tensor<196x256xf32>
    %y = aten.compute "linear", #aten.formula<"a0: f32[], a1: f32[]; i0 < 196, i1 < 128; sum([i2 < 256], a0[i0, i2] * a1[i1, i2])"> (%x, %w) : !aten.tensor<196x128xf32>
    func.return
  }
}
// CHECK:      l1_bytes = 49152
// CHECK:      select(

// -----

builtin.module attributes {rt.target = #rt.target<name = "avx512", vector_bytes = 64, registers = 32, l2_bytes = 1048576, l1_bytes = 32768>} {
  func.func @main() {
    %given = rt.input "x" : !aten.tensor<196x256xf32>
    %w = rt.input "w", frozen : !aten.tensor<128x256xf32>
    %x = aten.compute "relu", #aten.formula<"a0: f32[]; i0 < 196, i1 < 256; maximum(a0[i0, i1], f32(0.0))"> (%given) : !aten.tensor<196x256xf32>
    %y = aten.compute "linear", #aten.formula<"a0: f32[], a1: f32[]; i0 < 196, i1 < 128; sum([i2 < 256], a0[i0, i2] * a1[i1, i2])"> (%x, %w) : !aten.tensor<196x128xf32>
    func.return
  }
}
// CHECK:      %y = aten.compute "linear", {{.*}}; sum([i2 < 256], a0[i0, i2] * a1[i1, i2])"> (%x, %w)
