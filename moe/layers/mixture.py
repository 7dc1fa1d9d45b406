"""The mixture of experts, as a Keras model that can also be a layer in another."""

import inspect
import itertools
import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import keras
import numpy as np
from keras import ops

from moe import checks
from moe.backend import Tensor, Tree, load_adapter
from moe.backend.forks import check_not_forked, guard_unpickling
from moe.backend.private import get_mask, keeping_masks, runs_op_by_op_on_cpu, set_tensor_attr
from moe.errors import InputError
from moe.layers.committees import Committee
from moe.layers.experts import Experts
from moe.layers.freezing import FreezingModel, call_sublayer, stop_frozen_updates
from moe.layers.inputs import (
    Flattening,
    check_selection,
    expand_mask,
    select_inputs,
    take_first_rows,
)
from moe.layers.manager import Manager
from moe.layers.probabilities import (
    infer_from_outputs,
    infer_from_type,
    read_eager_value,
    warn_if_normalized,
)
from moe.layers.regimes import Regimes, grow_regimes, is_affordable
from moe.layers.routing import make_top_k
from moe.layers.seeds import offset
from moe.layers.sigma import SigmaTracker, ZeroPenalty
from moe.losses import MixtureLoss, combine, safe_log
from moe.parallel import in_parallel
from moe.parts import Parts, attach, parts_of

_LAYER_ARGUMENTS = ("experts", "manager", "backbone", "top_k")
_PREDICTION_BATCH = 2_048
_LONGEST_BATCH, _BATCH_UNITS = 2**15, 2**24
_LARGE_STEP = 2**22


