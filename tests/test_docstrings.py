"""Every public name has a docstring that names its arguments, and the examples in them run."""

import doctest
import inspect
import re
from functools import cached_property
from unittest.mock import Mock

import keras
import pytest

import moe
from moe.docstrings import fill_in
from moe.fitting.recipes import Recipe

MODULES = ("estimators", "layers", "training", "callbacks", "datasets", "evaluation")
MODULES += ("inspection", "tables")
LOSSES = ("cooperative", "specialising", "likelihood", "MixtureLoss")
PUBLIC = {
    name: getattr(module, name)
    for module in (moe, *(getattr(moe, name) for name in MODULES))
    for name in module.__all__
    if callable(getattr(module, name))
} | {name: getattr(moe.losses, name) for name in LOSSES}

ENTRY = re.compile(r"^ +\**(\w+(?:, \w+)*): ", re.MULTILINE)
EXAMPLES = {name: one for name, one in PUBLIC.items() if ">>>" in (one.__doc__ or "")}


def find_faults(name, documented):
    if not (text := documented.__doc__) or text.startswith(f"{name}("):
        return [f"{name} has no docstring"]
    if fill_in(text) != text:
        return [f"{name} needs @with_shared_text"]
    if isinstance(documented, property | cached_property):
        return []
    named = {one for entry in ENTRY.findall(text) for one in entry.split(", ")}
    arguments = set(inspect.signature(documented).parameters) - {"self", "args", "kwargs"}
    return [f"{name} does not explain {argument}" for argument in sorted(arguments - named)]


def list_own_methods(kind):
    """The methods and properties, without those that Keras or scikit-learn documents."""
    keras_bases = [base for base in kind.__mro__ if base.__module__.startswith("keras.")]
    own = [base for base in kind.__mro__ if base.__module__.startswith("moe.")]
    for name in {name for base in own for name in vars(base) if not name.startswith("_")}:
        if name.endswith("_request") or any(hasattr(base, name) for base in keras_bases):
            continue
        found = [getattr(base, name) for base in own if name in vars(base)]
        if inspect.isroutine(found[0]) or isinstance(found[0], property):
            yield name, next((one for one in found if one.__doc__), found[0])


def test_every_public_name_explains_its_arguments():
    assert not [fault for name in sorted(PUBLIC) for fault in find_faults(name, PUBLIC[name])]


def test_every_public_method_explains_its_arguments():
    faults = [
        fault
        for owner, kind in PUBLIC.items()
        if inspect.isclass(kind)
        for name, method in list_own_methods(kind)
        for fault in find_faults(f"{owner}.{name}", method)
    ]
    assert not faults, "\n".join(faults)


@pytest.fixture
def no_training(monkeypatch):
    """Fits build one recipe's networks and take no steps, since compiling a step takes seconds."""
    schedule = Recipe.schedule
    monkeypatch.setattr(Recipe, "schedule", lambda self, rows, effort: schedule(self, rows, 0))
    monkeypatch.setattr("moe.fitting.settings.Settings.recipe_names", ["plain"])
    monkeypatch.setattr("moe.fitting.training.make_runner", Mock())
    monkeypatch.setattr("moe.fitting.training.take_mean_loss", Mock(return_value=1.0))


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples(name, no_training, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    documented = EXAMPLES[name]
    names = {name: documented, "keras": keras}
    example = doctest.DocTestParser().get_doctest(documented.__doc__, names, name, None, 0)
    assert not doctest.DocTestRunner(verbose=False).run(example).failed
