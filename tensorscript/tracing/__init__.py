"""Tracing: running a module in eager PyTorch, and recording what it does. Everything here needs torch.

From the top down:

| File | Job |
|---|---|
| `traced_module` | the public functions, and the modules that they give |
| `runs` | runs one call until its recording can be trusted |
| `dependencies`, `queries` | find the Python state that a run may have read, so that it can be guarded |
| `replicas`, `attribute_changes` | the eager copies of the modules that a run works on |
| `observer`, `interception`, `gradients` | notice what a run does, and tell the recorder |
| `recorder`, `whole_calls`, `identities` | give the run values that remember the step which they came from |
| `structures`, `python_calls` | what goes in and out: lists, dicts and objects; and the answers of ignored functions |
| `tape` | the list of steps |
| `numbers`, `values`, `shared_memory`, `bytecode` | what those are built on |
"""

import importlib

from tensorscript.dialects.errors import CompileError
from tensorscript.dialects.torch_version import old_torch

importlib.import_module("torch")
if _message := old_torch():
    raise CompileError(_message)