@keras.saving.register_keras_serializable("moe")
class MixtureOfExperts(FreezingModel):
    """A mixture of experts as a Keras model, which can also be a layer in another model.

    It predicts Σᵢ pᵢ(x) yᵢ(x), where yᵢ is the output of expert i and pᵢ is the weight that the
    manager gives it. By default it maps (rows, features) to (rows, units), or to class
    probabilities of shape (rows, n_classes). It does not scale its inputs.

    Compile it with `loss="cooperative"`, `"specialising"` or `"likelihood"`, or with any Keras
    loss. Inside a larger model, use `moe.losses.MixtureLoss`.

    Each row has one gate. Your own experts, manager and backbone get the inputs as they are, be
    they images, sequences, or a list or dict of these. For a gate at each position of a sequence,
    see `MixtureDense`.

    Args:
        n_experts: The number of experts. It is 4 unless `experts` or `manager` implies another.
        hidden: The widths of each expert's hidden layers. With `()` the experts are linear.
        units: The number of targets. It is 1 unless `experts` implies another.
        n_classes: The number of classes, which makes the model a classifier. Labels are class
            numbers or one-hot rows.
        experts: Your own experts, in place of the default ones. Give a list of layers or models
            that each return (rows, ..., units), or one layer that returns (rows, experts, ...,
            units).
        manager: Your own manager, which returns (rows, experts). A `MeanCommittee` or a
            `MedianCommittee` gives a fixed rule instead.
        backbone: A layer or model whose output the experts and the manager both read.
        manager_hidden: The widths of the default manager's hidden layers.
        branches: Above 1, the default manager first chooses among this many groups of experts.
        top_k: How many experts each row uses, or a `TopK` layer with your own settings. By default
            it uses all.
        manager_features: The numbers of the columns that the manager reads. With several inputs,
            they are the numbers or keys of those that it reads.
        expert_features: The same for the experts. If either is set, the backbone serves the experts
            alone.
        activation: The activation function in the default experts' and manager's hidden layers.
        dropout: The share of the default experts' hidden units that are dropped in training.
        from_logits: Whether your own class experts and manager return logits. By default a layer
            returns probabilities if its outputs are non-negative and sum to 1 for any weights and
            inputs, and logits otherwise.
        min_sigma: The least standard deviation σᵢ(x) in the likelihood, in the target's units.
        seed: The seed of the initial weights and of the dropout.

    Examples:
        >>> import numpy as np
        >>> import moe
        >>> x = np.linspace(-1, 1, 64, dtype="float32")[:, None]
        >>> model = moe.MixtureOfExperts(n_experts=2, hidden=())
        >>> model.compile("adam", "specialising")
        >>> history = moe.training.fit(model, x, abs(x), epochs=2, verbose=0)
        >>> tuple(model(x).shape), tuple(model.parts(x).gate.shape)
        ((64, 1), (64, 2))
    """

    def __init__(
        self,
        n_experts: int | None = None,
        hidden: Sequence[int] = (32, 32),
        units: int | None = None,
        *,
        n_classes: int | None = None,
        experts: Any = None,
        manager: Any = None,
        backbone: Any = None,
        manager_hidden: Sequence[int] = (),
        branches: int = 1,
        top_k: Any = None,
        manager_features: Sequence[int | str] | None = None,
        expert_features: Sequence[int | str] | None = None,
        activation: Any = "relu",
        dropout: float = 0.0,
        from_logits: bool | None = None,
        min_sigma: float = 1e-3,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if n_classes is not None and units not in (None, n_classes):
            raise InputError("Give units for regression or n_classes for classification, not both.")
        self.n_classes = None if n_classes is None else checks.count("n_classes", n_classes, 2)
        self.units: Any = n_classes or (None if units is None else checks.count("units", units))
        self.from_logits = from_logits
        self.min_sigma = checks.positive("min_sigma", min_sigma)
        self.seed = seed
        self._chose_xla = self._step_has_xla = self._flattens_sequences = False
        self._probability_layer_indices: frozenset[int] = frozenset()
        self._has_checked_logits = False
        self._sigma_tracker = SigmaTracker()
        has_user_layers = any(layer is not None for layer in (experts, manager, backbone))
        self._n_position_axes = 0
        self.n_experts = _count_experts(n_experts, experts, manager)
        shared = {"activation": activation, "dtype": self.dtype_policy}
        # With user layers, all sublayers stay trainable, so that `is_frozen_container` holds.
        shared["trainable"] = self.trainable or has_user_layers
        if experts is None:
            experts = Experts(
                self.n_experts,
                hidden,
                self.units or 1,
                dropout=dropout,
                seed=offset(seed, 0),
                name="experts",
                **shared,
            )
        if manager is None:
            shared |= {"branches": branches, "seed": offset(seed, 1), "name": "manager"}
            manager = Manager(self.n_experts, manager_hidden, **shared)
        elif branches != 1:
            raise InputError("branches shapes the default manager. Give it to your own Manager.")
        self.top_k: Any = make_top_k(top_k, self.n_experts, offset(seed, 2))
        if self.top_k is not None and isinstance(manager, Committee):
            raise InputError("top_k needs a manager that learns, not a committee.")
        self.manager_features = check_selection("manager_features", manager_features)
        self.expert_features = check_selection("expert_features", expert_features)
        self.backbone = backbone
        self.experts: Any = list(experts) if isinstance(experts, list | tuple) else experts
        self.manager = manager

    @property
    def has_default_weights(self) -> bool:
        """Whether the weights are yet to be created, by the default initializers.

        Only then does `fit` call `start_apart`, which replaces the weights.
        """
        layers = [self, self.manager, *keras.tree.flatten(self.experts)]
        has_dense_options = isinstance(self.experts, Experts) and self.experts.get_dense_config()
        return not (has_dense_options or any(layer.built for layer in layers))

    def build(self, input_shape: Any) -> None:
        inputs = self._make_symbolic_inputs(input_shape)
        features, managers = self._split_inputs(inputs, training=False)
        self._check_no_sequence(features)
        self._flatten_features, self._flatten_managers = Flattening(features), Flattening(managers)
        width = self._flatten_features.width
        *positions, self.units = self._check_outputs(self._call_experts(features, False))
        self._n_position_axes = len(positions)
        if not isinstance(self.manager, Committee):
            gate = self.manager(self._read_for(self.manager, managers, self._flatten_managers))
            if tuple(gate.shape[1:]) != (self.n_experts,):
                raise InputError(
                    f"The manager must give (rows, {self.n_experts}), a column for each expert, "
                    f"not {gate.shape}. For a gate at each position, use MixtureDense."
                )
        else:
            self.manager.build((None, self.n_experts, self.units))
        self._probability_layer_indices = frozenset(
            index
            for index, layer in enumerate(self._list_softmax_sources())
            if self._returns_probabilities(layer, inputs)
        )
        if self.n_classes is None:
            heads = self.n_experts * self.units
            add_zeros = partial(self.add_weight, initializer="zeros", regularizer=ZeroPenalty())
            self.sigma_kernel = add_zeros((width, heads), name="sigma_kernel")
            self.sigma_bias = add_zeros((heads,), name="sigma_bias")

    def call(self, inputs: Tensor, training: bool = False, every_expert: bool = False) -> Tensor:
        check_not_forked()
        with stop_frozen_updates(self) if training else nullcontext():
            prediction, parts = self._compute_parts(inputs, training, every_expert)
        if training and self.trainable:
            self._sigma_tracker.loss_names = parts.loss_names
        if parts.mask is not None:
            set_tensor_attr(prediction, "_keras_mask", parts.mask)
        return attach(prediction, parts)

    def _compute_parts(
        self, inputs: Tree, training: bool, every_expert: bool
    ) -> tuple[Tensor, Parts]:
        features, managers = self._split_inputs(inputs, training)
        sparse = {}
        if not isinstance(self.manager, Committee):
            managers = self._read_for(self.manager, managers, self._flatten_managers)
            with keeping_masks(managers):
                log_gate = self._log_gate(managers, training)
            gate = ops.exp(log_gate)
        if self.top_k is not None:
            choice, gate, log_gate = self.top_k(log_gate, training=training)
            if isinstance(self.experts, Experts) and not every_expert:
                sparse = {"choice": choice}
        raw = self._call_experts(features, training, **sparse)
        log_sigma = log_outputs = None
        if self.n_classes is None:
            outputs = self._stack(raw)
            # Experts may take lengths that σ's head cannot, and only the likelihood needs it.
            if self._flatten_features.fits(features):
                log_sigma = self._log_sigma(
                    self._flatten_features(features, self.compute_dtype), raw
                )
        else:
            layers = keras.tree.flatten(self.experts)
            log_outputs = self._stack(
                [self._log_probabilities(*pair) for pair in zip(layers, raw, strict=True)]
            )
            outputs = ops.exp(log_outputs)
        if isinstance(self.manager, Committee):
            gate = ops.mean(
                self.manager.contributions(outputs), tuple(range(2, len(outputs.shape)))
            )
            log_gate = safe_log(gate)
            prediction = self.manager.call(outputs)
            if self.n_classes is not None:
                prediction = ops.maximum(prediction, 1e-30)
                prediction = prediction / ops.sum(prediction, axis=-1, keepdims=True)
        else:
            prediction = combine(outputs, gate)
        mask = self._find_output_mask(raw, prediction)
        return prediction, Parts(gate, log_gate, outputs, log_sigma, log_outputs, mask)

    def parts(self, inputs: Tensor, every_expert: bool = True) -> Parts:
        """Compute the gate, the experts' outputs and their standard deviations for one batch.

        Args:
            inputs: A batch, as the model takes it.
            every_expert: Under `top_k`, whether the experts with no weight are computed too.

        Returns:
            An object with the tensors `gate` and `log_gate`, of shape (rows, experts), and
            `outputs`, of shape (rows, experts, ..., units). A regressor also has `log_sigma`, of
            shape (rows, experts, units), and a classifier has `log_outputs`. Only the likelihood
            trains σ, so `log_sigma` is None after training with another loss.
        """
        parts = parts_of(self(inputs, training=False, every_expert=every_expert))
        assert parts is not None
        # Inside a traced function, the caller may be computing the loss that trains σ.
        if read_eager_value(parts.log_sigma) is not None and not self._is_sigma_valid():
            return replace(parts, log_sigma=None)
        return parts

    def _is_sigma_valid(self) -> bool:
        return self._sigma_tracker.is_sigma_valid(self.sigma_kernel)

    def compute_loss(
        self,
        x: Tree = None,
        y: Tree = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        # A subclass may add a likelihood of its own, so its loss counts as unknown.
        if type(self) is MixtureOfExperts and (parts := parts_of(y_pred)) is not None:
            parts.loss_names.add("compiled")
        return super().compute_loss(x, y, y_pred, sample_weight, training)

    def start_apart(self, x: Any, y: Any, sample_weight: Any = None) -> None:
        """Build the model, and initialise each linear expert on a different part of the rows.

        From a random start, one expert often takes every row before the experts have come to
        differ. `fit` calls this method if `has_default_weights` is true. A model that is not a
        regressor with linear experts and a linear manager is only built.

        Args:
            x: The features, of shape (rows, features).
            y: The targets, of shape (rows,) or (rows, units).
            sample_weight: The weight of each row, of shape (rows,).
        """
        if not self.built:
            self.build((None, *np.shape(x)[1:]))
        linear = (
            self.backbone is None
            and self.n_classes is None
            and self.trainable
            and all(
                isinstance(layer, kind) and not layer.hidden and layer.trainable
                for layer, kind in ((self.experts, Experts), (self.manager, Manager))
            )
        )
        if not (linear and self.experts.use_bias) or np.size(y) != len(x) * self.units:
            return
        x, y = np.reshape(x, (len(x), -1)), np.reshape(y, (len(x), -1))
        if (
            is_affordable(self.n_experts, x.shape[1])
            and np.isfinite(x).all()
            and np.isfinite(y).all()
        ):
            columns = (self.expert_features, self.manager_features)
            growing = grow_regimes(x, y, sample_weight, self.seed or 0, *columns)
            self._start_from(next(itertools.islice(growing, self.n_experts - 1, None)))

    def _start_from(self, found: Regimes) -> None:
        found = found.in_branches(self.manager.branches)
        own, managers = (
            list(c) if c else slice(-1) for c in (self.expert_features, self.manager_features)
        )
        self.experts.set_weights([found.experts[:, own], found.experts[:, -1:]])
        self.manager.set_weights([found.manager[managers], found.manager[-1]])
        self.sigma_bias.assign(np.log(found.sigma).ravel())

    def predict(self, x: Any, batch_size: int | None = None, *args: Any, **kwargs: Any) -> Any:
        check_not_forked()
        self._check_logits_on_sample(x)
        # Keras's default of 32 rows spends nearly all the time between batches.
        if not (
            self._has_only_own_layers
            and batch_size is None
            and hasattr(x, "__array__")
            and np.ndim(x) == 2
        ):
            return super().predict(x, batch_size, *args, **kwargs)
        plain = not args and set(kwargs) <= {"verbose"} and kwargs.get("verbose") not in (1, 2)
        if not (plain and len(x) and self.built and keras.backend.backend() == "tensorflow"):
            return super().predict(x, _PREDICTION_BATCH, *args, **kwargs)
        x = np.asarray(x, keras.config.floatx())
        # Narrow experts are done with a batch sooner than Python can hand over the next.
        units = self.n_experts * max((*self.experts.hidden, self.units))
        long = int(np.clip(_BATCH_UNITS // units, _PREDICTION_BATCH, _LONGEST_BATCH))
        whole = len(x) // long * long
        starts = [*range(0, whole, long), *range(whole, len(x), _PREDICTION_BATCH)]
        first, *rest = np.split(x, starts[1:])
        # The first batch goes alone, so that one thread traces.
        return np.concatenate(
            [self._predict_padded(first), *in_parallel(self._predict_padded, rest)]
        )

    def _predict_padded(self, batch: Any) -> Any:
        """`predict_on_batch` at one of a few sizes, since XLA compiles again for each."""
        size = next((s for s in (16, 256, _PREDICTION_BATCH) if s >= len(batch)), len(batch))
        padded = batch if size == len(batch) else np.resize(batch, (size, batch.shape[1]))
        return self.predict_on_batch(padded)[: len(batch)]

    @property
    def _has_only_own_layers(self) -> bool:
        """Whether it is made of the package's layers alone, whose needs are known."""
        manager = isinstance(self.manager, Manager | Committee)
        return manager and self.backbone is None and isinstance(self.experts, Experts)

    def fit(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        check_not_forked()
        arguments = inspect.signature(super().fit).bind(x, y, *args, **kwargs).arguments
        if self.has_default_weights and hasattr(x, "__array__") and y is not None:
            # Keras validates on the last rows, which the start must not see.
            end = int(len(x) * (1 - (arguments.get("validation_split") or 0)))
            given = (x, y, arguments.get("sample_weight"))
            self.start_apart(*(a if a is None else np.asarray(a)[:end] for a in given))
        self.build_for_dataset(x)
        self._check_logits_on_sample(x)
        if self._chose_xla and self.jit_compile:
            self._choose_step(arguments.get("batch_size"))
        return super().fit(x, y, *args, **kwargs)

    def build_for_dataset(self, dataset: Any) -> None:
        """Build for a `tf.data.Dataset`, whose open lengths its first batch would not show.

        Args:
            dataset: of batches (x, y). For anything else, and on a built model, nothing happens.
        """
        if not self.built and isinstance(specs := getattr(dataset, "element_spec", None), tuple):
            self.build(keras.tree.map_structure(lambda spec: tuple(spec.shape), specs[0]))

    def _choose_step(self, batch_size: int | None) -> None:
        """Leave XLA out of large steps on a CPU, where TensorFlow's own products are faster."""
        products = (batch_size or 32) * max(self.experts.hidden, default=0) ** 2
        large = self.experts.is_wide and self.top_k is None and products >= _LARGE_STEP
        self.jit_compile = not (large and runs_op_by_op_on_cpu())
        self.make_train_function(force=self.jit_compile != self._step_has_xla)
        self._step_has_xla, self.jit_compile = self.jit_compile, True

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        check_not_forked()
        return super().evaluate(*args, **kwargs)

    def predict_on_batch(self, x: Any) -> Any:
        check_not_forked()
        return super().predict_on_batch(x)

    def compile(self, optimizer: Any = "adam", loss: Any = "cooperative", **kwargs: Any) -> None:
        if isinstance(loss, str):
            try:
                keras.losses.get(loss)
            except ValueError:
                loss = MixtureLoss(loss)
        # On a CPU Keras would leave XLA off, which takes twice as long over stacked experts.
        known = (
            self._has_only_own_layers
            and isinstance(loss, str | MixtureLoss)
            and not kwargs.get("run_eagerly")
        )
        open_choice = known and "jit_compile" not in kwargs
        self._chose_xla = self._step_has_xla = (
            open_choice
            and keras.backend.backend() == "tensorflow"
            and load_adapter().supports_xla()
        )
        if self._chose_xla:
            kwargs["jit_compile"] = True
        super().compile(optimizer=optimizer, loss=loss, **kwargs)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.built and self.optimizer is not None:
            self.optimizer.build(self.trainable_variables)

    def compute_output_shape(self, input_shape: Any) -> tuple[Any, ...]:
        if not self.built:
            self.build(input_shape)
        batch_sizes: list[int | None] = []
        keras.tree.map_shape_structure(lambda shape: batch_sizes.append(shape[0]), input_shape)
        shape = self.compute_output_spec(self._make_symbolic_inputs(input_shape)).shape
        return (batch_sizes[0], *shape[1:])

    def compute_output_spec(self, inputs: Any, **_: Any) -> Tensor:
        shape: tuple[int | None, ...] = (self.units,)
        if self._n_position_axes:
            features = self._split_inputs(inputs, training=False)[0]
            shape = self._check_outputs(self._call_experts(features, False))
        rows = keras.tree.flatten(inputs)[0].shape[0]
        return keras.KerasTensor((rows, *shape), self.variable_dtype)

    def compute_mask(self, inputs: Tree, previous_mask: Tree = None) -> Tensor:
        """If the experts give no mask, pass on the only input mask that has the outputs' rank."""
        masks = [mask for mask in keras.tree.flatten(previous_mask) if mask is not None]
        masks = [mask for mask in masks if len(mask.shape) == 1 + self._n_position_axes]
        return masks[0] if self._n_position_axes and len(masks) == 1 else None

    def __reduce__(self) -> Any:
        return guard_unpickling(self, *super().__reduce__())

    def get_config(self) -> dict[str, Any]:
        layers = {name: getattr(self, name) for name in _LAYER_ARGUMENTS}
        config = {
            "name": self.name,
            "trainable": self.trainable,
            "dtype": keras.dtype_policies.serialize(self.dtype_policy),
            "n_experts": self.n_experts,
            "units": self.units,
            "n_classes": self.n_classes,
            "from_logits": self.from_logits,
            "min_sigma": self.min_sigma,
            "seed": self.seed,
            "manager_features": self.manager_features,
            "expert_features": self.expert_features,
            **keras.saving.serialize_keras_object(layers),
        }
        if self.activity_regularizer is not None:
            config["activity_regularizer"] = keras.regularizers.serialize(self.activity_regularizer)
        if not self.autocast:
            config["autocast"] = False
        if self._flattens_sequences:
            config["flattens_sequences"] = True
        return config

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "MixtureOfExperts":
        layers = keras.saving.deserialize_keras_object({n: config[n] for n in _LAYER_ARGUMENTS})
        arguments = {**config, **layers}
        flattens_sequences = arguments.pop("flattens_sequences", False)
        model = cls(**arguments)
        model._flattens_sequences = flattens_sequences
        return model

    def get_build_config(self) -> dict[str, Any] | None:
        config = super().get_build_config()
        if config and self._sigma_tracker.loss_names:
            return {**config, "loss_names": sorted(self._sigma_tracker.loss_names)}
        return config

    def build_from_config(self, config: dict[str, Any] | None) -> None:
        config = dict(config or {})
        if loss_names := config.pop("loss_names", None):
            self._sigma_tracker.loss_names = set(loss_names)
        # Only version 0.1 built the default experts on a sequence, which it flattened.
        if "input_shape" in config:
            inputs = self._make_symbolic_inputs(config["input_shape"])
            self._flattens_sequences |= self._is_unflattened_sequence(inputs)
        super().build_from_config(config)

    def load_own_variables(self, store: Any) -> None:
        super().load_own_variables(store)
        self._sigma_tracker.loss_names = self._sigma_tracker.loss_names or set()

    def _make_symbolic_inputs(self, input_shape: Any) -> Tree:
        return keras.tree.map_shape_structure(
            lambda shape: keras.KerasTensor((None, *shape[1:]), self.compute_dtype), input_shape
        )

    def _split_inputs(self, inputs: Tensor, training: bool) -> tuple[Tensor, Tensor]:
        """What the experts read, and what the manager reads."""
        features = select_inputs("expert_features", self.expert_features, inputs)
        if self.backbone is not None:
            features = call_sublayer(self.backbone, features, training)
        if self.expert_features is None and self.manager_features is None:
            return features, features
        return features, select_inputs("manager_features", self.manager_features, inputs)

    def _read_for(self, layer: Any, inputs: Tree, flatten: Flattening) -> Tree:
        """The package's own layers read rows of numbers; a user's get the inputs whole."""
        is_own = isinstance(layer, Experts | Manager)
        return flatten(inputs, self.compute_dtype) if is_own else inputs

    def _call_experts(self, features: Tree, training: bool, **sparse: Tensor) -> list[Tensor]:
        outputs = []
        for expert in keras.tree.flatten(self.experts):
            given = self._read_for(expert, features, self._flatten_features)
            with keeping_masks(given):
                outputs.append(call_sublayer(expert, given, training, **sparse))
        return outputs

    def _is_unflattened_sequence(self, features: Tree) -> bool:
        is_plain = isinstance(self.experts, Experts) and self.backbone is None
        return is_plain and len(getattr(features, "shape", ())) > 2

    def _check_no_sequence(self, features: Tree) -> None:
        """Refuse to flatten a sequence, which the user may have meant to keep."""
        if self._is_unflattened_sequence(features) and not self._flattens_sequences:
            raise InputError(
                f"The default experts need inputs of shape (rows, features), not {features.shape}. "
                "For an answer at each position, use moe.layers.MixtureDense. For one answer a "
                "row, give a backbone, such as keras.layers.Flatten(), or experts of your own."
            )

    def _check_outputs(self, outputs: list[Tensor]) -> tuple[Any, ...]:
        """The shape of one expert's output for one row."""
        if any(map(keras.tree.is_nested, outputs)):
            raise InputError("Each of the experts must give one tensor, not a list or a dict.")
        shapes = list(dict.fromkeys(tuple(output.shape[1:]) for output in outputs))
        lead = () if isinstance(self.experts, list) else (self.n_experts,)
        *positions, units = shapes[0][len(lead) :] or (1,)
        expected = (*positions, self.units or units or 1)
        if shapes != [(*lead, *expected)]:
            raise InputError(
                f"Each row of the experts' outputs must have shape {(*lead, *expected)}, not "
                f"{checks.listing(shapes)}. Check their last layers, units and n_classes."
            )
        return expected

    def _find_output_mask(self, outputs: list[Tensor], prediction: Tensor) -> Tensor:
        """The positions that no expert masks."""
        if not (self._n_position_axes and isinstance(self.experts, list)):
            return None
        masks = [
            expand_mask(mask, prediction) for mask in map(get_mask, outputs) if mask is not None
        ]
        return reduce(ops.logical_and, masks) if masks else None

    def _cast_up(self, tensor: Tensor) -> Tensor:
        """In full precision: squared errors and small probabilities do not fit in 16 bits."""
        return ops.cast(tensor, self.variable_dtype)

    def _stack(self, outputs: list[Tensor]) -> Tensor:
        outputs = [self._cast_up(output) for output in outputs]
        return ops.stack(outputs, axis=1) if isinstance(self.experts, list) else outputs[0]

    def _log_gate(self, features: Tensor, training: bool) -> Tensor:
        if isinstance(self.manager, Manager):
            return self._cast_up(self.manager(features, log=True, training=training))
        return self._log_probabilities(
            self.manager, call_sublayer(self.manager, features, training)
        )

    def _list_softmax_sources(self) -> list[keras.Layer]:
        """The manager and the class experts, whose outputs are logits or probabilities."""
        managers = [] if isinstance(self.manager, Committee) else [self.manager]
        return managers + ([] if self.n_classes is None else keras.tree.flatten(self.experts))

    def _returns_probabilities(self, layer: keras.Layer, inputs: Tree) -> bool:
        if self.from_logits is not None and not isinstance(layer, Experts):
            return not self.from_logits
        if isinstance(layer, MixtureOfExperts) and layer.n_classes is not None:
            return True
        if (is_probabilities := infer_from_type(layer)) is not None:
            return is_probabilities

        def call_layer(batch: Tree) -> Tensor:
            features, managers = self._split_inputs(batch, training=False)
            return layer(managers if layer is self.manager else features, training=False)

        layers = [layer] if self.backbone is None else [layer, self.backbone]
        variables = [v for one in layers for v in (*one.variables, *one.metrics_variables)]
        return infer_from_outputs(call_layer, inputs, variables, layer.name)

    def _check_logits_on_sample(self, x: Any) -> None:
        """Run the first rows eagerly, so that `_log_probabilities` can check their values."""
        if self._has_checked_logits or self.from_logits is not None:
            return
        layers = self._list_softmax_sources()
        has_user_layers = any(not isinstance(layer, Experts | Manager) for layer in layers)
        if has_user_layers and (batch := take_first_rows(x, 8)) is not None:
            self(batch)
            self._has_checked_logits = True

    def _log_probabilities(self, layer: Any, output: Tensor) -> Tensor:
        if self._list_softmax_sources().index(layer) in self._probability_layer_indices:
            return ops.log_softmax(ops.log(self._cast_up(output) + 1e-30))
        if self.from_logits is None and not isinstance(layer, Experts):
            warn_if_normalized(output, layer.name)
        return ops.log_softmax(self._cast_up(output))

    def _log_sigma(self, features: Tensor, outputs: list[Tensor]) -> Tensor:
        head = ops.matmul(ops.cast(features, self.compute_dtype), self.sigma_kernel)
        head = ops.reshape(self._cast_up(head + self.sigma_bias), (-1, self.n_experts, self.units))
        inner = [parts_of(output) for output in outputs]
        if all(parts is not None and parts.log_sigma is not None for parts in inner):
            # Experts that are mixtures bring a σ of their own, which the head only corrects.
            head = head + self._stack([combine(p.log_sigma, p.gate) for p in inner if p])
        return self._bound_log_sigma(head)

    def _bound_log_sigma(self, log_sigma: Tensor) -> Tensor:
        floor = math.log(self.min_sigma)
        return floor + ops.softplus(log_sigma - floor)


def _count_experts(n_experts: int | None, experts: Any, manager: Any) -> int:
    listed = isinstance(experts, list | tuple)
    counts = {
        "n_experts": n_experts,
        "experts": len(experts) if listed else getattr(experts, "n_experts", None),
        "manager": manager.n_experts if isinstance(manager, Manager) else None,
    }
    given = {name: checks.count(name, n) for name, n in counts.items() if n is not None}
    if len(set(given.values())) > 1:
        said = " but ".join(f"{name} has {n}" for name, n in given.items())
        raise InputError(f"The number of experts must agree: {said}.")
    return next(iter(given.values()), 4)
