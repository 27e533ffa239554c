// RUN: %diagnose

// expected-error {{expected a tagged value, not index}}
func.func @f() {
  %y = rt.load "slot" : index
  func.return
}

// -----

// expected-error {{expected a tagged value, not index}}
func.func @f(%n: index) {
  rt.store "slot" (%n)
  func.return
}

// -----

// expected-error {{expected a tagged value, not index}}
func.func @f(%n: index) {
  %y = rt.box 3 (%n) : index
  func.return
}

// -----

// expected-error {{expected a tagged value, not index}}
func.func @f(%n: index) {
  %y = rt.unbox(%n) : index
  func.return
}

// -----

// expected-error {{expected a tagged value, not index}}
func.func @f(%n: index) {
  %y = rt.tag(%n) : index
  func.return
}

// -----

// expected-error {{expected a tagged value, not index}}
func.func @f(%n: index, %flag: i1) {
  rt.assume "site" (%flag, %n)
  func.return
}

// -----

// expected-error {{casts between two tensor types or two tagged types}}
func.func @f(%x: !aten.tensor<4xf32>) {
  %y = rt.cast(%x) : !prim.any
  func.return
}

// -----

// expected-error {{lists.get takes (sequence, int)}}
func.func @f(%n: index) {
  rt.call "lists.get" (%n)
  func.return
}

// -----

// expected-error {{numerals.bit_length gives (int)}}
func.func @f(%n: index) {
  %y, %z = rt.call "numerals.bit_length" (%n) : index, index
  func.return
}

// -----

// expected-error {{needs one number for each}}
func.func @f(%flag: i1) {
  rt.check "IndexError", "index {} is too large" (%flag)
  func.return
}

// -----

// expected-error {{this value is not defined}}
func.func @f() {
  rt.release(%missing)
  func.return
}

// -----

// expected-error {{index is not counted}}
func.func @f(%n: index) {
  rt.release(%n)
  func.return
}

// -----

// expected-error {{needs one operand for each none}}
func.func @f(%n: index) {
  %y = rt.numbers [none, none] (%n) : memref<?xindex>
  func.return
}

// -----

// expected-error {{expected a Routine}}
func.func @f() {
  rt.call "lists.shuffle" ()
  func.return
}

// -----

// expected-error {{a slot is listed twice}}
builtin.module attributes {rt.interface = #rt.interface<slots = ["x"], constants = ["x"]>} {
}

// -----

// expected-error {{the field 'vector_bytes' is missing}}
builtin.module attributes {rt.target = #rt.target<name = "avx2">} {
}

// -----

// expected-error {{a target has vectors of}}
builtin.module attributes {rt.target = #rt.target<name = "odd", vector_bytes = 3, registers = 16, l2_bytes = 65536>} {
}
