// RUN: %diagnose

// expected-error {{the sym: expected Ref}}
module.class "A", "app:A", [] {
  module.slot "n", "attribute", !prim.int
}

// -----

// expected-error {{@A is defined twice}}
module.class @A, "app:A", [] {
  module.slot "n", "attribute", !prim.int
}
module.class @A, "app:A", [] {
  module.slot "n", "attribute", !prim.int
}

// -----

// expected-error {{the python_name: expected str}}
module.class @A, 3, [] {
  module.slot "n", "attribute", !prim.int
}

// -----

// expected-error {{prim.constant cannot be a member}}
module.class @A, "app:A", [] {
  %c = prim.constant 1 : !prim.int
}

// -----

// expected-error {{the member "n" is defined twice}}
module.class @A, "app:A", [] {
  module.slot "n", "attribute", !prim.int
  module.slot "n", "attribute", !prim.int
}

// -----

// expected-error {{expected a SlotKind}}
module.class @A, "app:A", [] {
  module.slot "n", "field", !prim.int
}

// -----

// expected-error {{the type: expected TypeAttribute}}
module.class @A, "app:A", [] {
  module.slot "n", "attribute", 3
}

// -----

// expected-error {{@B is no module.class}}
module.class @A, "app:A", [] {
  module.slot "n", "attribute", !module.object<@B>
}

// -----

// expected-error {{@missing is not defined}}
module.class @A, "app:A", [] {
  module.class_attr "n", @missing
}

// -----

// expected-error {{expected a MethodKind}}
module.class @A, "app:A", [] {
  module.method "run", "lambda" (%self: !module.object<@A>) -> !prim.any parameters ["self"] {
    prim.unreachable()
  }
}

// -----

// expected-error {{the receiver must be an object of @A}}
module.class @A, "app:A", [] {
  module.method "run", "method" (%self: !prim.int) -> !prim.any parameters ["self"] {
    prim.unreachable()
  }
}

// -----

// expected-error {{the parameters: expected str}}
module.class @A, "app:A", [] {
  module.slot "n", "attribute", !prim.int
}
module.func @f (%a: !module.object<@A>) -> !prim.any parameters [1] {
  %b = prim.cast(%a) : !prim.any
  prim.return(%a)
}

// -----

// expected-error {{needs one name for each argument}}
module.class @A, "app:A", [] {
  module.slot "n", "attribute", !prim.int
}
module.func @f (%a: !module.object<@A>) -> !prim.any parameters [] {
  %b = prim.cast(%a) : !prim.any
  prim.return(%a)
}

// -----

// expected-error {{a default must name a parameter}}
module.class @A, "app:A", [] {
  module.slot "n", "attribute", !prim.int
}
module.func @f (%a: !module.object<@A>) -> !prim.any parameters ["a"] defaults [["b", 1]] {
  %b = prim.cast(%a) : !prim.any
  prim.return(%a)
}

// -----

// expected-error {{@B is no class}}
module.instance @root, @B, []

// -----

// expected-error {{the state: expected}}
module.class @A, "app:A", [] {
  module.slot "n", "attribute", !prim.int
}
module.instance @root, @A, [1]

// -----

// expected-error {{@A has no slot 'm'}}
module.class @A, "app:A", [] {
  module.slot "n", "attribute", !prim.int
}
module.instance @root, @A, [["m", 1]]

// -----

// expected-error {{expected !prim.int, not !prim.str}}
module.class @A, "app:A", [] {
  module.slot "n", "attribute", !prim.int
}
module.instance @root, @A, [["n", "one"]]

// -----

// expected-error {{gives no value for the slot 'n'}}
module.class @A, "app:A", [] {
  module.slot "n", "attribute", !prim.int
}
module.instance @root, @A, []

// -----

// expected-error {{the arguments: expected}}
module.entry @f, 1

// -----

// expected-error {{@A has no member "m"}}
module.class @A, "app:A", [] {
  module.slot "n", "attribute", !prim.int
}
module.func @f (%a: !module.object<@A>) -> !prim.any parameters ["a"] {
  %b = module.get_attr "m" (%a) : !prim.any
  prim.return(%a)
}

// -----

// expected-error {{has type !prim.int, not !prim.str}}
module.class @A, "app:A", [] {
  module.slot "n", "attribute", !prim.int
}
module.func @f (%a: !module.object<@A>) -> !prim.any parameters ["a"] {
  %b = module.get_attr "n" (%a) : !prim.str
  prim.return(%a)
}

// -----

// expected-error {{"n" is a constant}}
module.class @A, "app:A", [] {
  module.slot "n", "constant", !prim.int
}
module.func @f (%a: !module.object<@A>) -> !prim.any parameters ["a"] {
  module.set_attr "n" (%a, %a)
  prim.return(%a)
}

// -----

// expected-error {{slot "n": expected !prim.int}}
module.class @A, "app:A", [] {
  module.slot "n", "attribute", !prim.int
}
module.func @f (%a: !module.object<@A>) -> !prim.any parameters ["a"] {
  module.set_attr "n" (%a, %a)
  prim.return(%a)
}

// -----

// expected-error {{@A has no method "run"}}
module.class @A, "app:A", [] {
  module.slot "n", "attribute", !prim.int
}
module.func @f (%a: !module.object<@A>) -> !prim.any parameters ["a"] {
  %b = module.call_method "run" (%a) : !prim.any
  prim.return(%a)
}

// -----

// expected-error {{takes at most 1 positional argument(s), not 2}}
module.class @A, "app:A", [] {
  module.method "run", "method" (%self: !module.object<@A>) -> !prim.any parameters ["self"] {
    prim.unreachable()
  }
}
module.func @f (%a: !module.object<@A>) -> !prim.any parameters ["a"] {
  %b = module.call_method "run" (%a, %a) : !prim.any
  prim.return(%a)
}

// -----

// expected-error {{the receiver must have an interface type}}
module.class @A, "app:A", [] {
  module.slot "n", "attribute", !prim.int
}
module.func @f (%a: !module.object<@A>) -> !prim.any parameters ["a"] {
  %b = module.call_interface "run" (%a) : !prim.any
  prim.return(%a)
}

// -----

// expected-error {{@A does not conform to @I: it has no method run}}
module.interface @I, "app:I", [] {
  module.method "run", "method" (%self: !module.interface<@I>) -> !prim.any parameters ["self"] {
    prim.unreachable()
  }
}
module.class @A, "app:A", [] {
  module.slot "n", "attribute", !prim.int
}
module.func @f (%a: !module.object<@A>) -> !prim.any parameters ["a"] {
  %b = module.conform(%a) : !module.interface<@I>
  prim.return(%a)
}

// -----

// expected-error {{@Missing is not defined}}
module.func @f (%x: !module.object<@Missing>) -> !prim.any parameters ["x"] {
  %y = module.get_attr "y" (%x) : !prim.any
  prim.return(%y)
}
