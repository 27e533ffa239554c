"""The machine, which follows paths and emits IR, and the ways in which values enter and leave the runtime."""
