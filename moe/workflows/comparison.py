"""Comparing the methods on a table, and saving their models, scores and report."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from moe import files
from moe.backend.startup import start_keras
from moe.data.loading import LoadedRows, Selection
from moe.data.roles import Frame
from moe.errors import InputError, argument
from moe.fitting.recipes import N_EXPERTS
from moe.io.tables.names import column_named
from moe.io.tables.options import ReadOptions
from moe.method_names import choose_methods
from moe.physics.units import report_unknown_base
from moe.workflows.loading import load_rows, open_data, read_measured

_TABLES = (
    *("results", "predictions", "resolution", "migration"),
    *("coverage", "confusion", "separation", "roc", "calibration"),
)


def compare_and_report(
    data: Sequence[str],
    reading: ReadOptions,
    selection: Selection,
    *,
    experts: int | None,
    folds: int | None,
    methods: Sequence[str],
    posterior: Sequence[str],
    effort: float,
    seed: int,
    bins: list[float] | None,
    efficiency: Sequence[float],
    out: Path | None,
    logdir: Path,
    inputs: Sequence[Path],
    verbose: bool,
    say: files.Say,
    save_flags: Callable[[Path], None],
) -> Path:
    """Run the comparison, and return its folder of logs. No file in `inputs` is overwritten."""
    choose_methods(methods, posterior, selection.expert_columns)
    selection.check_expert_columns(experts=experts)
    selection.check_one_control(folds)
    table = open_data(data, reading, "train", seed)
    brings_control = isinstance(table, Frame) and not folds
    built_in = open_data(data, reading, "control", seed) if brings_control else None
    loaded = load_rows(table, selection, say, control=built_in)
    _check_separation(loaded, selection, bool(bins), bool(efficiency))
    n_experts = len(selection.expert_columns) or loaded.count_experts(experts) or N_EXPERTS
    if n_experts < 2:
        remedy = f"Raise {argument('experts')}."
        if selection.expert_columns:
            remedy = f"Add one to {argument('expert_columns')}."
        raise InputError(f"A comparison needs at least 2 experts. {remedy}")
    out = files.output_folder(out, loaded.name)
    for name in ("report.html", *(f"{table}.csv" for table in _TABLES)):
        files.check_output(out / name, [*loaded.paths, *inputs])
    with files.lock_folder(out) as locked:
        if not locked:
            raise InputError(
                f"Another comparison is writing to {out}. Choose another {argument('out')}."
            )
        logdir = files.new_run_folder(logdir, loaded.name)

        start_keras()
        from moe.evaluation.analysis import analyse
        from moe.evaluation.comparison import compare_on
        from moe.evaluation.methods import MethodSettings
        from moe.evaluation.report import make_comparison_report
        from moe.evaluation.splits import split_control
        from moe.evaluation.story import Story
        from moe.evaluation.summary import as_text, format_results

        settings = MethodSettings(
            classify=loaded.classify,
            n_experts=n_experts,
            expert_columns=selection.expert_columns,
            methods=methods,
            posteriors=posterior,
            measured=read_measured(loaded, selection.where, say),
            effort=effort,
            log_target=selection.log_target,
            # Any outliers that are left were asked for.
            keep_outliers=True,
            seed=seed,
            logdir=logdir,
            verbose=verbose,
        )
        if sets_rows_aside := not folds and loaded.control is None:
            train, control = split_control(loaded.train.preview, loaded.classify, seed)
            # The two parts replace the whole table, whose memory goes back to the system.
            loaded = replace(loaded, train=train, control=control)
            pa.default_memory_pool().release_unused()
        units = None if selection.energy and not loaded.classify else selection.units
        if not (units or loaded.classify or selection.log_target or selection.energy):
            report_unknown_base(str(loaded.train.preview.y.name), say)
        comparison = replace(compare_on(loaded, folds, settings, say), units=units)
        if sets_rows_aside:
            comparison = comparison.reweight_control()
        # The models are saved first, since the output may go to a full disk or a closed pipe.
        try:
            files.save_or_rescue(comparison.save, out, [logdir])
        finally:
            if comparison.adaptation and comparison.adaptation.agreement.fails:
                say(comparison.verdict[0] + "\n")
            say(as_text(format_results(comparison.results)) + "\n")
            say("\n".join(comparison.verdict) + "\n")
        save_flags(out / "run.toml")
        story = Story(comparison, table.read_units())
        if (main := story.main) in story.accounts:
            say(story.accounts[main].describe() + "\n")
        analysis = analyse(
            comparison.predictions,
            comparison.control,
            main,
            units=units,
            edges=bins,
            by=loaded.by,
            energy=selection.energy,
            efficiencies=efficiency,
            column_units=story.units,
        )
        analysis.save(out)
        if cuts := analysis.describe_cuts(main):
            say("\n".join([f"Cuts for {main}, with 95% intervals:", *cuts, ""]))
        report = make_comparison_report(story, analysis, loaded.name, loaded.row_flags)
        report.save(out / "report.html")
        report.save_figures(out)
        story.log(logdir)
    say(f"Results, models and report.html: {out}")
    return logdir


def _check_separation(loaded: LoadedRows, selection: Selection, bins: bool, cuts: bool) -> None:
    if cuts and not loaded.classify:
        raise InputError(f"{argument('efficiency')} is for classes. Drop it.")
    if not loaded.classify:
        return
    if bins and not selection.energy:
        raise InputError(
            f"For classes, name the column of {argument('bins')} in {argument('energy')}."
        )
    notes = (loaded.control or loaded.train.preview).notes
    if selection.energy and notes is not None:
        energies = notes[column_named(selection.energy, list(notes), "The control set")]
        if energies.dtype.kind not in "iuf" or energies.isna().all():
            raise InputError(f'"{energies.name}" holds no numbers. Check {argument("energy")}.')
