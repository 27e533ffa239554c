"""Passes on the `module` stage that stay there."""
