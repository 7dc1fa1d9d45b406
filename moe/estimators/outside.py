"""Models from outside the package, each made to answer as an expert."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn.base import clone

from moe import checks
from moe.data.expert_columns import are_probabilities, check_predictions, find_class_order
from moe.data.sample import Sample
from moe.errors import InputError
from moe.estimators.metadata_routing import fit_with_metadata
from moe.estimators.predictor import Table

_KERAS_BATCH = 4_096


@dataclass(frozen=True)
class OutsideExpert:
    """An estimator, a Keras model or a function.

    Attributes:
        outputs: the classes in sorted order, or the targets' names.
        gives_logits, order: how to read class scores that do not say what they are. `adapt`
            settles both.
        unweighted_names: the predictors in `model` that `fit` could not pass `sample_weight` to.
    """

    name: str
    model: Any
    outputs: pd.Index
    classify: bool
    gives_logits: bool = False
    order: NDArray | None = None
    unweighted_names: tuple[str, ...] = ()

    def fit(self, x: Table, y: Any, arguments: dict[str, Any], seed: int) -> "OutsideExpert":
        """A copy whose estimator is trained on these rows, with those `arguments` that it takes."""
        # As in scikit-learn's stacking, classes go by number: some libraries take nothing else.
        outputs = pd.RangeIndex(len(self.outputs)) if self.classify else self.outputs
        y = self.outputs.get_indexer(y) if self.classify else y
        try:
            model = clone(self.model)
            seeds = [k for k, v in model.get_params().items() if v is None and _is_seed(k)]
            model.set_params(**dict.fromkeys(seeds, seed), **self._number_class_weights())
            unweighted_names = tuple(fit_with_metadata(model, x, y, arguments))
        except Exception as error:
            raise self._describe_failure("train", error) from error
        return replace(self, model=model, outputs=outputs, unweighted_names=unweighted_names)

    def adapt(self, x: Table, rows: Sample) -> tuple["OutsideExpert", NDArray]:
        """A trained model as it must be read, going by these rows, and its predictions for them."""
        answer = self._call(x)
        if not self.classify or self._find_labels(answer) is not None:
            return self, self._read(answer)
        is_keras = isinstance(self.model, keras.Layer)
        expert = replace(self, gives_logits=is_keras and not are_probabilities(answer))
        probabilities = expert._read(answer)
        check_predictions(self.name, probabilities, classify=True)
        order = find_class_order(probabilities, rows)
        if (np.diff(order) < 0).any():
            warnings.warn(
                f'The expert "{self.name}" gives its classes in the order '
                f"{checks.listing(self.outputs[np.argsort(order)])}, and is read so. "
                "To set the order, return a data frame with the classes as column names.",
                stacklevel=2,
            )
        return replace(expert, order=order), probabilities[:, order]

    def predict(self, x: Table) -> NDArray:
        """(rows, targets or classes), and NaN where the expert abstains."""
        return self._read(self._call(x))

    def _number_class_weights(self) -> dict[str, dict[int, float]]:
        return {
            name: {self.outputs.get_loc(label): weight for label, weight in value.items()}
            for name, value in self.model.get_params().items()
            if name.endswith("class_weight") and isinstance(value, dict)
            if set(value) <= set(self.outputs)
        }

    def _call(self, x: Table) -> Any:
        """The model's own answer. It gets a copy of the rows, since a function may change them."""
        model = self.model
        methods = ("predict_proba", "decision_function", "predict")[0 if self.classify else 2 :]
        try:
            if isinstance(model, keras.Model):
                answer = model.predict(np.asarray(x, "float32"), _KERAS_BATCH, verbose=0)
            else:
                method = next((name for name in methods if hasattr(model, name)), "__call__")
                answer = getattr(model, method)(x.copy())
                if method == "decision_function":
                    answer = _convert_logits(np.asarray(answer, float))
        except Exception as error:
            raise self._describe_failure("predict", error) from error
        if _is_reordered(answer, x):
            answer = answer.loc[x.index]  # type: ignore[union-attr]
        answer = answer if isinstance(answer, pd.DataFrame) else np.asarray(answer)
        if answer.ndim not in (1, 2) or len(answer) != len(x):
            raise self._describe_shape(answer, len(x))
        return answer

    def _read(self, answer: Any) -> NDArray:
        labels = self._find_labels(answer)
        if self.classify and self._holds_classes(answer):
            answer, labels = self._spread_classes(np.ravel(answer)), self.outputs
        try:
            values = pd.DataFrame(answer).to_numpy(float, na_value=np.nan)
        except (TypeError, ValueError):
            wanted = "probabilities or classes of y" if self.classify else "numbers"
            raise InputError(
                f'The expert "{self.name}" must give {wanted}, not {np.ravel(answer)[0]!r}.'
            ) from None
        if self.gives_logits:
            values = _convert_logits(values)
        if (
            self.classify
            and values.shape[1] == 1
            and len(self.outputs if labels is None else labels) == 2
        ):
            values = np.column_stack([1 - values, values])
        if values.shape[1] != len(self.outputs if labels is None else labels):
            raise self._describe_shape(answer, len(answer))
        if labels is not None:
            if len(unknown := pd.Index(labels).difference(self.outputs, sort=False)):
                raise InputError(
                    f'The expert "{self.name}" has the classes {checks.listing(unknown)}, which y '
                    f"lacks. Those of y are {checks.listing(self.outputs)}."
                )
            frame = pd.DataFrame(values, columns=labels)
            values = frame.reindex(columns=self.outputs, fill_value=0.0).to_numpy()
        values = np.where(np.isfinite(values).all(axis=1)[:, None], values, np.nan)
        return values if self.order is None else values[:, self.order]

    def _find_labels(self, answer: Any) -> Any:
        """The class or target of each of the answer's columns, if the model says."""
        if isinstance(answer, pd.DataFrame) and set(answer) == set(self.outputs):
            return answer.columns
        return getattr(self.model, "classes_", None) if self.classify else None

    def _holds_classes(self, answer: Any) -> bool:
        """Whether the answer names a class for each row. Floats may be probabilities instead."""
        if answer.shape[1:] not in ((), (1,)):
            return False
        values = pd.Series(np.ravel(answer))
        may_be_probability = values.dtype.kind == "f" and set(self.outputs) <= {0, 1}
        return not may_be_probability and bool(values.dropna().isin(self.outputs).all())

    def _spread_classes(self, classes: NDArray) -> NDArray:
        """Each row's class as a probability of 1."""
        places = self.outputs.get_indexer(classes)
        return np.where(places[:, None] < 0, np.nan, np.eye(len(self.outputs))[places])

    def _describe_shape(self, answer: Any, n_rows: int) -> InputError:
        wanted = (n_rows, len(self.outputs)) if len(self.outputs) > 1 else (n_rows,)
        return InputError(f'The expert "{self.name}" must give shape {wanted}, not {answer.shape}.')

    def _describe_failure(self, verb: str, error: Exception) -> Exception:
        """scikit-learn expects a TypeError to stay one."""
        kind = TypeError if isinstance(error, TypeError) else InputError
        return kind(f'The expert "{self.name}" failed to {verb}. {type(error).__name__}: {error}')


def _is_reordered(answer: Any, x: Table) -> bool:
    """Whether it has the rows' own index in another order. Numbers from 0 up mean nothing."""
    if not (isinstance(answer, pd.Series | pd.DataFrame) and isinstance(x, pd.DataFrame)):
        return False
    index = answer.index
    if index.equals(x.index) or index.equals(pd.RangeIndex(len(x))) or len(index) != len(x):
        return False
    return index.is_unique and bool(index.isin(x.index).all())


def _is_seed(parameter: str) -> bool:
    return parameter.rpartition("__")[2] == "random_state"


def _convert_logits(logits: NDArray) -> NDArray:
    """Probabilities. One logit for each row is that of the second of two classes."""
    logits = logits.reshape(len(logits), -1)
    return softmax(np.pad(logits, [(0, 0), (int(logits.shape[1] == 1), 0)]), axis=1)
