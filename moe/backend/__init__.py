"""What differs between TensorFlow and JAX. Importing this package loads neither, nor Keras."""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias, cast

from moe.errors import InputError

if TYPE_CHECKING:
    import keras
    from numpy.typing import NDArray

BACKENDS = ("tensorflow", "jax")

Tensor: TypeAlias = Any
# Tensors or arrays, in any nesting of lists, tuples and dicts.
Tree: TypeAlias = Any


class Step(NamedTuple):
    """A model's step on one batch.

    Attributes:
        variables: those that the step takes and returns by value.
        function: gives their new values, and the step's logs, from the old ones and a batch.
    """

    variables: list["keras.Variable"]
    function: Callable[[list[Tensor], Tree], tuple[list[Tensor], dict[str, Tensor]]]


class Adapter(Protocol):
    """What the module for each backend provides."""

    def has_gpu(self) -> bool:
        """Whether compiled programs run on an accelerator."""

    def supports_xla(self) -> bool:
        """Whether XLA can compile for the device that holds a Keras model's weights."""

    def needs_fixed_shapes(self) -> bool:
        """Whether a program must be compiled again for each number of rows."""

    def place(self, array: "NDArray") -> Tensor:
        """Put an array where programs read it without a copy."""

    def vectorize(self, function: Callable[[Tree], Tree], stacked: Tree) -> Tree:
        """Apply a function to every row of the stacked arguments at once."""

    def make_step(self, model: "keras.Model", training: bool) -> Step:
        """Wrap the model's own `train_step` or `test_step`."""

    def make_stateless_step(self, model: "keras.Model") -> Step:
        """A training step that takes every variable by value, and so serves any like model."""

    def compile_step(self, function: Callable[..., Tree], arguments: Tree) -> Callable[..., Tree]:
        """Compile a function that calls `make_step`'s, for arguments shaped like these."""

    def compile_stateless(
        self, function: Callable[..., Tree], arguments: Tree, any_rows: bool, name: str
    ) -> Callable[..., Tree]:
        """Compile a function that reads no variable, with products in full float32.

        The program keeps no reference to the function, and its memory is freed with it.

        Args:
            any_rows: the length of the last argument may vary. See `needs_fixed_shapes`.
            name: equal only for functions that compute the same, in any process.
        """


def load_adapter() -> Adapter:
    """The module for the backend that Keras runs on."""
    name = import_module("keras").backend.backend()
    if name not in BACKENDS:
        raise InputError(
            f"moe's training loop and estimators do not run on Keras's {name} backend. Set "
            "KERAS_BACKEND to tensorflow or jax, or train the layers with model.fit."
        )
    return cast(Adapter, import_module(f"moe.backend.{name}_adapter"))
