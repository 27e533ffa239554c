// RUN: tsopt %s -p track-gradients | filecheck %s

builtin.module attributes {rt.interface = #rt.interface<autograd = "tracking", requires_grad = ["x"]>} {
  // Only what leaves is marked, and a detached tensor that only kernels read is the tensor itself.
  // CHECK-LABEL: func.func @main
  // CHECK:       %y = aten.compute "neg", {{.*}} (%x) : !aten.tensor<4xf32>
  // CHECK-NEXT:  %w = aten.compute "neg", {{.*}} (%y) : !aten.tensor<4xf32>
  // CHECK-NEXT:  %[[TRUE:.*]] = aten.scalar #aten.formula<"; ; True">
  // CHECK-NEXT:  rt.call "gradients.record" (%y, %[[TRUE]])
  // CHECK-NEXT:  %boxed_y = rt.box
  // CHECK-NEXT:  rt.store "y"
  // CHECK-NEXT:  %boxed_w = rt.box
  func.func @main() {
    %x = rt.input "x" : !aten.tensor<4xf32>
    %y = aten.compute "neg", #aten.formula<"a0: f32[]; i0 < 4; -a0[i0]"> (%x) attributes {differentiable} : !aten.tensor<4xf32>
    %z = aten.detach_history(%y) : !aten.tensor<4xf32>
    %w = aten.compute "neg", #aten.formula<"a0: f32[]; i0 < 4; -a0[i0]"> (%z) attributes {differentiable} : !aten.tensor<4xf32>
    %boxed_y = rt.box 68105 (%y) : !prim.any
    rt.store "y" (%boxed_y)
    %boxed_w = rt.box 68105 (%w) : !prim.any
    rt.store "w" (%boxed_w)
    func.return
  }

  // Of a tensor from elsewhere, the runtime knows. Writing to it checks that it is no leaf, and gives it a history.
  // CHECK-LABEL: func.func @unknown
  // CHECK-NEXT:  %[[LEAF:.*]] = rt.call "gradients.is_tracked_leaf" (%target) : i1
  // CHECK-NEXT:  %[[FINE:.*]] = aten.scalar {{.*}} (%[[LEAF]]) : i1
  // CHECK-NEXT:  rt.check "RuntimeError", "a leaf Variable {{.*}}" (%[[FINE]])
  // CHECK-NEXT:  %[[OLD:.*]] = rt.call "gradients.requires_grad" (%target) : i1
  // CHECK-NEXT:  %[[NEW:.*]] = rt.call "gradients.requires_grad" (%source) : i1
  // CHECK-NEXT:  %[[EITHER:.*]] = aten.scalar #aten.formula<"a0: bool, a1: bool; ; a{{.}} | a{{.}}">
  // CHECK-NEXT:  rt.call "gradients.record" (%target, %[[EITHER]])
  // CHECK-NEXT:  aten.write "copy_", {{.*}} (%target, %source){{$}}
  func.func @unknown(%target: !aten.tensor<4xf32>, %source: !aten.tensor<4xf32>) {
    aten.write "copy_", #aten.formula<"a0: f32[], a1: f32[]; i0 < 4; a1[i0], True, i0"> (%target, %source) attributes {differentiable}
    func.return
  }

  // A detached tensor that leaves is a view with a history of its own.
  // CHECK-LABEL: func.func @detached
  // CHECK-NEXT:  %[[VIEW:.*]] = aten.view #aten.formula<"a0: f32[]; ; 0, 4, 1"> (%given)
  // CHECK-NEXT:  rt.call "gradients.detach" (%[[VIEW]])
  // CHECK-NEXT:  func.return %[[VIEW]]
  func.func @detached(%given: !aten.tensor<4xf32>) -> !aten.tensor<4xf32> {
    %cut = aten.detach_history(%given) : !aten.tensor<4xf32>
    func.return %cut : !aten.tensor<4xf32>
  }
}
