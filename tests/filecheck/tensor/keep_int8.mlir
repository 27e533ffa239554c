// RUN: tsopt %s -p keep-int8 | filecheck %s

// The rounding moves ahead of a max pool, which then compares bytes. The float result is left for `fuse` to drop.
func.func @pool() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %y = aten.compute "exp", #aten.formula<"a0: f32[]; i0 < 64; exp(a0[i0])"> (%x) : !aten.tensor<64xf32>
  %p = aten.compute "max_pool1d:pool", #aten.formula<"a0: f32[]; i0 < 32; max([i1 < 2], a0[2 * i0 + i1])"> (%y) : !aten.tensor<32xf32>
  %q = aten.compute "linear:quantize", #aten.formula<"a0: f32[]; i0 < 32; u8(minimum(bitcast(fma(maximum(a0[i0], f32(-1.5)), f32(2.0), f32(8388611.0)), i32), i32(1258291455)))"> (%p) : !aten.tensor<32xu8>
  %result = rt.box 9 (%q) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @pool() {
// CHECK:       rt.input "x"
// CHECK-NEXT:  %y = aten.compute "exp", {{.*}}; i0 < 64; exp(a0[i0])"> (%x) : !aten.tensor<64xf32>
// CHECK-NEXT:  %[[QUANTIZE:\w+]] = aten.compute "max_pool1d:quantize", {{.*}}; i0 < 64; u8(minimum(bitcast(fma(maximum(a0[i0], f32(-1.5)), f32(2.0), f32(8388611.0)), i32), i32(1258291455)))"> (%y) : !aten.tensor<64xu8>
// CHECK-NEXT:  %q = aten.compute "max_pool1d:pool", {{.*}}; i0 < 32; max([i1 < 2], a0[2 * i0 + i1])"> (%[[QUANTIZE]]) : !aten.tensor<32xu8>
// CHECK-NEXT:  %p = aten.compute "max_pool1d:dequantize", {{.*}}; i0 < 32; f32(i32(a0[i0]) - i32(3)) * f32(0.5)"> (%q) : !aten.tensor<32xf32>
// CHECK-NEXT:  %result = rt.box 9 (%q) : !prim.any

// Two equal roundings become one, and the add reads its bytes.
func.func @residual() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %y = aten.compute "exp", #aten.formula<"a0: f32[]; i0 < 64; exp(a0[i0])"> (%x) : !aten.tensor<64xf32>
  %first = aten.compute "linear:quantize", #aten.formula<"a0: f32[]; i0 < 64; u8(minimum(bitcast(fma(maximum(a0[i0], f32(-1.5)), f32(2.0), f32(8388611.0)), i32), i32(1258291455)))"> (%y) : !aten.tensor<64xu8>
  %again = aten.compute "linear:quantize", #aten.formula<"a0: f32[]; i0 < 64; u8(minimum(bitcast(fma(maximum(a0[i0], f32(-1.5)), f32(2.0), f32(8388611.0)), i32), i32(1258291455)))"> (%y) : !aten.tensor<64xu8>
  %sum = aten.compute "add", #aten.formula<"a0: f32[], a1: f32[]; i0 < 64; a0[i0] + a1[i0]"> (%x, %y) : !aten.tensor<64xf32>
  %q = aten.compute "linear:quantize", #aten.formula<"a0: f32[]; i0 < 64; u8(minimum(bitcast(fma(maximum(a0[i0], f32(-1.5)), f32(2.0), f32(8388611.0)), i32), i32(1258291455)))"> (%sum) : !aten.tensor<64xu8>
  %result = rt.box 9 (%again) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @residual() {
// CHECK:       rt.input "x"
// CHECK-NEXT:  %y = aten.compute "exp", {{.*}}; i0 < 64; exp(a0[i0])"> (%x) : !aten.tensor<64xf32>
// CHECK-NEXT:  %first = aten.compute "linear:quantize", {{.*}}; i0 < 64; u8(minimum(bitcast(fma(maximum(a0[i0], f32(-1.5)), f32(2.0), f32(8388611.0)), i32), i32(1258291455)))"> (%y) : !aten.tensor<64xu8>
// CHECK-NEXT:  %sum = aten.compute "add", {{.*}}; i0 < 64; fma(f32(i32(a0[i0]) - i32(3)), f32(0.5), a1[i0])"> (%first, %x) : !aten.tensor<64xf32>
// CHECK-NEXT:  %q = aten.compute "linear:quantize", {{.*}}; i0 < 64; u8(minimum(bitcast(fma(maximum(a0[i0], f32(-1.5)), f32(2.0), f32(8388611.0)), i32), i32(1258291455)))"> (%sum) : !aten.tensor<64xu8>
// CHECK-NEXT:  %result = rt.box 9 (%first) : !prim.any

// The parts of a concatenation are written as bytes.
func.func @joined() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %joined = aten.allocate #aten.formula<"; i0 < 128; "> () : !aten.tensor<128xf32>
  aten.write "cat", #aten.formula<"a0: f32[], a1: f32[]; i0 < 64; a1[i0], True, i0"> (%joined, %x)
  aten.write "cat", #aten.formula<"a0: f32[], a1: f32[]; i0 < 64; a1[i0], True, i0 + 64"> (%joined, %x)
  %q = aten.compute "linear:quantize", #aten.formula<"a0: f32[]; i0 < 128; u8(minimum(bitcast(fma(maximum(a0[i0], f32(-1.5)), f32(2.0), f32(8388611.0)), i32), i32(1258291455)))"> (%joined) : !aten.tensor<128xu8>
  %result = rt.box 9 (%q) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @joined() {
// CHECK:       rt.input "x"
// CHECK-NEXT:  %q = aten.allocate {{.*}}; i0 < 128; "> () : !aten.tensor<128xu8>
// CHECK-NEXT:  aten.write "cat", {{.*}}; i0 < 64; u8(minimum(bitcast(fma(maximum(a1[i0], f32(-1.5)), f32(2.0), f32(8388611.0)), i32), i32(1258291455))), True, i0"> (%q, %x)
// CHECK-NEXT:  aten.write "cat", {{.*}}; i0 < 64; u8(minimum(bitcast(fma(maximum(a1[i0], f32(-1.5)), f32(2.0), f32(8388611.0)), i32), i32(1258291455))), True, i0 + 64"> (%q, %x)
// CHECK-NEXT:  %result = rt.box 9 (%q) : !prim.any

// The caller gets the pool's floats, so it must not read bytes.
func.func @needed_as_floats() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %y = aten.compute "exp", #aten.formula<"a0: f32[]; i0 < 64; exp(a0[i0])"> (%x) : !aten.tensor<64xf32>
  %p = aten.compute "max_pool1d:pool", #aten.formula<"a0: f32[]; i0 < 32; max([i1 < 2], a0[2 * i0 + i1])"> (%y) : !aten.tensor<32xf32>
  %q = aten.compute "linear:quantize", #aten.formula<"a0: f32[]; i0 < 32; u8(minimum(bitcast(fma(maximum(a0[i0], f32(-1.5)), f32(2.0), f32(8388611.0)), i32), i32(1258291455)))"> (%p) : !aten.tensor<32xu8>
  %result = rt.box 9 (%p) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @needed_as_floats() {
// CHECK:       rt.input "x"
// CHECK-NEXT:  %y = aten.compute "exp", {{.*}}; i0 < 64; exp(a0[i0])"> (%x) : !aten.tensor<64xf32>
// CHECK-NEXT:  %p = aten.compute "max_pool1d:pool", {{.*}}; i0 < 32; max([i1 < 2], a0[2 * i0 + i1])"> (%y) : !aten.tensor<32xf32>
// CHECK-NEXT:  %q = aten.compute "linear:quantize", {{.*}}; i0 < 32; u8(minimum(bitcast(fma(maximum(a0[i0], f32(-1.5)), f32(2.0), f32(8388611.0)), i32), i32(1258291455)))"> (%p) : !aten.tensor<32xu8>
// CHECK-NEXT:  %result = rt.box 9 (%p) : !prim.any
