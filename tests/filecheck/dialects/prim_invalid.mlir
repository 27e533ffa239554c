// RUN: %diagnose

// expected-error {{prim.list takes 1 type(s)}}
module.func @f (%x: !prim.any) -> !prim.any parameters ["x"] {
  %y = prim.cast(%x) : !prim.list<!prim.int, !prim.int>
  prim.return(%x)
}

// -----

// expected-error {{a union needs two or more distinct types}}
module.func @f (%x: !prim.any) -> !prim.any parameters ["x"] {
  %y = prim.cast(%x) : !prim.union<!prim.int, !prim.int>
  prim.return(%x)
}

// -----

// expected-error {{needs one label for each operand}}
module.func @f (%x: !prim.any) -> !prim.any parameters ["x"] {
  %y = "prim.add"(%x, %x) <{labels = #prim.names<["key"]>}> : (!prim.any, !prim.any) -> !prim.any
  prim.return(%x)
}

// -----

// expected-error {{prim.cell}}
module.func @f (%x: !prim.any) -> !prim.any parameters ["x"] {
  %y = prim.load(%x) : !prim.any
  prim.return(%x)
}

// -----

// expected-error {{needs one operand for each argument of its body}}
module.func @f (%x: !prim.any) -> !prim.any parameters ["x"] {
  prim.loop(%x) {
    prim.break()
  }
  prim.return(%x)
}

// -----

// expected-error {{the handler takes one argument}}
module.func @f (%x: !prim.any) -> !prim.any parameters ["x"] {
  prim.try {
    prim.yield()
  } except {
    prim.yield()
  }
  prim.return(%x)
}

// -----

// expected-error {{must end a region of an if, try or finally}}
module.func @f (%x: !prim.any) -> !prim.any parameters ["x"] {
  prim.yield()
}

// -----

// expected-error {{passes 1 value(s), but its parent gives 0}}
module.func @f (%x: !prim.any) -> !prim.any parameters ["x"] {
  prim.if(%x) {
    prim.yield(%x)
  } else {
    prim.yield()
  }
  prim.return(%x)
}

// -----

// expected-error {{must be inside a loop}}
module.func @f (%x: !prim.any) -> !prim.any parameters ["x"] {
  prim.break()
}

// -----

// expected-error {{must be inside a loop}}
module.func @f (%x: !prim.any) -> !prim.any parameters ["x"] {
  prim.continue()
}

// -----

// expected-error {{passes 1 value(s), but the loop gives 0}}
module.func @f (%x: !prim.any) -> !prim.any parameters ["x"] {
  prim.loop() {
    prim.break(%x)
  }
  prim.return(%x)
}

// -----

// expected-error {{passes 1 value(s), but the loop carries 0}}
module.func @f (%x: !prim.any) -> !prim.any parameters ["x"] {
  prim.loop() {
    prim.continue(%x)
  }
  prim.return(%x)
}

// -----

// expected-error {{passes 0 value(s), but a function returns 1}}
module.func @f (%x: !prim.any) -> !prim.any parameters ["x"] {
  prim.return()
}

// -----

// expected-error {{passes 2 value(s), but raising takes 1}}
module.func @f (%x: !prim.any) -> !prim.any parameters ["x"] {
  prim.raise(%x, %x)
}
