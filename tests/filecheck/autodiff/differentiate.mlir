// RUN: tsopt %s --split-input-file -p differentiate | filecheck %s

// The chain rule, and a sum over both uses of x.
func.func @main() {
  %x = rt.input "x" : !aten.tensor<4xf32>
  %seed = rt.input "seed" : !aten.tensor<4xf32>
  %s = aten.compute "sin", #aten.formula<"a0: f32[]; i0 < 4; sin(a0[i0])"> (%x) attributes {differentiable} : !aten.tensor<4xf32>
  %y = aten.compute "mul", #aten.formula<"a0: f32[], a1: f32[]; i0 < 4; a0[i0] * a1[i0]"> (%s, %x) attributes {differentiable} : !aten.tensor<4xf32>
  %gx, %reached = aten.gradient 1 (%y, %seed, %x) : !aten.tensor<4xf32>, i1
  %result = rt.box 9 (%gx) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @main() {
// CHECK:       %s = aten.compute "sin", {{.*}}; i0 < 4; sin(a0[i0])"> (%x) attributes {differentiable} : !aten.tensor<4xf32>
// CHECK-NEXT:  %[[V0:\w+]] = aten.compute "", {{.*}}; i0 < 4; a0[i0]"> (%seed) : !aten.tensor<4xf32>
// CHECK-NEXT:  %[[V1:\w+]] = aten.compute "mul:gradient", {{.*}}; i0 < 4; a0[i0] * a1[i0]"> (%[[V0]], %x) : !aten.tensor<4xf32>
// CHECK-NEXT:  %[[V2:\w+]] = aten.compute "mul:gradient", {{.*}}; i0 < 4; a0[i0] * a1[i0]"> (%[[V0]], %s) : !aten.tensor<4xf32>
// CHECK-NEXT:  %[[V3:\w+]] = aten.compute "sin:gradient", {{.*}}; i0 < 4; a0[i0] * cos(a1[i0])"> (%[[V1]], %x) : !aten.tensor<4xf32>
// CHECK-NEXT:  %[[V4:\w+]] = aten.compute "sin:gradient", {{.*}}; i0 < 4; a0[i0] + a1[i0]"> (%[[V2]], %[[V3]]) : !aten.tensor<4xf32>
// CHECK-NEXT:  %gx = aten.compute "sin:gradient", {{.*}}; i0 < 4; a0[i0]"> (%[[V4]]) : !aten.tensor<4xf32>
// CHECK-NEXT:  %result = rt.box 9 (%gx) : !prim.any
// CHECK-NEXT:  rt.store "result" (%result)
// CHECK-NEXT:  func.return

// -----

// The gradient of a convolution is one with its taps reversed, and that of its weight sums over the positions.
func.func @main() {
  %x = rt.input "x" : !aten.tensor<10xf32>
  %w = rt.input "w" : !aten.tensor<3xf32>
  %seed = rt.input "seed" : !aten.tensor<8xf32>
  %y = aten.compute "conv1d", #aten.formula<"a0: f32[], a1: f32[]; i0 < 8; sum([i1 < 3], a0[i0 + i1] * a1[i1])"> (%x, %w) attributes {differentiable} : !aten.tensor<8xf32>
  %gx, %gw, %has_x, %has_w = aten.gradient 1 (%y, %seed, %x, %w) : !aten.tensor<10xf32>, !aten.tensor<3xf32>, i1, i1
  %of_x = rt.box 9 (%gx) : !prim.any
  %of_w = rt.box 9 (%gw) : !prim.any
  rt.store "x" (%of_x)
  rt.store "w" (%of_w)
  func.return
}
// CHECK-LABEL: func.func @main() {
// CHECK:       %[[V0:\w+]] = aten.compute "", {{.*}}; i0 < 8; a0[i0]"> (%seed) : !aten.tensor<8xf32>
// CHECK-NEXT:  %[[V1:\w+]] = aten.compute "conv1d:gradient", {{.*}}; i0 < 10; sum([i1 < 3], masked(a0[i0 + i1 - 2], ~((i0 + i1 - 2) < 0) & ((i0 + i1 - 2) < 8), f32(0.0)) * a1[-1 * i1 + 2])"> (%[[V0]], %w) : !aten.tensor<10xf32>
// CHECK-NEXT:  %[[V2:\w+]] = aten.compute "conv1d:gradient", {{.*}}; i0 < 3; sum([i1 < 8], a0[i0 + i1] * a1[i1])"> (%x, %[[V0]]) : !aten.tensor<3xf32>
// CHECK-NEXT:  %gx = aten.compute "conv1d:gradient", {{.*}}; i0 < 10; a0[i0]"> (%[[V1]]) : !aten.tensor<10xf32>
// CHECK-NEXT:  %gw = aten.compute "conv1d:gradient", {{.*}}; i0 < 3; a0[i0]"> (%[[V2]]) : !aten.tensor<3xf32>
// CHECK-NEXT:  %of_x = rt.box 9 (%gx) : !prim.any
// CHECK-NEXT:  %of_w = rt.box 9 (%gw) : !prim.any
// CHECK-NEXT:  rt.store "x" (%of_x)
// CHECK-NEXT:  rt.store "w" (%of_w)
// CHECK-NEXT:  func.return

// -----

// The gradient of a gather is a scatter, and a statement that is not marked passes none on.
func.func @main() {
  %x = rt.input "x" : !aten.tensor<4xf32>
  %index = rt.input "index" : !aten.tensor<6xi64>
  %seed = rt.input "seed" : !aten.tensor<6xf32>
  %scale = aten.compute "exp", #aten.formula<"a0: f32[]; ; exp(a0[0])"> (%x) : !aten.tensor<f32>
  %y = aten.compute "getitem", #aten.formula<"a0: f32[], a1: i64[], a2: f32[]; i0 < 6; a0[index(a1[i0])] * a2[()]"> (%x, %index, %scale) attributes {differentiable} : !aten.tensor<6xf32>
  %gx, %reached = aten.gradient 1 (%y, %seed, %x) : !aten.tensor<4xf32>, i1
  %result = rt.box 9 (%gx) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @main() {
// CHECK:       %scale = aten.compute "exp", {{.*}}; ; exp(a0[0])"> (%x) : !aten.tensor<f32>
// CHECK-NEXT:  %[[V0:\w+]] = aten.compute "", {{.*}}; i0 < 6; a0[i0]"> (%seed) : !aten.tensor<6xf32>
// CHECK-NEXT:  %[[V1:\w+]] = aten.compute "getitem:gradient", {{.*}}; i0 < 4; f32(0.0)"> () : !aten.tensor<4xf32>
// CHECK-NEXT:  aten.write "getitem:gradient", {{.*}}; i0 < 6; a1[i0] * a2[()], True, index(a3[i0])">, "add" (%[[V1]], %[[V0]], %scale, %index)
// CHECK-NEXT:  %gx = aten.compute "getitem:gradient", {{.*}}; i0 < 4; a0[i0]"> (%[[V1]]) : !aten.tensor<4xf32>
// CHECK-NEXT:  %result = rt.box 9 (%gx) : !prim.any
// CHECK-NEXT:  rt.store "result" (%result)
// CHECK-NEXT:  func.return

// -----

// Only the overwritten element is kept, and the gradient of what it replaced is cleared.
func.func @main() {
  %x = rt.input "x" : !aten.tensor<4xf32>
  %seed = rt.input "seed" : !aten.tensor<4xf32>
  %y = aten.compute "neg", #aten.formula<"a0: f32[]; i0 < 4; -a0[i0]"> (%x) attributes {differentiable} : !aten.tensor<4xf32>
  aten.write "sin_", #aten.formula<"a0: f32[]; ; sin(a0[2]), True, 2"> (%y) attributes {differentiable}
  %gx, %reached = aten.gradient 1 (%y, %seed, %x) : !aten.tensor<4xf32>, i1
  %result = rt.box 9 (%gx) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @main() {
// CHECK:       %y = aten.compute "neg", {{.*}}; i0 < 4; neg(a0[i0])"> (%x) attributes {differentiable} : !aten.tensor<4xf32>
// CHECK-NEXT:  %[[V0:\w+]] = aten.compute "sin_:snapshot", {{.*}}; ; a0[2]"> (%y) : !aten.tensor<f32>
// CHECK-NEXT:  aten.write "sin_", {{.*}}; ; sin(a0[2]), True, 2"> (%y) attributes {differentiable}
// CHECK-NEXT:  %[[V1:\w+]] = aten.compute "", {{.*}}; i0 < 4; a0[i0]"> (%seed) : !aten.tensor<4xf32>
// CHECK-NEXT:  %[[V2:\w+]] = aten.compute "sin_:gradient", {{.*}}; i0 < 4; a0[i0]"> (%[[V1]]) : !aten.tensor<4xf32>
// CHECK-NEXT:  %[[V3:\w+]] = aten.compute "sin_:gradient", {{.*}}; ; a0[2]"> (%[[V2]]) : !aten.tensor<f32>
// CHECK-NEXT:  aten.write "sin_:gradient", {{.*}}; ; f32(0.0), True, 2"> (%[[V2]])
// CHECK-NEXT:  aten.write "neg:gradient", {{.*}}; ; a0[2] + (a1[()] * cos(a2[()])), True, 2"> (%[[V2]], %[[V3]], %[[V0]])
// CHECK-NEXT:  %[[V4:\w+]] = aten.compute "neg:gradient", {{.*}}; i0 < 4; neg(a0[i0])"> (%[[V2]]) : !aten.tensor<4xf32>
// CHECK-NEXT:  %gx = aten.compute "neg:gradient", {{.*}}; i0 < 4; a0[i0]"> (%[[V4]]) : !aten.tensor<4xf32>
// CHECK-NEXT:  %result = rt.box 9 (%gx) : !prim.any
// CHECK-NEXT:  rt.store "result" (%result)
// CHECK-NEXT:  func.return

// -----

// A rule takes the place of the formula's derivative.
func.func @main() {
  %x = rt.input "x" : !aten.tensor<4xf32>
  %seed = rt.input "seed" : !aten.tensor<4xf32>
  %y = aten.compute "floor", #aten.formula<"a0: f32[]; i0 < 4; floor(a0[i0])"> (%x) : !aten.tensor<4xf32>
  aten.custom_gradient 1 (%y, %x) {
  ^bb0(%given: !aten.tensor<4xf32>):
    %halved = aten.compute "mul", #aten.formula<"a0: f32[]; i0 < 4; a0[i0] * f32(0.5)"> (%given) : !aten.tensor<4xf32>
    %true = aten.scalar #aten.formula<"; ; True"> () : i1
    aten.yield_gradients(%halved, %true)
  }
  %gx, %reached = aten.gradient 1 (%y, %seed, %x) : !aten.tensor<4xf32>, i1
  %result = rt.box 9 (%gx) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @main() {
// CHECK:       %y = aten.compute "floor", {{.*}}; i0 < 4; floor(a0[i0])"> (%x) : !aten.tensor<4xf32>
// CHECK-NEXT:  aten.custom_gradient 1 (%y, %x) {
// CHECK-NEXT:  ^[[B0:\w+]](%given: !aten.tensor<4xf32>):
// CHECK-NEXT:  %halved = aten.compute "mul", {{.*}}; i0 < 4; a0[i0] * f32(0.5)"> (%given) : !aten.tensor<4xf32>
// CHECK-NEXT:  %true = aten.scalar {{.*}}; ; True"> () : i1
// CHECK-NEXT:  aten.yield_gradients(%halved, %true)
// CHECK-NEXT:  }
// CHECK-NEXT:  %[[V0:\w+]] = aten.compute "", {{.*}}; i0 < 4; a0[i0]"> (%seed) : !aten.tensor<4xf32>
// CHECK-NEXT:  %given_1 = aten.compute ":gradient", {{.*}}; i0 < 4; a0[i0]"> (%[[V0]]) : !aten.tensor<4xf32>
// CHECK-NEXT:  %halved_1 = aten.compute "mul:gradient", {{.*}}; i0 < 4; a0[i0] * f32(0.5)"> (%given_1) : !aten.tensor<4xf32>
// CHECK-NEXT:  %[[V1:\w+]] = aten.compute ":gradient", {{.*}}; i0 < 4; a0[i0]"> (%halved_1) : !aten.tensor<4xf32>
// CHECK-NEXT:  %gx = aten.compute ":gradient", {{.*}}; i0 < 4; a0[i0]"> (%[[V1]]) : !aten.tensor<4xf32>
// CHECK-NEXT:  %result = rt.box 9 (%gx) : !prim.any
// CHECK-NEXT:  rt.store "result" (%result)
// CHECK-NEXT:  func.return
