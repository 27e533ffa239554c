// RUN: tsopt %s --split-input-file -p differentiate | filecheck %s

// For torch's autograd, the sweep stands behind rt.suspend. It takes its seed and gives its result by name.
builtin.module attributes {rt.interface = #rt.interface<autograd = "tracking", requires_grad = ["x"]>, rt.options = #rt.options<backward = "taped">} {
  func.func @main() {
    %x = rt.input "x" : !aten.tensor<4xf32>
    %y = aten.compute "exp", #aten.formula<"a0: f32[]; i0 < 4; exp(a0[i0])"> (%x) attributes {differentiable} : !aten.tensor<4xf32>
    %result = rt.box 9 (%y) : !prim.any
    rt.store "result" (%result)
    func.return
  }
}
// CHECK-LABEL: func.func @main() {
// CHECK:       %[[V0:\w+]] = rt.call "shadows.name_of" (%x) : index
// CHECK-NEXT:  %y = aten.compute "exp", {{.*}}; i0 < 4; exp(a0[i0])"> (%x) attributes {differentiable} : !aten.tensor<4xf32>
// CHECK-NEXT:  %[[V1:\w+]] = aten.scalar {{.*}}; ; 17"> () : index
// CHECK-NEXT:  rt.call "calls.name_tensor" (%y, %[[V1]])
// CHECK-NEXT:  %[[V2:\w+]] = aten.scalar {{.*}}; ; 2"> () : index
// CHECK-NEXT:  rt.call "calls.name_tensor" (%y, %[[V2]])
// CHECK-NEXT:  %[[V3:\w+]] = rt.call "shadows.describe" (%y) : !aten.tensor<?xi64>
// CHECK-NEXT:  %result = rt.box 9 (%y) : !prim.any
// CHECK-NEXT:  rt.store "result" (%result)
// CHECK-NEXT:  rt.suspend
// CHECK-NEXT:  %[[V4:\w+]] = rt.input "seeds of order 1" : !prim.dict<!prim.any, !prim.any>
// CHECK-NEXT:  %[[V5:\w+]] = aten.scalar {{.*}}; ; False"> () : i1
// CHECK-NEXT:  %[[V6:\w+]] = rt.call "shadows.start" (%[[V4]], %[[V5]]) : !prim.dict<!prim.any, !prim.any>
// CHECK-NEXT:  %[[V7:\w+]] = rt.call "dicts.new" () : !prim.dict<!prim.any, !prim.any>
// CHECK-NEXT:  %[[V8:\w+]] = rt.call "shadows.has" (%[[V6]], %[[V3]]) : i1
// CHECK-NEXT:  %[[V9:\w+]] = rt.call "shadows.take" (%[[V6]], %[[V7]], %[[V3]]) : !aten.tensor<4xf32>
// CHECK-NEXT:  %[[V10:\w+]] = aten.compute "exp:gradient", {{.*}}; i0 < 4; a0[i0] * a1[i0]"> (%[[V9]], %y) : !aten.tensor<4xf32>
// CHECK-NEXT:  %[[V11:\w+]] = aten.compute "exp:gradient", {{.*}}; i0 < 4; a0[i0]"> (%[[V10]]) : !aten.tensor<4xf32>
// CHECK-NEXT:  rt.call "shadows.give" (%[[V7]], %[[V0]], %[[V11]], %[[V8]])
// CHECK-NEXT:  %[[V12:\w+]] = rt.call "shadows.finish" (%[[V6]], %[[V7]]) : !prim.list<!prim.any>
// CHECK-NEXT:  %[[V13:\w+]] = rt.box 10 (%[[V12]]) : !prim.any
// CHECK-NEXT:  rt.store "result" (%[[V13]])
// CHECK-NEXT:  func.return

// -----

