// RUN: tsopt --split-input-file %s -p count-references | filecheck %s

// A new string is released on each path after its last use. What the caller lends is not.
// CHECK:      %joined = rt.call "strings.concatenate" (%text, %text)
// CHECK-NEXT: cf.cond_br %flag, ^used, ^unused
// CHECK-NEXT: ^used:
// CHECK-NEXT: rt.call "strings.length" (%joined)
// CHECK-NEXT: rt.release(%joined)
// CHECK-NEXT: func.return
// CHECK-NEXT: ^unused:
// CHECK-NEXT: rt.release(%joined)
// CHECK-NEXT: func.return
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

// -----

// A jump hands on a reference of its own by moving it, and needs a new one for what is lent or passed twice.
// CHECK:      %twice = rt.call "strings.concatenate" (%text, %text)
// CHECK-NEXT: rt.retain(%text)
// CHECK-NEXT: rt.retain(%twice)
// CHECK-NEXT: rt.move(%twice)
// CHECK-NEXT: cf.br ^next
// CHECK-NEXT: ^next
// CHECK-DAG:  rt.release(%a)
// CHECK-DAG:  rt.release(%b)
// CHECK-DAG:  rt.release(%c)
// CHECK-NEXT: func.return
func.func @main() {
  %text = rt.input "text" : !prim.str
  %twice = rt.call "strings.concatenate" (%text, %text) : !prim.str
  cf.br ^next(%text, %twice, %twice : !prim.str, !prim.str, !prim.str)
^next(%a: !prim.str, %b: !prim.str, %c: !prim.str):
  func.return
}
