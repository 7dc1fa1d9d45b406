import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest

import moe
from moe.backend import load_adapter, programs
from moe.backend.programs import Program
from moe.fitting.components import Forward
from moe.fitting.design import Design
from moe.fitting.recipes import RECIPES
from moe.training import fit

DESIGN = Design(3, 3, 1, False, 0.01, 4, (8, 8), ())


@pytest.fixture
def compiled(monkeypatch):
    """Weak references to the shared programs that are compiled, from an empty cache."""
    adapter, made = load_adapter(), []
    compile_stateless = adapter.compile_stateless

    def record(*arguments):
        program = compile_stateless(*arguments)
        made.append(weakref.ref(program))
        return program

    monkeypatch.setattr(adapter, "compile_stateless", record)
    monkeypatch.setattr(programs, "_shared", type(programs._shared)())
    return made


def test_networks_differ_in_architecture_wherever_they_compute_differently():
    changes = [{}, {"top_k": 1}, {"top_k": 2}, {"dropout": 0.1}, {"dropout": 0.4}]
    changes += [{"min_sigma": 0.1}, {"manager_columns": (0,)}, {"manager_columns": (1,)}]
    networks = [replace(DESIGN, **change).build(RECIPES["plain"], 0) for change in changes]
    assert len({network.describe_architecture() for network in networks}) == len(changes)


def test_like_networks_share_a_program_and_keep_their_own_answers(compiled, rng):
    x = rng.normal(size=(5, 3)).astype("float32")
    for seed, recipe in enumerate(RECIPES.values()):
        network = DESIGN.build(recipe, seed)
        found = Forward(network)(network.get_vector()[None], x)
        np.testing.assert_allclose(found.predictions[:, 0], network(x), atol=1e-6)
    assert len(compiled) == 1


def test_a_users_models_share_no_program(rng):
    x = rng.normal(size=(5, 3)).astype("float32")
    for activation in (lambda v: v, lambda v: 2 * v):
        model = moe.layers.Network(2, (4,), activation=activation, seed=0)
        model.build((None, 3))
        model.use_loss("cooperative")
        model.compile("sgd", None)
        expected = np.mean(np.square(model(x)))
        history = fit(model, x, np.zeros((5, 1)), verbose=0).history
        assert history["loss"] == pytest.approx([expected], rel=1e-5)


def test_programs_are_freed_once_they_leave_the_cache_and_nobody_holds_them(compiled, monkeypatch):
    monkeypatch.setattr(programs, "_MOST_SHARED", 2)
    ones, held = np.ones(2, "float32"), Program(lambda x: -x, "held")
    held(ones)
    for factor in range(4):
        found = Program(lambda x, factor=factor: factor * x, str(factor))(ones)
        assert np.asarray(found).tolist() == [factor] * 2
    gc.collect()
    assert [program() is not None for program in compiled] == [True, False, False, True, True]
    assert np.asarray(held(ones)).tolist() == [-1, -1] and len(compiled) == 5
