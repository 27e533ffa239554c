"""From the `tensor` stage to the `loops` stage."""
