// RUN: tsopt --split-input-file %s -p centre-bytes | filecheck %s

builtin.module attributes {rt.target = #rt.target<name = "neon", vector_bytes = 16, registers = 32, l2_bytes = 524288, features = ["dotprod"]>} {
  func.func @main() {
    %x = rt.input "x" : !aten.tensor<8x64xi32>
    %w = rt.input "w", frozen : !aten.tensor<32x64xi32>
    %y = aten.compute "linear", #aten.formula<"a0: i32[], a1: i32[]; i0 < 8, i1 < 32; sum([i2 < 64], dot4(a0[i0, i2], a1[i1, i2]))"> (%x, %w) : !aten.tensor<8x32xi32>
    %result = rt.box 9 (%y) : !prim.any
    rt.store "result" (%result)
    func.return
  }
}
// CHECK:      %[[LOST:\w+]] = aten.compute {{.*}}; i0 < 32; sum([i1 < 64], dot4(i32(16843009), a0[i0, i1])) * i32(128)"> (%w)
// CHECK-NEXT: %y = aten.compute "linear", {{.*}}; sum([i2 < 64], centred_dot4(a0[i0, i2], a1[i1, i2])) + a2[i1]"> (%x, %w, %[[LOST]])

// -----

// This CPU multiplies unsigned bytes by signed ones.
builtin.module attributes {rt.target = #rt.target<name = "neon", vector_bytes = 16, registers = 32, l2_bytes = 524288, features = ["dotprod", "i8mm"]>} {
  func.func @main() {
    %x = rt.input "x" : !aten.tensor<8x64xi32>
    %w = rt.input "w", frozen : !aten.tensor<32x64xi32>
    %y = aten.compute "linear", #aten.formula<"a0: i32[], a1: i32[]; i0 < 8, i1 < 32; sum([i2 < 64], dot4(a0[i0, i2], a1[i1, i2]))"> (%x, %w) : !aten.tensor<8x32xi32>
    %result = rt.box 9 (%y) : !prim.any
    rt.store "result" (%result)
    func.return
  }
}
// CHECK:      %y = aten.compute "linear", {{.*}}; sum([i2 < 64], dot4(a0[i0, i2], a1[i1, i2]))"> (%x, %w)
