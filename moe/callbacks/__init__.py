"""Keras callbacks."""

from moe.callbacks.gating_board import GatingBoard

__all__ = ["GatingBoard"]
