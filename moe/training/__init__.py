"""Training: the compiled loop, Langevin sampling, and rows on disk."""

from moe.data.shuffled_file import ShuffledFile
from moe.training.langevin import Langevin
from moe.training.loop import fit

__all__ = ["Langevin", "ShuffledFile", "fit"]
