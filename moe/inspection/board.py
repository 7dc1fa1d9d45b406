"""A gate's history and its account in TensorBoard.

TensorBoard sorts its cards by tag, so those under `answer/` come first, and the details under
`gate/` after them.
"""

import re
import threading
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from moe.files import PathLike, new_run_folder
from moe.inspection import leads
from moe.inspection.account import Account
from moe.inspection.cards import Paragraph, draw_cards
from moe.inspection.events import RunLog, as_markdown
from moe.inspection.maps import draw_film
from moe.inspection.regions import format_share
from moe.inspection.style import GREY, colours
from moe.inspection.view import GateView

# TensorBoard keeps this many images of a tag, and drops others at random.
_FRAMES = 10
_FRAMES_OF_OTHERS = 8
_MOST_EXPERTS = 32

# Matplotlib's fonts are shared between threads.
_drawing = threading.Lock()


class Frame(NamedTuple):
    """The gate at one step of training, on the rows that the final view shows."""

    step: int
    caption: str
    gate: NDArray


def unused_folder(logdir: PathLike) -> Path:
    """The folder itself or, if it holds an earlier run's logs, a new one inside it."""
    used = any(Path(logdir).glob("events.out.tfevents.*"))
    return new_run_folder(logdir) if used else Path(logdir)


def is_due(epoch: int, each_doubling: int = 4) -> bool:
    """Whether to log this epoch. All the first ones are, and then so many in each doubling."""
    return epoch % 2 ** max(0, (epoch // each_doubling).bit_length() - 1) == 0


class GateLog:
    """Writes one gate to one run.

    Args:
        expert_names: by default they go by number.
        layer: a name that follows the first part of every tag.
        is_subject: whether this is the gate that the logs are about. Only then does it get the
            answer's cards, the figures of detail, and curves for each expert.
    """

    def __init__(
        self,
        run: RunLog,
        expert_names: Sequence[str] | None = None,
        layer: str = "",
        is_subject: bool = True,
    ) -> None:
        self.run, self.expert_names, self.is_subject = run, expert_names, is_subject
        self._gate, self._answer = (f"{part}/{layer}".rstrip("/") for part in ("gate", "answer"))
        self._frames: list[Frame] = []

    def add_scalars(self, step: int, values: Mapping[str, float], description: str = "") -> None:
        tagged = {f"{self._gate}/{tag}": float(value) for tag, value in values.items()}
        self.run.scalars(tagged, step, description)

    def add_frame(self, frame: Frame, shares: NDArray) -> None:
        """Log the gate's curves now, and keep the frame for the film."""
        self._frames.append(frame)
        self._add_curves(frame.step, frame.gate, shares)

    def add_view(self, step: int, caption: str, view: GateView) -> None:
        """As `add_frame`, with curves over all the view's rows."""
        self._frames.append(Frame(step, caption, view.gate[view.shown]))
        self._add_curves(step, view.gate, view.row_shares)

    def finish(self, step: int, account: Account) -> None:
        """Log the finished model as the last step: its words, its film and its figures."""
        view = account.view
        if self._frames:
            self._add_curves(step, view.gate, view.row_shares)
        self._add_text(step, account)
        if self.run.stopped:
            return
        with _drawing:
            if self.is_subject:
                self._add_cards(step, account)
            self.add_pictures(step, account)

    def add_pictures(self, step: int, account: Account) -> None:
        view = account.view
        if view.n_experts > 1:
            last = Frame(step, "the finished model", view.gate[view.shown])
            most = _FRAMES if self.is_subject else _FRAMES_OF_OTHERS
            frames = _choose_frames([*self._frames, last], most)
            film = draw_film(view, [(frame.caption, frame.gate) for frame in frames])
            for frame, png in zip(frames, film, strict=True):
                self.run.image(f"{self._gate}/regions", png, frame.step)
                if self.is_subject:
                    self.run.image(f"{self._answer}/2_regions", png, frame.step)
        for name, picture in account.pictures.items() if self.is_subject else ():
            if name != "regions":
                self.run.image(f"{self._gate}/{name}", picture.png, step)

    def _add_curves(self, step: int, gate: NDArray, shares: NDArray) -> None:
        if gate.shape[1] == 1:
            return
        usage, names = shares @ gate, self.expert_names
        names = names or [f"expert_{k}" for k in range(len(usage))]
        experts = list(enumerate(names[:_MOST_EXPERTS])) if self.is_subject else []
        values = {f"usage/{name}": usage[k] for k, name in experts}
        values["entropy"] = leads.measure_entropy(gate, shares)
        values["effective_experts"] = leads.count_effective_experts(usage)
        self.add_scalars(step, values)
        self.run.histograms({f"{self._gate}/weights/{n}": gate[:, k] for k, n in experts}, step)

    def _add_text(self, step: int, account: Account) -> None:
        title, *lines = account.describe().splitlines()
        # The lines that belong to a region are indented.
        items = (re.sub(r"^( *)", r"\1\1- ", as_markdown(line)) for line in lines)
        self.run.text(f"{self._gate}/rules", "\n".join([as_markdown(title), "", *items]), step)
        if self.is_subject:
            faults = list(map(as_markdown, account.diagnoses)) or ["No fault was found."]
            self.run.text(f"{self._gate}/diagnoses", "\n\n".join(faults), step)
            self.run.charts({"The mean gate of each expert": r"gate/(.*/)?usage/.*"})

    def _add_cards(self, step: int, account: Account) -> None:
        about = [*account.summary, *account.faults]
        gate = [Paragraph(account.title, True), *map(Paragraph, about)]
        palette = np.vstack([colours(account.view.n_experts), [GREY] * 3])
        regions = []
        for region in account.shown_regions:
            text = f"{region.name}, {format_share(region.share)} of rows. "
            text += account.format_rule(region)
            regions.append(Paragraph(text, colour=palette[region.expert]))
        remarks = list(map(Paragraph, account.remarks))
        if account.verdict:
            cards = {"3_gate": gate + remarks, "4_rules": regions}
        else:
            cards = {"1_verdict": gate + remarks, "3_rules": regions}
        for tag, paragraphs in cards.items():
            for own, png in draw_cards(f"{self._answer}/{tag}", paragraphs).items():
                self.run.image(own, png, step)


def _choose_frames(frames: list[Frame], most: int) -> list[Frame]:
    """The first, the last, and those between that leave the most even changes of the gate."""
    gates = [frame.gate for frame in frames]
    changes = [np.abs(b - a).sum(axis=1).mean() + 1e-3 for a, b in pairwise(gates)]
    path, kept = np.cumsum([0, *changes]), list(range(len(frames)))
    while len(kept) > most:
        kept.pop(1 + int(np.argmin(path[kept[2:]] - path[kept[:-2]])))
    return [frames[k] for k in kept]
