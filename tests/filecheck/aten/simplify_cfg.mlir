// RUN: tsopt %s -p simplify-cfg | filecheck %s

// A chain of blocks becomes one, a block that never runs goes, and a real branch stays.
// CHECK:      %n = rt.input "n"
// CHECK-NEXT: rt.check "ValueError", "{}" (%flag, %n)
// CHECK-NEXT: cf.cond_br %flag
// CHECK:      rt.poll 1
// CHECK-NOT:  rt.poll 2
func.func @main() {
  %flag = rt.input "flag" : i1
  %n = rt.input "n" : index
  cf.br ^next(%n : index)
^next(%passed: index):
  rt.check "ValueError", "{}" (%flag, %passed)
  cf.cond_br %flag, ^sometimes, ^end
^sometimes:
  rt.poll 1
  cf.br ^end
^never:
  rt.poll 2
  cf.br ^end
^end:
  func.return
}
