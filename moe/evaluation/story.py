"""What is said of a comparison or a model, worked out once for the terminal, report and logs."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from moe.estimators.base import Estimator, list_settings
from moe.evaluation.analysis import name_view, view_rows
from moe.evaluation.comparison import Comparison
from moe.evaluation.plots import plot_results
from moe.evaluation.scores import main_score
from moe.evaluation.summary import describe_method, format_results, headline_method, name_main_score
from moe.fitting.watching import log_gate
from moe.inspection import Account
from moe.inspection.cards import Paragraph, draw_cards
from moe.inspection.events import RunLog, as_markdown, markdown_table
from moe.inspection.style import Picture
from moe.method_names import is_chosen


@dataclass(frozen=True, eq=False)
class Story:
    """A comparison, and the account of each of its gates on the control rows.

    Attributes:
        units: the physical units of the columns that have any.
    """

    comparison: Comparison
    units: Mapping[str, str]

    @cached_property
    def main(self) -> str:
        """The method that the verdict is about."""
        return headline_method(self.comparison.results)

    @cached_property
    def accounts(self) -> dict[str, Account]:
        comparison, found = self.comparison, {}
        rows = comparison.unseen
        kind = "control rows" if comparison.folds is None else "rows of the first fold"
        for method, model in comparison.models.items():
            if is_chosen(method, ("gated", "joint", "posterior")):
                view = name_view(view_rows(model, rows), method, len(rows), kind, self.units)
                own = comparison.results.set_index("method").loc[method]
                unbeaten = describe_method(own.against) if own.outcome in ("tied", "lost") else ""
                found[method] = Account(view, comparison.verdict, unbeaten)
        return found

    @cached_property
    def scores(self) -> Picture:
        return Picture(plot_results(self.comparison.results))

    def log(self, logdir: Path) -> None:
        """Add each method's score and gate to its run, and the verdict to that of the main one."""
        comparison, results = self.comparison, self.comparison.results
        rows = "control rows" if comparison.folds is None else "rows, out of fold"
        for method, error in zip(results.method, results[main_score(results)], strict=True):
            run, model = RunLog(logdir / comparison.file_names[method]), comparison.models[method]
            count = comparison.predictions[method].answered.sum()
            score = f"{name_main_score(results)} on {count:,} {rows}"
            # With few columns, which every run has, HParams shows the score and can draw its lines.
            settings = {"experts": getattr(model, "n_experts_", 0), "method": method}
            run.trial(settings | {"recipe": getattr(model, "recipe_", "") or "none"}, score, error)
            if account := self.accounts.get(method):
                schema, history = model.predictor_.schema, model.gate_history_
                log_gate(run, account, schema, history, method == self.main)
            if method == self.main:
                self._log_results(run)

    def _log_results(self, run: RunLog) -> None:
        verdict, table = self.comparison.verdict, format_results(self.comparison.results)
        _log_verdict(run, verdict)
        run.image("score/differences", self.scores.png, 0)
        cells = markdown_table(list(table), table.to_numpy().tolist())
        run.text("results", "\n\n".join([*map(as_markdown, verdict), cells]))


def log_model(model: Estimator, account: Account, folder: Path) -> None:
    """Add the account, and any scores on control rows, to the run of one model."""
    run = RunLog(folder)
    log_gate(run, account, model.predictor_.schema, model.gate_history_)
    run.trial(list_settings(model, account.view.model_name), *account.score)
    _log_verdict(run, account.verdict)


def _log_verdict(run: RunLog, verdict: list[str]) -> None:
    paragraphs = [Paragraph(line, not number) for number, line in enumerate(verdict)]
    for tag, png in draw_cards("answer/1_verdict", paragraphs).items():
        run.image(tag, png, 0)
