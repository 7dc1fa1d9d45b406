PYTHON ?= python3
BIN := .venv/bin
LOWEST := .venv-lowest
# Tables, saved models, the private names, a fit, logging, and commands that save and load a model.
QUICK_TESTS := tests/backend/test_private.py tests/io tests/data/test_pandas.py \
	tests/data/test_invariance.py::test_predictions_ignore_index \
	tests/inspection/test_inspection.py::test_inspect_says_the_rules_and_writes_a_report \
	tests/cli/test_runs.py::test_a_model_that_cannot_be_saved_is_resumed_whatever_ran_since \
	tests/estimators/test_estimators.py::test_saving_and_pickling_keep_every_answer
# The backends, Dask, the batched program of a GPU, and scikit-learn's own checks of an estimator.
EXTRA_TESTS := tests/estimators/test_sklearn.py tests/backend tests/fitting/test_batching.py \
	tests/test_cluster.py
# The layers, the loop and the batched program run again on JAX, less their slowest variants.
JAX_TESTS := tests/layers/test_*layers.py tests/training tests/backend/test_programs.py \
	tests/fitting/test_batching.py -k "not (mixed_float16 or recipes or (would_alone and not sparse) \
	or shape0 or shape2 or one_seed or in_order or nested_mixture_trains or tf_dataset or leaves_open)"
PYTEST := pytest -q --numprocesses 2 --dist loadfile --no-loadscope-reorder

.PHONY: demo docs test test-extras test-lowest lint

demo: .venv/installed
	$(BIN)/moe compare toy

docs: .venv/installed
	$(BIN)/mkdocs build --strict

test: .venv/installed
	$(BIN)/$(PYTEST) $(addprefix --ignore=,$(EXTRA_TESTS))

test-extras: .venv/installed
	$(BIN)/$(PYTEST) $(EXTRA_TESTS)
	KERAS_BACKEND=jax JAX_DISABLE_MOST_OPTIMIZATIONS=1 $(BIN)/$(PYTEST) $(JAX_TESTS)

test-lowest: $(LOWEST)/installed
	$(LOWEST)/bin/$(PYTEST) -W error::FutureWarning -W ignore::DeprecationWarning $(QUICK_TESTS)
	KERAS_BACKEND=jax $(LOWEST)/bin/pytest -q -W ignore::DeprecationWarning \
		tests/fitting/test_batching.py -k "unlike or sparse"

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/installed: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[test,docs]"
	touch $@

# Each "name>=version" in setup.cfg becomes the constraint "name==version".
$(LOWEST)/installed: setup.cfg
	$(PYTHON) -m venv --clear $(LOWEST)
	sed -nE 's/^ +([a-z0-9_-]+)(\[.*\])?>=([0-9.]+).*/\1==\3/p' setup.cfg > $(LOWEST)/lowest.txt
	$(LOWEST)/bin/pip install --quiet --constraint $(LOWEST)/lowest.txt --editable ".[jax,root,fits,excel]" \
		pytest pytest-xdist tables
	touch $@
