"""From the `loops` stage to the `llvm` stage."""
