// RUN: tsopt %s -p 'set-target{target=neon}' | filecheck %s

// CHECK: rt.target = #rt.target<name = "neon", vector_bytes = 16, registers = 32,
builtin.module {}
