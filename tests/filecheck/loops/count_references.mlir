// RUN: tsopt %s -p count-references | filecheck %s

// A new string is released on each path after its last use. What the caller lends is not.
// CHECK:      cf.cond_br
// CHECK:      rt.call "strings.length" (%joined)
// CHECK-NEXT: rt.release(%joined)
// CHECK-NOT:  rt.release(%text)
// CHECK:      rt.release(%joined)
// CHECK-NOT:  rt.release(%text)
func.func @main() {
  %text = rt.input "text" : !prim.str
  %flag = rt.input "flag" : i1
  %joined = rt.call "strings.concatenate" (%text, %text) : !prim.str
  cf.cond_br %flag, ^used, ^unused
^used:
  %length = rt.call "strings.length" (%joined) : index
  func.return
^unused:
  func.return
}
