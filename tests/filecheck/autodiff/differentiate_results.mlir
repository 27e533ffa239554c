// RUN: tsopt %s -p differentiate | filecheck %s

// %h is site 1, and %y site 2. Neither depends on %unused, and the sweep can stop at either.
builtin.module attributes {rt.interface = #rt.interface<autograd = "tracking", requires_grad = ["x", "w", "unused"]>, rt.options = #rt.options<backward = "taped", cuts = true>} {
  func.func @main() {
    %x = rt.input "x" : !aten.tensor<4xf32>
    %w = rt.input "w" : !aten.tensor<4xf32>
    %unused = rt.input "unused" : !aten.tensor<4xf32>
    %h = aten.compute "exp", #aten.formula<"a0: f32[]; i0 < 4; exp(a0[i0])"> (%x) attributes {differentiable} : !aten.tensor<4xf32>
    %y = aten.compute "mul", #aten.formula<"a0: f32[], a1: f32[]; i0 < 4; a0[i0] * a1[i0]"> (%h, %w) attributes {differentiable} : !aten.tensor<4xf32>
    %first = rt.box 9 (%h) : !prim.any
    rt.store "self.h" (%first)
    %second = rt.box 9 (%y) : !prim.any
    rt.store "result" (%second)
    func.return
  }
}
// CHECK{LITERAL}: lineages = [[[], []], [["x"], []], [["w"], [1]]]
// CHECK:       %[[H:\w+]] = rt.call "shadows.describe" (%h)
// CHECK:       %[[Y:\w+]] = rt.call "shadows.describe" (%y)
// CHECK:       rt.suspend
// CHECK:       rt.call "shadows.is_cut" (%{{\w+}}, %[[Y]])
// CHECK:       rt.call "shadows.give"
// CHECK:       aten.compute "mul:gradient"
// CHECK:       rt.call "shadows.is_cut" (%{{\w+}}, %[[H]])
// CHECK:       rt.call "shadows.give"
// CHECK:       aten.compute "exp:gradient"
