"""A stricter oracle for plain Python values: equal means the same `repr`."""

import copy

import torch

import tensorscript as ts


def outcome(function, arguments):
    arguments = copy.deepcopy(arguments)
    try:
        with torch.no_grad():
            result = repr(function(*arguments))
    except ts.CompileError as error:
        if not isinstance(error, (TypeError, AttributeError)):
            raise
        result = "TypeError" if isinstance(error, TypeError) else "AttributeError"
    except Exception as error:
        result = type(error).__name__
    return result, repr(arguments)


def same(function, *calls):
    """Each call, a tuple of arguments, gives Python's result or type of exception, and changes what Python does."""
    compiled = ts.script(function)
    for arguments in calls:
        got, want = outcome(compiled, arguments), outcome(function, arguments)
        assert got == want, f"called with {arguments!r}\n got {got}\nwant {want}"
    return compiled


def cases(*calls):
    """Make a test of a program."""

    def decorate(function):
        def test():
            same(function, *(call if type(call) is tuple else (call,) for call in calls))

        return test

    return decorate
