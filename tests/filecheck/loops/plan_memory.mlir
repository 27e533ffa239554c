// RUN: tsopt --split-input-file %s -p plan-memory | filecheck %s

// %b is rounded up to 128 bytes, and %c takes the place of %a. The result belongs to the caller, so it is not planned.
// CHECK:      func.func @main() attributes {rt.arena = 384 : i64} {
// CHECK:      %a = aten.allocate #aten.formula<"; i0 < 64; "> () attributes {rt.offset = 0 : i64} : !aten.tensor<64xf32>
// CHECK-NEXT: aten.launch @negate, "neg" (%a, %x)
// CHECK-NEXT: %b = aten.allocate #aten.formula<"; i0 < 20; "> () attributes {rt.offset = 256 : i64} : !aten.tensor<20xf32>
// CHECK-NEXT: aten.launch @negate, "neg" (%b, %a)
// CHECK-NEXT: %c = aten.allocate #aten.formula<"; i0 < 64; "> () attributes {rt.offset = 0 : i64} : !aten.tensor<64xf32>
// CHECK-NEXT: aten.launch @negate, "neg" (%c, %b)
// CHECK-NEXT: %d = aten.allocate #aten.formula<"; i0 < 64; "> () : !aten.tensor<64xf32>
// CHECK-NEXT: aten.launch @negate, "neg" (%d, %c)
func.func @main() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %a = aten.allocate #aten.formula<"; i0 < 64; "> () : !aten.tensor<64xf32>
  aten.launch @negate, "neg" (%a, %x)
  %b = aten.allocate #aten.formula<"; i0 < 20; "> () : !aten.tensor<20xf32>
  aten.launch @negate, "neg" (%b, %a)
  %c = aten.allocate #aten.formula<"; i0 < 64; "> () : !aten.tensor<64xf32>
  aten.launch @negate, "neg" (%c, %b)
  %d = aten.allocate #aten.formula<"; i0 < 64; "> () : !aten.tensor<64xf32>
  aten.launch @negate, "neg" (%d, %c)
  %result = rt.box 9 (%d) : !prim.any
  rt.store "result" (%result)
  func.return
}

// -----

// Offsets count for each row of the input.
// CHECK:      func.func @main() {
// CHECK:      %rows = aten.dimension_size 0 (%x) attributes {rt.arena = 128 : i64} : index
// CHECK-NEXT: %a = aten.allocate #aten.formula<"a0: size; i0 < a0, i1 < 16; "> (%rows) attributes {rt.offset = 0 : i64} : !aten.tensor<?x16xf32>
// CHECK-NEXT: aten.launch @negate, "neg" (%a, %x)
// CHECK-NEXT: %b = aten.allocate #aten.formula<"a0: size; i0 < a0, i1 < 16; "> (%rows) attributes {rt.offset = 64 : i64} : !aten.tensor<?x16xf32>
// CHECK-NEXT: aten.launch @negate, "neg" (%b, %a)
// CHECK-NEXT: %c = aten.allocate #aten.formula<"a0: size; i0 < a0, i1 < 16; "> (%rows) : !aten.tensor<?x16xf32>
// CHECK-NEXT: aten.launch @negate, "neg" (%c, %b)
func.func @main() {
  %x = rt.input "x" : !aten.tensor<?x16xf32>
  %rows = aten.dimension_size 0 (%x) : index
  %a = aten.allocate #aten.formula<"a0: size; i0 < a0, i1 < 16; "> (%rows) : !aten.tensor<?x16xf32>
  aten.launch @negate, "neg" (%a, %x)
  %b = aten.allocate #aten.formula<"a0: size; i0 < a0, i1 < 16; "> (%rows) : !aten.tensor<?x16xf32>
  aten.launch @negate, "neg" (%b, %a)
  %c = aten.allocate #aten.formula<"a0: size; i0 < a0, i1 < 16; "> (%rows) : !aten.tensor<?x16xf32>
  aten.launch @negate, "neg" (%c, %b)
  %result = rt.box 9 (%c) : !prim.any
  rt.store "result" (%result)
  func.return
}

// -----

// %kept is needed again in the next iteration, so %late cannot take its place.
// CHECK:      func.func @main() attributes {rt.arena = 512 : i64} {
// CHECK:      %kept = aten.allocate #aten.formula<"; i0 < 64; "> () attributes {rt.offset = 0 : i64} : !aten.tensor<64xf32>
// CHECK-NEXT: aten.launch @negate, "neg" (%kept, %x)
// CHECK-NEXT: cf.br ^loop
// CHECK-NEXT: ^loop:
// CHECK-NEXT: aten.launch @negate, "neg" (%x, %kept)
// CHECK-NEXT: %late = aten.allocate #aten.formula<"; i0 < 64; "> () attributes {rt.offset = 256 : i64} : !aten.tensor<64xf32>
// CHECK-NEXT: aten.launch @negate, "neg" (%late, %x)
// CHECK-NEXT: aten.launch @negate, "neg" (%x, %late)
// CHECK-NEXT: cf.cond_br %again, ^loop, ^done
// CHECK-NEXT: ^done:
func.func @main() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %again = rt.input "again" : i1
  %kept = aten.allocate #aten.formula<"; i0 < 64; "> () : !aten.tensor<64xf32>
  aten.launch @negate, "neg" (%kept, %x)
  cf.br ^loop
^loop:
  aten.launch @negate, "neg" (%x, %kept)
  %late = aten.allocate #aten.formula<"; i0 < 64; "> () : !aten.tensor<64xf32>
  aten.launch @negate, "neg" (%late, %x)
  aten.launch @negate, "neg" (%x, %late)
  cf.cond_br %again, ^loop, ^done
^done:
  func.return
}

// -----

// %d takes the place of %b, which has its size, though it would fit that of %a.
// CHECK:      %b = aten.allocate #aten.formula<"; i0 < 32; "> () attributes {rt.offset = 256 : i64}
// CHECK:      %d = aten.allocate #aten.formula<"; i0 < 32; "> () attributes {rt.offset = 256 : i64}
func.func @main() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %a = aten.allocate #aten.formula<"; i0 < 64; "> () : !aten.tensor<64xf32>
  aten.launch @negate, "neg" (%a, %x)
  %b = aten.allocate #aten.formula<"; i0 < 32; "> () : !aten.tensor<32xf32>
  aten.launch @negate, "neg" (%b, %a)
  aten.launch @negate, "neg" (%x, %b)
  %d = aten.allocate #aten.formula<"; i0 < 32; "> () : !aten.tensor<32xf32>
  aten.launch @negate, "neg" (%d, %x)
  aten.launch @negate, "neg" (%x, %d)
  func.return
}
