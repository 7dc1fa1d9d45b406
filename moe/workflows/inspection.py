"""Saying what a saved model's gate learned, in words, a report and TensorBoard."""

from collections.abc import Callable, Sequence
from pathlib import Path

from moe import files
from moe.io.tables.options import ReadOptions
from moe.io.tables.reader import Table
from moe.physics.units import report_unknown_base
from moe.workflows.loading import inherit_read_options, inherit_renames, load_model, open_data


def inspect_and_report(
    model: Path,
    data: Sequence[str],
    reading: ReadOptions,
    *,
    source: str | None,
    weight: str | None,
    where: str | None,
    units: str | None,
    out: Path | None,
    logdir: Path,
    inputs: Sequence[Path],
    say: files.Say,
    save_flags: Callable[[Path], None],
) -> Path:
    """Write the report, and return the folder of logs. No file in `inputs` is overwritten."""
    table = open_data(data, inherit_read_options(reading, model, say), "control")
    estimator = load_model(model)
    table = inherit_renames(table, estimator, say) if isinstance(table, Table) else table
    from moe.evaluation.analysis import analyse, name_view, view_table
    from moe.evaluation.report import make_model_report
    from moe.inspection import Account
    from moe.inspection.board import GateLog
    from moe.inspection.events import RunLog

    view, rows, prediction = view_table(estimator, table, source, weight, where, say)
    kind, name = f"rows of {Path(table.name).name}", model.stem
    account = Account(name_view(view, name, len(rows), kind, table.read_units()))
    out = files.output_folder(out, model.stem)
    files.check_output(out / "report.html", inputs)
    logdir = files.new_run_folder(logdir, model.stem)
    analysis = None
    if prediction is not None:
        found = {name: prediction}
        if not (units or prediction.classes or prediction.log):
            report_unknown_base(str(rows.y.name), say)
        analysis = analyse(found, rows, name, units=units, column_units=account.view.units)
    say(f"{account}\n")
    report = make_model_report(account, analysis, len(rows))
    report.save(out / "report.html")
    report.save_figures(out)
    save_flags(out / "inspect.run.toml")
    GateLog(RunLog(logdir / files.file_name(name)), view.expert_names).finish(0, account)
    say(f"Report: {out / 'report.html'}")
    return logdir
