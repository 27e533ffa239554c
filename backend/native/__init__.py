"""The small systems language that the runtime is written in, and its compiler."""
