"""A partial evaluator for the `module` stage.

It runs the entry point on abstract values. Whatever is known now (classes, attributes, sizes, the layout of
containers) is computed now; whatever is not leaves an operation in the output. Inlining, constant folding,
devirtualisation and the inference of types and shapes are all that one act.

| Module | Job |
|---|---|
| `values`, `types`, `python_classes` | what is known of a value, and of one that lives in the runtime |
| `machine`, `facts` | the path being evaluated: its block, its heap, what it has shown, how it forks and ends |
| `boxing`, `merging`, `loops` | values that enter the runtime; paths that meet again |
| `objects`, `texts`, `exceptions` | fields, strings and errors, without running code of the program |
| `set_layout` | the order of a set |
| `interpreter`, `calls`, `recursion` | the operations of `prim` and `module` |
| `program`, `inputs`, `parameters` | the classes, functions and state of the input |
| `tensors`, `builtins` | the operators, and Python's builtins |

Evaluation is recursive: a builtin calls the program's methods, which call builtins. Lower modules reach builtins by
name, through `builtins.table`. The few imports inside functions are the other places where that circle closes.
"""
