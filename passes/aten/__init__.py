"""From the `module` stage to the `aten` stage."""
