// RUN: tsopt %s -p recompute-activations | filecheck %s

// %y is computed again from %x, which is saved anyway, and from a copy of the bias. %z would need %u saved instead.
func.func @main() {
  %given = rt.input "given" : !aten.tensor<65536xf32>
  %bias = rt.input "bias" : !aten.tensor<f32>
  %x = aten.compute "flip", #aten.formula<"a0: f32[]; i0 < 65536; a0[65535 - i0]"> (%given) : !aten.tensor<65536xf32>
  %y = aten.compute "tanh", #aten.formula<"a0: f32[], a1: f32[]; i0 < 65536; tanh(a0[i0] + a1[()])"> (%x, %bias) : !aten.tensor<65536xf32>
  %u = aten.compute "neg", #aten.formula<"a0: f32[]; i0 < 65536; -a0[i0]"> (%y) : !aten.tensor<65536xf32>
  %z = aten.compute "exp", #aten.formula<"a0: f32[]; i0 < 65536; exp(a0[i0])"> (%u) : !aten.tensor<65536xf32>
  rt.suspend
  %g = aten.compute "mul", #aten.formula<"a0: f32[], a1: f32[], a2: f32[]; i0 < 65536; a0[i0] * a1[i0] * a2[i0]"> (%x, %y, %z) : !aten.tensor<65536xf32>
  %result = rt.box 9 (%g) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @main() {
// CHECK:       %x = aten.compute "flip", {{.*}}; i0 < 65536; a0[-1 * i0 + 65535]"> (%given) : !aten.tensor<65536xf32>
// CHECK-NEXT:  %[[V0:\w+]] = aten.compute "tanh:snapshot", {{.*}}; ; a0[()]"> (%bias) : !aten.tensor<f32>
// CHECK-NEXT:  %y = aten.compute "tanh", {{.*}}; i0 < 65536; tanh(a0[i0] + a1[()])"> (%x, %bias) : !aten.tensor<65536xf32>
// CHECK-NEXT:  %u = aten.compute "neg", {{.*}}; i0 < 65536; neg(a0[i0])"> (%y) : !aten.tensor<65536xf32>
// CHECK-NEXT:  %z = aten.compute "exp", {{.*}}; i0 < 65536; exp(a0[i0])"> (%u) : !aten.tensor<65536xf32>
// CHECK-NEXT:  rt.suspend
// CHECK-NEXT:  %y_1 = aten.compute "tanh", {{.*}}; i0 < 65536; tanh(a0[i0] + a1[()])"> (%x, %[[V0]]) : !aten.tensor<65536xf32>
// CHECK-NEXT:  %g = aten.compute "mul", {{.*}}; i0 < 65536; (a0[i0] * a1[i0]) * a2[i0]"> (%x, %y_1, %z) : !aten.tensor<65536xf32>
// CHECK-NEXT:  %result = rt.box 9 (%g) : !prim.any
// CHECK-NEXT:  rt.store "result" (%result)
// CHECK-NEXT:  func.return
