"""`warnings.warn` and `logging` reach Python as they do from eager code."""

import io
import logging
import warnings
from fractions import Fraction

import pytest
import torch
from torch import nn

import tensorscript as ts
from tensorscript.dialects.interface import interface_of


class Drift(RuntimeWarning):
    pass


def issued(function, *arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        function(*arguments)
    return [(str(each.message), each.category, each.filename, each.lineno) for each in caught]


def complain(text):
    warnings.warn(text, Drift, stacklevel=2)


def watch(x, n):
    for i in range(n):
        if x[i] < 0:
            warnings.warn(f"element {i} of {tuple(x.shape)} is {x[i].item():.1f}", stacklevel=1)
    if n == 3:
        complain("three")
        warnings.warn(Drift("an instance"), stacklevel=1)
        warnings.warn("for the caller", category=torch.jit.TracerWarning, stacklevel=2)
    return x


def test_message_category_and_place():
    compiled, x = ts.script(watch), torch.tensor([-1.0, 2.0, -3.0])
    for n in (0, 2, 3, 3):
        assert issued(compiled, x, n) == issued(watch, x, n)


def test_the_default_filter_shows_a_warning_once_and_can_match_the_module():
    compiled, x = ts.script(watch), torch.tensor([-1.0])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.filterwarnings("default", module=__name__)
        compiled(x, 1), compiled(x, 1), watch(x, 1)
    assert len(caught) == 1


class Reducer(nn.Module):
    def forward(self, x, dims):
        for dim in dims.tolist():
            warnings.warn(f"over {dim}", stacklevel=1)
            x = x.sum(dim, keepdim=True)
        return x


def test_a_call_that_starts_over_does_not_warn_twice():
    compiled, x = ts.script(Reducer()), torch.ones(2, 2, 2)
    for dims in ([0, 1], [0, 2], [1, 0]):
        assert issued(compiled, x, torch.tensor(dims)) == issued(Reducer(), x, torch.tensor(dims))


def test_a_filter_turns_a_warning_into_an_error():
    def record(log, x):
        log.append(1)
        try:
            complain("caught")
        except RuntimeWarning as error:
            log.append(str(error))
        log.append(x.sum(int(x[0, 0])).tolist())
        complain("not caught")
        log.append(2)

    logs = [], []
    for function, log in zip((record, ts.script(record)), logs):
        with warnings.catch_warnings(action="error"), pytest.raises(Drift, match="not caught"):
            function(log, torch.ones(2, 2))
    assert logs[0] == logs[1]


def test_catch_warnings_in_compiled_code():
    def quiet(n):
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            for _ in range(n):
                complain("hidden")
            warnings.warn("shown", stacklevel=1)
        complain("shown too")

    assert issued(ts.script(quiet), 1000) == issued(quiet, 1000)


def test_a_message_that_cannot_be_compiled_is_given_as_its_source():
    def program(x):
        warnings.warn(f"{Fraction(1, 2)} done", FutureWarning, stacklevel=1)
        return x

    with pytest.warns(FutureWarning, match=r"Fraction\(1, 2\)} done"):
        assert ts.script(program)(1) == 1


class Watcher(nn.Module):
    def forward(self, x):
        return watch(x, 1)


def test_a_module_that_warns_takes_no_lock_and_can_be_saved():
    compiled, x, file = ts.script(Watcher()), -torch.ones(2), io.BytesIO()
    expected = [each[:2] for each in issued(Watcher(), x)]
    assert interface_of(ts.lower(compiled, x, stage="tensor")).effects == ()
    ts.save(compiled, file)
    file.seek(0)
    assert [each[:2] for each in issued(ts.load(file), x)] == expected


def test_logging(caplog):
    def program(x, n):
        logging.debug("x is %s and n is %d", x, n)
        logging.info("sizes %s", [n, 1])
        logging.warning("%(n)05d", {"n": n})
        logging.error(n)

    def records(function, level):
        caplog.clear()
        with caplog.at_level(level):
            function(torch.ones(2), 3)
        return [(each.levelno, each.getMessage(), each.pathname, each.lineno, each.funcName) for each in caplog.records]

    compiled = ts.script(program)
    for level in (logging.DEBUG, logging.WARNING):
        assert records(compiled, level) == records(program, level) != []
