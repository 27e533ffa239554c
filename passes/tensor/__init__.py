"""From the `aten` stage to the `tensor` stage."""
