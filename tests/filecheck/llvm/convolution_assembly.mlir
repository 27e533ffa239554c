// RUN: tsopt %s -p 'set-target{target=avx2}' -p lower-to-tensor,lower-to-loops,lower-to-llvm --emit asm --cpu haswell | filecheck %s --check-prefix AVX2
// RUN: tsopt %s -p 'set-target{target=avx512}' -p lower-to-tensor,lower-to-loops,lower-to-llvm --emit asm --cpu skylake-avx512 | filecheck %s --check-prefix AVX512
// RUN: tsopt %s -p 'set-target{target=neon}' -p lower-to-tensor,lower-to-loops,lower-to-llvm --emit asm --cpu aarch64 | filecheck %s --check-prefix NEON

// A register tile is a run of fused multiply-adds at the full width of the CPU.
// AVX2-NOT:       zmm
// AVX2-COUNT-8:   vfmadd{{[0-9]+}}ps {{.*}}%ymm
// AVX2-NOT:       zmm
// AVX512-COUNT-8: vfmadd{{[0-9]+}}ps {{.*}}%zmm
// NEON-COUNT-8:   fmla v{{[0-9]+}}.4s
func.func @main() {
  %x = rt.input "x" : !aten.tensor<1x32x16x16xf32>
  %w = rt.input "w" : !aten.tensor<64x32x3x3xf32>
  %y = aten.compute "conv2d", #aten.formula<"a0: f32[], a1: f32[]; i0 < 1, i1 < 64, i2 < 14, i3 < 14; sum([i4 < 3, i5 < 3, i6 < 32], a0[0, i6, i2 + i4, i3 + i5] * a1[i1, i6, i4, i5])"> (%x, %w) : !aten.tensor<1x64x14x14xf32>
  %z = aten.compute "relu", #aten.formula<"a0: f32[]; i0 < 1, i1 < 64, i2 < 14, i3 < 14; maximum(a0[0, i1, i2, i3], f32(0.0))"> (%y) : !aten.tensor<1x64x14x14xf32>
  %result = rt.box 9 (%z) : !prim.any
  rt.store "result" (%result)
  func.return
}
