// RUN: tsopt --split-input-file %s -p instrument | filecheck %s

// Each kernel is recorded with its number, its operations and its bytes.
builtin.module attributes {rt.options = #rt.options<profile = true>} {
  func.func @main() {
    %x = rt.input "x" : !aten.tensor<16x32xf32>
    %w = rt.input "w" : !aten.tensor<64x32xf32>
    %y = aten.compute "linear", #aten.formula<"a0: f32[], a1: f32[]; i0 < 16, i1 < 64; sum([i2 < 32], a0[i0, i2] * a1[i1, i2])"> (%x, %w) : !aten.tensor<16x64xf32>
    %z = aten.compute "exp", #aten.formula<"a0: f32[]; i0 < 16, i1 < 64; exp(a0[i0, i1])"> (%y) : !aten.tensor<16x64xf32>
    func.return
  }
}
// CHECK:       builtin.module attributes {rt.options = #rt.options<profile = true>, rt.interface = #rt.interface<kernels = {{\[\[}}"linear", [16, 64], "", "", []], ["exp", [16, 64], "", "", []]]>} {
// CHECK-NEXT:  func.func @main() {
// CHECK:       rt.input "w"
// CHECK-NEXT:  %[[SCALAR:\w+]], %[[SCALAR2:\w+]], %[[SCALAR3:\w+]] = aten.scalar {{.*}}; ; 0, 65536, 14336"> () : index, index, index
// CHECK-NEXT:  %[[CALL:\w+]] = rt.call "system.nanoseconds" () : index
// CHECK-NEXT:  %y = aten.compute "linear", {{.*}}; i0 < 16, i1 < 64; sum([i2 < 32], a0[i0, i2] * a1[i1, i2])"> (%x, %w) : !aten.tensor<16x64xf32>
// CHECK-NEXT:  rt.call "calls.record" (%[[CALL]], %[[SCALAR]], %[[SCALAR2]], %[[SCALAR3]])
// CHECK-NEXT:  %[[SCALAR4:\w+]], %[[SCALAR5:\w+]], %[[SCALAR6:\w+]] = aten.scalar {{.*}}; ; 1, 1024, 8192"> () : index, index, index
// CHECK-NEXT:  %[[CALL2:\w+]] = rt.call "system.nanoseconds" () : index
// CHECK-NEXT:  %z = aten.compute "exp", {{.*}}; i0 < 16, i1 < 64; exp(a0[i0, i1])"> (%y) : !aten.tensor<16x64xf32>
// CHECK-NEXT:  rt.call "calls.record" (%[[CALL2]], %[[SCALAR4]], %[[SCALAR5]], %[[SCALAR6]])
// CHECK-NEXT:  rt.call "calls.report" ()
// CHECK-NEXT:  func.return

// -----

// Without the option nothing is added.
func.func @unprofiled() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %y = aten.compute "exp", #aten.formula<"a0: f32[]; i0 < 64; exp(a0[i0])"> (%x) : !aten.tensor<64xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @unprofiled() {
// CHECK:       rt.input "x"
// CHECK-NEXT:  %y = aten.compute "exp", {{.*}}; i0 < 64; exp(a0[i0])"> (%x) : !aten.tensor<64xf32>
// CHECK-NEXT:  %result = rt.box 9 (%y) : !prim.any
