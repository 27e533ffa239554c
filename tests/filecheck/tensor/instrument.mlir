// RUN: tsopt --split-input-file %s -p instrument | filecheck %s

// CHECK:      kernels = {{.*}}"relu"
// CHECK:      %[[START:\w+]] = rt.call "libc.nanoseconds"
// CHECK-NEXT: aten.compute "relu"
// CHECK-NEXT: rt.call "calls.record" (%[[START]],
// CHECK:      rt.call "calls.report"
builtin.module attributes {rt.options = #rt.options<profile = true>} {
  func.func @main() {
    %x = rt.input "x" : !aten.tensor<64xf32>
    %y = aten.compute "relu", #aten.formula<"a0: f32[]; i0 < 64; maximum(a0[i0], f32(0.0))"> (%x) : !aten.tensor<64xf32>
    func.return
  }
}

// -----

// CHECK-NOT: rt.call
func.func @main() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %y = aten.compute "relu", #aten.formula<"a0: f32[]; i0 < 64; maximum(a0[i0], f32(0.0))"> (%x) : !aten.tensor<64xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
