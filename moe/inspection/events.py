"""Writing TensorBoard's event files. It uses TensorBoard alone, so any Keras backend can log."""

import re
import struct
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from numpy.typing import NDArray
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary
from tensorboard.plugins.custom_scalar import layout_pb2
from tensorboard.plugins.custom_scalar import metadata as layout_metadata
from tensorboard.plugins.hparams import summary_v2 as hparams
from tensorboard.plugins.scalar import metadata as scalar_metadata
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.util.tensor_util import make_tensor_proto

from moe.files import report_stopped

_NARROWEST = 1e-6

_SCORE_TAG = "score/error"


class RunLog:
    """One run's event file. Every call is on disk when it returns.

    If the file cannot be written, one line says so and the log stops: the work that it follows
    matters more.
    """

    def __init__(self, folder: Path) -> None:
        self.path = Path(folder) / f"events.out.tfevents.{time.time_ns()}.moe"
        self.stopped = False
        self._write(file_version="brain.Event:2")

    def scalars(self, values: Mapping[str, float], step: int, description: str = "") -> None:
        about = scalar_metadata.create_summary_metadata(None, as_markdown(description))
        found = [Summary.Value(tag=t, simple_value=v, metadata=about) for t, v in values.items()]
        self._summary(found, step)

    def histograms(self, shares: Mapping[str, NDArray], step: int) -> None:
        """Histograms of values between 0 and 1, each over the range that it has."""
        found = []
        for tag, values in shares.items():
            low, high = float(values.min()), float(values.max()) + _NARROWEST
            counts, edges = np.histogram(values.astype(float), 20, (low, high))
            histogram = HistogramProto(
                min=low,
                max=high,
                num=len(values),
                sum=float(values.sum()),
                sum_squares=float(values @ values),
                bucket_limit=edges[1:].tolist(),
                bucket=counts.tolist(),
            )
            found.append(Summary.Value(tag=tag, histo=histogram))
        self._summary(found, step)

    def image(self, tag: str, png: bytes, step: int) -> None:
        width, height = struct.unpack(">II", png[16:24])
        image = Summary.Image(width=width, height=height, colorspace=3, encoded_image_string=png)
        self._summary([Summary.Value(tag=tag, image=image)], step)

    def text(self, tag: str, markdown: str, step: int = 0) -> None:
        self._summary(text_pb(tag, markdown).value, step)

    def trial(self, settings: Mapping[str, object], score: str, error: float) -> None:
        """The run's row under HParams. `score` says what the error is, and on which rows."""
        values = {
            k: v if isinstance(v, bool | int | float) else str(v) for k, v in settings.items()
        }
        columns = [hparams.HParam(name) for name in values]
        metric = hparams.Metric(_SCORE_TAG, display_name="error")
        # TensorBoard averages the trials that share an id.
        row = hparams.hparams_pb(values, trial_id=f"{time.time_ns():x}"[-10:])
        for summary in (hparams.hparams_config_pb(columns, [metric]), row):
            self._summary(summary.value, 0)
        self.scalars({_SCORE_TAG: error}, 0, score)

    def charts(self, charts: Mapping[str, str]) -> None:
        """Charts under Custom Scalars, by title, each with the tags that match a pattern."""
        lines = [
            layout_pb2.Chart(title=title, multiline=layout_pb2.MultilineChartContent(tag=[pattern]))
            for title, pattern in charts.items()
        ]
        layout = layout_pb2.Layout(category=[layout_pb2.Category(title="gate", chart=lines)])
        value = Summary.Value(
            tag=layout_metadata.CONFIG_SUMMARY_TAG,
            metadata=layout_metadata.create_summary_metadata(),
            tensor=make_tensor_proto(layout.SerializeToString()),
        )
        self._summary([value], 0)

    def _summary(self, values: Sequence[Summary.Value], step: int) -> None:
        self._write(step=step, summary=Summary(value=values))

    def _write(self, **fields: Any) -> None:
        # TensorBoard reads nothing beyond a record that was cut short.
        if self.stopped:
            return
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab") as file:
                file.write(
                    _frame_record(Event(wall_time=time.time(), **fields).SerializeToString())
                )
        except OSError as error:
            self.stopped = True
            report_stopped("Logging", self.path.parent, error)


def _frame_record(data: bytes) -> bytes:
    """A TFRecord. TensorBoard's own writer sums in Python, which takes longer than drawing does."""

    def with_checksum(part: bytes) -> bytes:
        crc = google_crc32c.value(part)
        return part + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)

    return with_checksum(struct.pack("<Q", len(data))) + with_checksum(data)


def as_markdown(text: object) -> str:
    """Words that Markdown and HTML will show as they are."""
    return re.sub(r"[\\`*_\[\]<>&|!#~\n]", lambda match: f"&#{ord(match[0])};", str(text))


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [map(as_markdown, header), ["---"] * len(header), *(map(as_markdown, r) for r in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
