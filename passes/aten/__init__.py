"""Passes that tidy the `aten` stage, once `specialize` has produced it."""
