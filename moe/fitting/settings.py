"""What a fitting procedure takes, and what it gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from moe.errors import InputError
from moe.fitting.design import Design
from moe.fitting.pooling import Pooling
from moe.fitting.recipes import RECIPES
from moe.layers import Ensemble, Network
from moe.layers.seeds import offset

if TYPE_CHECKING:
    from moe.fitting.watching import Watch


@dataclass(frozen=True)
class Settings:
    """What all networks of one fit share. Each network has a number, for its seed.

    Attributes:
        recipe: a name in `RECIPES`, or "auto" to try them all.
        watch: follows one network in TensorBoard.
        on_done: is called as each network, or each batch of them, has trained.
        checkpoint_dir: a folder in which each network's training is saved as it goes.
    """

    design: Design
    loss: str
    recipe: str
    effort: float
    seed: int
    watch: "Watch | None" = None
    on_done: Callable[[], object] | None = None
    checkpoint_dir: Path | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "watch": None, "on_done": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A worker that cannot see the folder of checkpoints keeps none."""
        folder = state["checkpoint_dir"]
        vars(self).update(state, checkpoint_dir=folder if folder and folder.is_dir() else None)

    @property
    def recipe_names(self) -> list[str]:
        """Those to try. Only a network with regions has a linear model of its own."""
        names = [n for n, r in RECIPES.items() if self.design.partition or not r.linear]
        if self.recipe not in ("auto", *names):
            raise InputError(
                f'recipe="{self.recipe}" is for the default mixture. For linear experts or '
                "members, use hidden=()."
            )
        return names if self.recipe == "auto" else [self.recipe]

    def derive_seed(self, number: int) -> int:
        return offset(self.seed, number) or 0

    def make_pooling(self, shares: Sequence[float], like: Network) -> Pooling:
        """The average, with these shares, of networks like this one. It is not yet calibrated."""
        return Pooling.of(shares, like.n_experts, like.n_components, self.loss == "cooperative")


@dataclass(frozen=True)
class Fitted:
    """Trained networks. `findings` is what the fit learned about itself, as plain data."""

    ensemble: Ensemble
    pooling: Pooling
    recipe: str = ""
    findings: dict[str, Any] = field(default_factory=dict)

    def inherit_from(self, original: "Fitted") -> "Fitted":
        """Copy this fine-tuned model with the recipe and the tilt of the model it started from."""
        pooling = replace(self.pooling, tilt=original.pooling.tilt)
        return replace(self, pooling=pooling, recipe=original.recipe)


def make_ensemble(networks: Sequence[Network]) -> Ensemble:
    return Ensemble.of(networks[0], np.array([network.get_vector() for network in networks]))
