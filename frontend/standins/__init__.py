"""Source that is compiled in place of library code which is too dynamic, or not written in Python.

Nothing here runs in Python. The tables are keyed by the name under which the library defines what is replaced.
"""

from tensorscript.frontend.standins import autograd, containers, gradients, graphs, modules, objects, pytorch, stdlib

CLASSES = containers.CLASSES | objects.CLASSES | modules.CLASSES | autograd.CLASSES
FUNCTIONS = stdlib.FUNCTIONS | objects.FUNCTIONS | pytorch.FUNCTIONS | autograd.FUNCTIONS | gradients.FUNCTIONS
FUNCTIONS |= graphs.FUNCTIONS