// Each iteration of a loop pushes a record on the tape, and the reverse is a loop over the records.
builtin.module attributes {rt.interface = #rt.interface<autograd = "tracking", requires_grad = ["x"]>, rt.options = #rt.options<backward = "taped">} {
  func.func @main() {
    %x = rt.input "x" : !aten.tensor<f32>
    cf.br ^loop(%x : !aten.tensor<f32>)
  ^loop(%state: !aten.tensor<f32>):
    %goes_on = aten.scalar #aten.formula<"a0: f32[]; ; f32(0.5) < a0[()]"> (%state) : i1
    cf.cond_br %goes_on, ^body, ^end
  ^body:
    %next = aten.compute "sin", #aten.formula<"a0: f32[]; ; sin(a0[()])"> (%state) attributes {differentiable} : !aten.tensor<f32>
    cf.br ^loop(%next : !aten.tensor<f32>)
  ^end:
    %result = rt.box 9 (%state) : !prim.any
    rt.store "result" (%result)
    func.return
  }
}
// CHECK-LABEL: func.func @main() {
// CHECK-NEXT:  %[[V0:\w+]] = rt.call "lists.new" () : !prim.list<!prim.any>
// CHECK-NEXT:  %x = rt.input "x" : !aten.tensor<f32>
// CHECK-NEXT:  %[[V1:\w+]] = aten.scalar {{.*}}; ; 1"> () : index
// CHECK-NEXT:  rt.call "calls.name_tensor" (%x, %[[V1]])
// CHECK-NEXT:  %[[V2:\w+]] = aten.scalar {{.*}}; ; 2"> () : index
// CHECK-NEXT:  rt.call "calls.name_tensor" (%x, %[[V2]])
// CHECK-NEXT:  %[[V3:\w+]] = rt.call "shadows.name_of" (%x) : index
// CHECK-NEXT:  %[[V4:\w+]] = rt.call "shadows.describe" (%x) : !aten.tensor<?xi64>
// CHECK-NEXT:  cf.br ^loop(%x : !aten.tensor<f32>)
// CHECK-NEXT:  ^loop(%state: !aten.tensor<f32>):
// CHECK-NEXT:  %goes_on = aten.scalar {{.*}}; ; f32(0.5) < a0[()]"> (%state) : i1
// CHECK-NEXT:  cf.cond_br %goes_on, ^body, ^end
// CHECK-NEXT:  ^body:
// CHECK-NEXT:  %[[V5:\w+]] = rt.call "shadows.describe" (%state) : !aten.tensor<?xi64>
// CHECK-NEXT:  %next = aten.compute "sin", {{.*}}; ; sin(a0[()])"> (%state) attributes {differentiable} : !aten.tensor<f32>
// CHECK-NEXT:  %[[V6:\w+]] = aten.scalar {{.*}}; ; 17"> () : index
// CHECK-NEXT:  rt.call "calls.name_tensor" (%next, %[[V6]])
// CHECK-NEXT:  %[[V7:\w+]] = aten.scalar {{.*}}; ; 2"> () : index
// CHECK-NEXT:  rt.call "calls.name_tensor" (%next, %[[V7]])
// CHECK-NEXT:  %[[V8:\w+]] = rt.call "shadows.describe" (%next) : !aten.tensor<?xi64>
// CHECK-NEXT:  %[[V9:\w+]] = aten.scalar {{.*}}; ; 0"> () : index
// CHECK-NEXT:  %[[V10:\w+]] = rt.box 2825 (%state) : !prim.any
// CHECK-NEXT:  rt.call "lists.append" (%[[V0]], %[[V10]])
// CHECK-NEXT:  %[[V11:\w+]] = rt.box 67593 (%[[V5]]) : !prim.any
// CHECK-NEXT:  rt.call "lists.append" (%[[V0]], %[[V11]])
// CHECK-NEXT:  %[[V12:\w+]] = rt.box 67593 (%[[V8]]) : !prim.any
// CHECK-NEXT:  rt.call "lists.append" (%[[V0]], %[[V12]])
// CHECK-NEXT:  %[[V13:\w+]] = rt.box 3 (%[[V9]]) : !prim.any
// CHECK-NEXT:  rt.call "lists.append" (%[[V0]], %[[V13]])
// CHECK-NEXT:  cf.br ^loop(%next : !aten.tensor<f32>)
// CHECK-NEXT:  ^end:
// CHECK-NEXT:  %result = rt.box 9 (%state) : !prim.any
// CHECK-NEXT:  rt.store "result" (%result)
// CHECK-NEXT:  rt.suspend
// CHECK-NEXT:  %[[V14:\w+]] = rt.input "seeds of order 1" : !prim.dict<!prim.any, !prim.any>
// CHECK-NEXT:  %[[V15:\w+]] = aten.scalar {{.*}}; ; True"> () : i1
// CHECK-NEXT:  %[[V16:\w+]] = rt.call "shadows.start" (%[[V14]], %[[V15]]) : !prim.dict<!prim.any, !prim.any>
// CHECK-NEXT:  %[[V17:\w+]] = rt.call "dicts.new" () : !prim.dict<!prim.any, !prim.any>
// CHECK-NEXT:  %[[V18:\w+]] = rt.call "lists.length" (%[[V0]]) : index
// CHECK-NEXT:  cf.br ^[[B4:\w+]](%[[V18]] : index)
// CHECK-NEXT:  ^[[B4]](%[[V19:\w+]]: index):
// CHECK-NEXT:  %[[V20:\w+]] = aten.scalar {{.*}}; ; 0 < a0"> (%[[V19]]) : i1
// CHECK-NEXT:  cf.cond_br %[[V20]], ^[[B5:\w+]], ^[[B6:\w+]]
// CHECK-NEXT:  ^[[B5]]:
// CHECK-NEXT:  %[[V21:\w+]] = aten.scalar {{.*}}; ; a0 - 2"> (%[[V19]]) : index
// CHECK-NEXT:  %[[V22:\w+]] = rt.call "lists.get" (%[[V0]], %[[V21]]) : !prim.any
// CHECK-NEXT:  %[[V23:\w+]] = rt.unbox(%[[V22]]) : !aten.tensor<?xi64>
// CHECK-NEXT:  %[[V24:\w+]] = rt.call "shadows.has" (%[[V16]], %[[V23]]) : i1
// CHECK-NEXT:  %[[V25:\w+]] = rt.call "shadows.take" (%[[V16]], %[[V17]], %[[V23]]) : !aten.tensor<f32>
// CHECK-NEXT:  %[[V26:\w+]] = aten.scalar {{.*}}; ; a0 - 3"> (%[[V19]]) : index
// CHECK-NEXT:  %[[V27:\w+]] = rt.call "lists.get" (%[[V0]], %[[V26]]) : !prim.any
// CHECK-NEXT:  %[[V28:\w+]] = rt.unbox(%[[V27]]) : !aten.tensor<?xi64>
// CHECK-NEXT:  %[[V29:\w+]] = rt.call "shadows.view" (%[[V16]], %[[V28]], %[[V24]]) : !aten.tensor<f32>
// CHECK-NEXT:  %[[V30:\w+]] = aten.scalar {{.*}}; ; a0 - 4"> (%[[V19]]) : index
// CHECK-NEXT:  %[[V31:\w+]] = rt.call "lists.get" (%[[V0]], %[[V30]]) : !prim.any
// CHECK-NEXT:  %[[V32:\w+]] = rt.unbox(%[[V31]]) : !aten.tensor<f32>
// CHECK-NEXT:  aten.write "sin:gradient", {{.*}}; ; masked(a0[()], a3, f32(0.0)) + (a1[()] * cos(a2[()])), a3"> (%[[V29]], %[[V25]], %[[V32]], %[[V24]])
// CHECK-NEXT:  %[[V33:\w+]] = aten.scalar {{.*}}; ; a0 - 4"> (%[[V19]]) : index
// CHECK-NEXT:  cf.br ^[[B4]](%[[V33]] : index)
// CHECK-NEXT:  ^[[B6]]:
// CHECK-NEXT:  %[[V34:\w+]] = rt.call "shadows.has" (%[[V16]], %[[V4]]) : i1
// CHECK-NEXT:  %[[V35:\w+]] = rt.call "shadows.take" (%[[V16]], %[[V17]], %[[V4]]) : !aten.tensor<f32>
// CHECK-NEXT:  %[[V36:\w+]] = aten.compute ":gradient", {{.*}}; ; a0[()]"> (%[[V35]]) : !aten.tensor<f32>
// CHECK-NEXT:  rt.call "shadows.give" (%[[V17]], %[[V3]], %[[V36]], %[[V34]])
// CHECK-NEXT:  %[[V37:\w+]] = rt.call "shadows.is_ambiguous" (%[[V16]]) : i1
// CHECK-NEXT:  %[[V38:\w+]] = aten.scalar {{.*}}; ; ~a0"> (%[[V37]]) : i1
// CHECK-NEXT:  rt.check "NotImplementedError", "a gradient cannot reach an expanded input through a view that passes a container, a loop or a branch: call contiguous() on the input" (%[[V38]])
// CHECK-NEXT:  %[[V39:\w+]] = rt.call "shadows.finish" (%[[V16]], %[[V17]]) : !prim.list<!prim.any>
// CHECK-NEXT:  %[[V40:\w+]] = rt.box 10 (%[[V39]]) : !prim.any
// CHECK-NEXT:  rt.store "result" (%[[V40]])
// CHECK-NEXT:  func.return
