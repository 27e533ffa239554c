"""Passes on the `aten` stage that deal with gradients."""
