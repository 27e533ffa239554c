// RUN: tsopt %s -p simplify-cfg | filecheck %s

// A chain of blocks becomes one, and a block that never runs goes.
func.func @chain() {
  %flag = rt.input "flag" : i1
  %n = rt.input "n" : index
  cf.br ^next(%n : index)
^never:
  rt.poll 2
  cf.br ^next(%n : index)
^next(%passed: index):
  rt.check "ValueError", "{}" (%flag, %passed)
  func.return
}
// CHECK-LABEL: func.func @chain() {
// CHECK:       rt.input "n"
// CHECK-NEXT:  rt.check "ValueError", "{}" (%flag, %n)
// CHECK-NEXT:  func.return

// A real branch stays.
func.func @branch() {
  %flag = rt.input "flag" : i1
  cf.cond_br %flag, ^sometimes, ^end
^sometimes:
  rt.poll 1
  cf.br ^end
^end:
  func.return
}
// CHECK-LABEL: func.func @branch() {
// CHECK:       rt.input "flag"
// CHECK-NEXT:  cf.cond_br %flag, ^sometimes, ^end
// CHECK-NEXT:  ^sometimes:
// CHECK-NEXT:  rt.poll 1
// CHECK-NEXT:  cf.br ^end
// CHECK-NEXT:  ^end:
// CHECK-NEXT:  func.return

// A branch on a constant goes one way.
func.func @constant(%fine: i1) {
  %true = aten.scalar #aten.formula<"; ; True"> () : i1
  %false = aten.scalar #aten.formula<"a0: bool; ; ~a0"> (%true) : i1
  cf.cond_br %false, ^never, ^always
^never:
  rt.check "ValueError", "never" (%fine)
  func.return
^always:
  rt.check "ValueError", "always" (%fine)
  func.return
}
// CHECK-LABEL: func.func @constant(
// CHECK:       %false = aten.scalar
// CHECK-NEXT:  rt.check "ValueError", "always" (%fine)
// CHECK-NEXT:  func.return
// CHECK-NEXT:  }
