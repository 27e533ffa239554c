"""From the `llvm` dialect to machine code that can be called, and the native runtime that it calls."""
