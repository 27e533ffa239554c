// RUN: tsopt %s -p specialize --split-input-file --verify-diagnostics | filecheck %s

// The rank decides the branch, the call is inlined with its operands in order, and the result gets its type.
module.func @subtract (%a: !prim.any, %b: !prim.any) -> !prim.any parameters ["a", "b"] {
  %difference = prim.sub(%a, %b) : !prim.any
  prim.return(%difference)
}
module.func @f (%x: !prim.any, %y: !prim.any) -> !prim.any parameters ["x", "y"] {
  %rank = module.get_attr "ndim" (%x) : !prim.any
  %one = prim.constant 1 : !prim.int
  %is_vector = prim.eq(%rank, %one) : !prim.any
  prim.if(%is_vector) {
    %callee = prim.constant @subtract : !prim.any
    %result = prim.call(%callee, %y, %x) : !prim.any
    prim.return(%result)
  } else {
    %never = prim.unsupported "this branch is never evaluated" : !prim.any
    prim.yield()
  }
  prim.return(%x)
}
module.entry @f, [input<"x", !aten.tensor<3xf32>>, input<"y", !aten.tensor<2x1xf32>>], [], []
// CHECK-LABEL: func.func @main() {
// CHECK-NEXT:    %[[X:.*]] = rt.input "x" : !aten.tensor<3xf32>
// CHECK-NEXT:    %[[Y:.*]] = rt.input "y" : !aten.tensor<2x1xf32>
// CHECK-NEXT:    cf.br ^[[BODY:.*]]
// CHECK-NEXT:  ^[[BODY]]:
// CHECK-NEXT:    %[[DIFFERENCE:.*]] = aten.compute "sub", #aten.formula<"a0: f32[], a1: f32[]; i0 < 2, i1 < 3; a0[i0, 0] - a1[i1]"> (%[[Y]], %[[X]]) : !aten.tensor<2x3xf32>
// CHECK-NEXT:    %[[BOXED:.*]] = rt.box 133897 (%[[DIFFERENCE]]) : !prim.any
// CHECK-NEXT:    rt.store "result" (%[[BOXED]])
// CHECK-NEXT:    func.return
// CHECK-NEXT:  }

// -----

// A branch on a run-time value stays. Its paths disagree on the result, which becomes an argument of a block.
module.func @f (%n: !prim.any) -> !prim.any parameters ["n"] {
  %five = prim.constant 5 : !prim.int
  %is_small = prim.lt(%n, %five) : !prim.any
  %result = prim.if(%is_small) : !prim.any {
    %square = prim.mul(%five, %five) : !prim.any
    prim.yield(%square)
  } else {
    prim.yield(%n)
  }
  prim.return(%result)
}
module.entry @f, [input<"n", !prim.int>], [], []
// CHECK-LABEL: func.func @main() {
// CHECK-NEXT:    %[[N:.*]] = rt.input "n" : index
// CHECK:         %[[IS_SMALL:.*]] = aten.scalar #aten.formula<"a0: index; ; a0 < 5"> (%[[N]]) : i1
// CHECK-NEXT:    cf.cond_br %[[IS_SMALL]], ^[[THEN:.*]], ^[[ELSE:.*]]
// CHECK-NEXT:  ^[[THEN]]:
// CHECK-NEXT:    %[[SQUARE:.*]] = aten.scalar #aten.formula<"; ; 25"> () : index
// CHECK-NEXT:    cf.br ^[[JOIN:.*]](%[[SQUARE]] : index)
// CHECK-NEXT:  ^[[ELSE]]:
// CHECK-NEXT:    cf.br ^[[JOIN]](%[[N]] : index)
// CHECK-NEXT:  ^[[JOIN]](%[[RESULT:.*]]: index):
// CHECK-NEXT:    %[[BOXED:.*]] = rt.box 3 (%[[RESULT]]) : !prim.any
// CHECK-NEXT:    rt.store "result" (%[[BOXED]])
// CHECK-NEXT:    func.return

// -----

// The text only names `reduce`, whose code comes from the prelude. Its loop is unrolled: (20 - 3) - 4.
module.func @subtract (%a: !prim.any, %b: !prim.any) -> !prim.any parameters ["a", "b"] {
  %difference = prim.sub(%a, %b) : !prim.any
  prim.return(%difference)
}
module.entry builtin<"functools.reduce">, [@subtract, [20, 3, 4]], [], []
// CHECK-LABEL: func.func @main() {
// CHECK-NEXT:    cf.br ^[[BODY:.*]]
// CHECK-NEXT:  ^[[BODY]]:
// CHECK-NEXT:    %[[TOTAL:.*]] = aten.scalar #aten.formula<"; ; 13"> () : index
// CHECK-NEXT:    %[[BOXED:.*]] = rt.box 3 (%[[TOTAL]]) : !prim.any
// CHECK-NEXT:    rt.store "result" (%[[BOXED]])
// CHECK-NEXT:    func.return

// -----

// What cannot be compiled is an error at its line, if a path reaches it.
module.func @f (%x: !prim.any) -> !prim.any parameters ["x"] {
  %refused = prim.unsupported "this cannot be compiled" : !prim.any loc("model.py":7:5)
  prim.return(%refused)
}
module.entry @f, [1], [], []
// CHECK:      error: this cannot be compiled
// CHECK-NEXT: at
// CHECK-NEXT: model.py:7, in f
