"""From recorded traces to the `module` stage."""
