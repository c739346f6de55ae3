"""`help()` is enough to use any public name, and what it shows is true."""

import doctest
import inspect
import re
from enum import Enum
from importlib import import_module

import pytest

from public import HANDED_OUT, NAMES, arguments

PUBLIC = {
    f"{module}.{name}": getattr(import_module(module), name)
    for module, names in NAMES.items()
    for name in names
}
CALLABLES = {name: value for name, value in PUBLIC.items() if callable(value)}


def is_only_named(value):
    """Users catch an error, or compare with an enum's member. They call neither."""
    return isinstance(value, type) and issubclass(value, BaseException | Enum)


def unexplained(function, text):
    names = {term.strip("*=") for term in arguments(function)} - {"self"}
    return sorted(name for name in names if not re.search(rf"\b{name}\b", text))


@pytest.mark.parametrize("name", CALLABLES)
def test_a_public_name_explains_its_arguments_and_result(name):
    value = CALLABLES[name]
    text = value.__doc__
    assert text
    if is_only_named(value):
        return
    assert ">>>" in text
    if name.rpartition(".")[2] not in HANDED_OUT:
        assert unexplained(value, text.partition(">>>")[0]) == []
    if inspect.isfunction(value) and inspect.signature(value).return_annotation is not None:
        assert "Returns:" in text


@pytest.mark.parametrize("name", [n for n, v in CALLABLES.items() if not is_only_named(v)])
def test_a_public_names_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    # An example gets no names for free, so it can be pasted into a notebook.
    for examples in doctest.DocTestFinder().find(CALLABLES[name], name, globs={}):
        runner.run(examples)
    assert runner.tries
    assert not runner.failures


def test_an_option_with_no_flag_has_its_help_too():
    from verify import verify_strategy

    assert "limits: The RiskLimits" in verify_strategy.__doc__
    assert "seed: The random seed" in verify_strategy.__doc__
