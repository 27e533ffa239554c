// RUN: %diagnose

module.interface @Stage, "m:Stage", ["torch.nn.modules.module:Module"] {
  module.method "forward", "method" (%self: !module.interface<@Stage>, %x: !prim.tensor) -> !prim.tensor parameters ["self", "x"] {
    prim.unreachable()
  }
}
module.class @Two, "m:Two", ["torch.nn.modules.module:Module"] {
  module.method "forward", "method" (%self: !module.object<@Two>, %x: !prim.tensor, %y: !prim.tensor) -> !prim.tensor parameters ["self", "x", "y"] {
    prim.return(%x)
  }
}
module.class @Host, "m:Host", ["torch.nn.modules.module:Module"] {
  module.slot "stage", "submodule", !module.interface<@Stage>
  module.method "forward", "method" (%self: !module.object<@Host>, %x: !prim.tensor) -> !prim.any parameters ["self", "x"] {
    %stage = module.get_attr "stage" (%self) : !module.interface<@Stage>
    %y = module.call_interface "forward" (%stage, %x) : !prim.any
    prim.return(%y)
  }
}
module.instance @two, @Two, []
// expected-error {{forward(x: Tensor, y: Tensor) -> Tensor does not fit forward(x: Tensor) -> Tensor}}
module.instance @host, @Host, [["stage", @two]]

// -----

module.interface @Stage, "m:Stage", ["torch.nn.modules.module:Module"] {
  module.method "forward", "method" (%self: !module.interface<@Stage>, %x: !prim.tensor) -> !prim.tensor parameters ["self", "x"] {
    prim.unreachable()
  }
}
module.class @Empty, "m:Empty", [] {
  module.slot "n", "attribute", !prim.int
}
module.func @f (%empty: !module.object<@Empty>) -> !prim.any parameters ["empty"] {
  // expected-error {{@Empty does not conform to @Stage: it has no method forward}}
  %stage = module.conform(%empty) : !module.interface<@Stage>
  prim.return(%stage)
}
