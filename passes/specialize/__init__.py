"""A partial evaluator for the `module` stage. `docs/evaluator.md` explains it with examples.

It runs the entry point on abstract values. Whatever is known now (classes, attributes, sizes, the layout of
containers) is computed now; whatever is not leaves an operation in the output. That one act inlines calls, folds
constants, finds the targets of methods, and infers types and shapes.

Each layer imports only those that are listed before it:

| Layer | Job |
|---|---|
| `abstract/` | values, types, the facts of a path, and the index of the program |
| `core/` | the machine; boxing, narrowing and merging; the caller's inputs; the registry of builtins |
| `language/` | fields, strings, exceptions and loops |
| `grads`, `rules`, `autograd`, `obstacles` | what autograd keeps and records |
| `tensors` | running the bodies of operators |
| `recursion`, `calls`, `prelude` | calling functions, methods, builtins, and the algorithms in plain Python |
| `builtins/` | Python's builtin functions, operators and methods |
| `forecast`, `first_call` | one program for the state before and after a first call |
| `interpreter`, `specialize` | the operations of `prim` and `module`, and the pass |

Evaluation is recursive: a builtin calls the program's methods, which call builtins. A lower layer reaches a higher one
in two ways only: through the abstract methods of `Machine`, and by name through `core.registry`.
"""
