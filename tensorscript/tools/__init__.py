"""For looking at a compiled program: the commands, the checker, the profiler and the explorer."""
