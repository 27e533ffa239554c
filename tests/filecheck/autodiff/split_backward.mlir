// RUN: tsopt %s -p split-backward | filecheck %s

// Only %y is saved: %x is an input, which the interface lists, and nothing behind rt.suspend reads %t.
// CHECK: saved = ["x"]
func.func @main() {
  %x = rt.input "x" : !aten.tensor<4xf32>
  %t = aten.compute "neg", #aten.formula<"a0: f32[]; i0 < 4; -a0[i0]"> (%x) : !aten.tensor<4xf32>
  %y = aten.compute "exp", #aten.formula<"a0: f32[]; i0 < 4; exp(a0[i0])"> (%t) : !aten.tensor<4xf32>
  rt.suspend
  %g = aten.compute "mul", #aten.formula<"a0: f32[], a1: f32[]; i0 < 4; a0[i0] * a1[i0]"> (%y, %x) : !aten.tensor<4xf32>
  %result = rt.box 9 (%g) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @main() {
// CHECK:       %t = aten.compute "neg", {{.*}}; i0 < 4; neg(a0[i0])"> (%x) : !aten.tensor<4xf32>
// CHECK-NEXT:  %y = aten.compute "exp", {{.*}}; i0 < 4; exp(a0[i0])"> (%t) : !aten.tensor<4xf32>
// CHECK-NEXT:  %[[V0:\w+]] = rt.call "lists.new" () : !prim.list<!prim.any>
// CHECK-NEXT:  %[[V1:\w+]] = rt.box 68361 (%y) : !prim.any
// CHECK-NEXT:  rt.call "lists.append" (%[[V0]], %[[V1]])
// CHECK-NEXT:  %[[V2:\w+]] = rt.box 10 (%[[V0]]) : !prim.any
// CHECK-NEXT:  rt.store "saved values" (%[[V2]])
// CHECK-NEXT:  func.return
// CHECK-LABEL: func.func @backward() {
// CHECK-NEXT:  %[[SAVED:\w+]] = rt.load "saved values" : !prim.any
// CHECK-NEXT:  %[[LIST:\w+]] = rt.unbox(%[[SAVED]]) : !prim.list<!prim.any>
// CHECK-NEXT:  %[[FIRST:\w+]] = aten.scalar {{.*}}; ; 0"> () : index
// CHECK-NEXT:  %[[V3:\w+]] = rt.call "lists.take" (%[[LIST]], %[[FIRST]]) : !prim.any
// CHECK-NEXT:  %[[V4:\w+]] = rt.unbox(%[[V3]]) : !aten.tensor<4xf32>
// CHECK-NEXT:  %x = rt.input "x" : !aten.tensor<4xf32>
// CHECK-NEXT:  %g = aten.compute "mul", {{.*}}; i0 < 4; a0[i0] * a1[i0]"> (%[[V4]], %x) : !aten.tensor<4xf32>
// CHECK-NEXT:  %result = rt.box 9 (%g) : !prim.any
// CHECK-NEXT:  rt.store "result" (%result)
// CHECK-NEXT:  func.return
