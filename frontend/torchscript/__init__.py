"""The code of a TorchScript archive. It is Python's syntax with other builtins, and is compiled but never executed."""
