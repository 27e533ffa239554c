// RUN: tsopt %s -p 'set-target{target=neon}' | filecheck %s

// CHECK: rt.target = #prim.term<["neon", 16, 32,
builtin.module {}
