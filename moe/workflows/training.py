"""Training one model on a table, and saving it."""

import hashlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

import moe
from moe import checks, files
from moe.backend.startup import start_keras
from moe.data.loading import LoadedRows, Selection
from moe.data.sample import Sample
from moe.data.weights import cancel_negative_weights
from moe.errors import InputError, argument
from moe.fitting.recipes import N_EXPERTS
from moe.io.tables.options import ReadOptions
from moe.workflows.loading import load_rows, open_data, read_measured

if TYPE_CHECKING:
    from moe.estimators.base import Estimator
    from moe.fitting.adaptation import Adaptation

_GATING = ("posterior", "top_k", "branches", "manager_features", "expert_features")
_STREAMED_FROM_BYTES = 2**30


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """Which model to train. Each field has a flag of its name."""

    method: str | None = None
    experts: int | str | None = None
    loss: str = "auto"
    hidden: tuple[int, ...] | str = "auto"
    networks: int | None = None
    posterior: str | None = None
    top_k: int | None = None
    branches: int | None = None
    manager_features: tuple[str, ...] = ()
    expert_features: tuple[str, ...] = ()
    effort: float = 1.0
    seed: int = 0

    @property
    def gating(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _GATING if getattr(self, name)}

    def check(self, selection: Selection) -> None:
        """Refuse an unknown loss, and any setting that this kind of model does not take."""
        own = {"method": self.method, "experts": self.experts, "networks": self.networks}
        own |= {**self.gating, "manager_features": None, "hidden": self.hidden != "auto"}
        selection.check_expert_columns(**own)
        given = {**self.gating, "gate_data": selection.gate_data, "networks": self.networks}
        given["measured"] = selection.measured
        given["loss"] = checks.loss_name(self.loss) != "auto"
        unfit = [argument(name) for name, value in given.items() if value]
        unfit += [argument("experts", "auto")] if self.experts == "auto" else []
        if self.method and unfit:
            raise InputError(f"A fixed committee takes no {unfit[0]}. Drop it.")

    def build(self, classify: bool, n_experts: Any, selection: Selection) -> Any:
        # Any outliers that are left were asked for.
        shared: dict[str, Any] = {"keep_outliers": True, "log_target": selection.log_target}
        shared |= {"effort": self.effort, "random_state": self.seed}
        if expert_columns := selection.expert_columns:
            manager = moe.GatedClassifier if classify else moe.GatedRegressor
            return manager(expert_columns, loss=self.loss, **self.gating, **shared)
        shared["hidden"] = self.hidden
        if self.method:
            committee = moe.CommitteeClassifier if classify else moe.CommitteeRegressor
            return committee(n_experts or N_EXPERTS, rule=self.method, **shared)
        gated = moe.MoEClassifier if classify else moe.MoERegressor
        shared |= {"loss": checks.loss_name(self.loss), "n_networks": self.networks or "auto"}
        return gated(n_experts, **self.gating, **shared)


def train_and_save(
    data: Sequence[str],
    reading: ReadOptions,
    selection: Selection,
    settings: ModelSettings,
    *,
    out: Path,
    logdir: Path,
    efficiency: Sequence[float],
    stream: bool | None,
    resume: bool,
    verbose: bool,
    say: files.Say,
    save_flags: Callable[[Path], None],
) -> Path:
    """Write the model to `out`, and return its folder of logs. Large files stream by default."""
    files.check_model_name(out)
    settings.check(selection)
    selection.check_one_control()
    version_at_start, table = _file_version(out), open_data(data, reading, "train", settings.seed)
    if stream is None:
        stream = sum(path.stat().st_size for path in table.paths) > _STREAMED_FROM_BYTES
    spill = files.writable_folder(out.parent) if stream else None
    loaded = load_rows(table, selection, say, spill=spill)
    loaded = replace(loaded, train=cancel_negative_weights(loaded.train, loaded.classify))
    if efficiency and not (loaded.classify and loaded.control):
        raise InputError(f"{argument('efficiency')} needs classes, and {argument('control')} rows.")
    n_experts = loaded.count_experts(settings.experts)
    files.check_output(out, loaded.paths)
    logdir = files.new_run_folder(logdir, out.stem)
    run = logdir / files.file_name(out.stem)

    start_keras()
    from moe.evaluation.analysis import name_view, view_rows
    from moe.evaluation.splits import drop_seen_rows, drop_unanswered
    from moe.evaluation.story import log_model
    from moe.evaluation.summary import convergence_line, describe_control, weights_line
    from moe.fitting.adaptation import Adaptation
    from moe.fitting.watching import OpenRun
    from moe.inspection import Account

    model = settings.build(loaded.classify, n_experts, selection)
    adaptation = None
    if (measured := read_measured(loaded, selection.where, say)) is not None:
        how = loaded.classify, settings.effort, settings.seed, selection.log_target
        adaptation = Adaptation.fit(loaded.train.preview, measured, *how)
        say("\n".join(adaptation.describe()))
    with _keep_checkpoints(out, _identify_run(model, loaded, measured), resume, say) as folder:
        model.set_params(logdir=OpenRun(run), checkpoint_dir=folder, verbose=int(verbose))
        _fit(model, loaded, adaptation)
        remedy = files.MAKE_ROOM
        if any(folder.glob("*.npz")):
            remedy = f"make room and add {argument('resume')}, which goes on from the checkpoints"
            remedy += f" in {folder}"
        if _file_version(out) not in (None, version_at_start):
            _move_aside(out)
        files.save_or_rescue(model.save, out, [folder, logdir], remedy)
    save_flags(out.with_suffix(".run.toml"))
    if n_experts == "auto":
        evidence = model.evidence_.to_string(index=False, float_format="{:.3f}".format)
        say(f"Chose {model.n_experts_} experts on held-out rows:\n{evidence}")
    if selection.expert_columns:
        say(weights_line(model.constant_weights_, model.gate_varies_))
    if settings.posterior == "langevin":
        say(convergence_line(model.convergence_))
    scores = []
    if (control := loaded.control) is not None:
        control, remarks = drop_seen_rows(control, loaded.train, loaded.gate_data)
        control = replace(control, x=model.predictor_.schema.match(control.x))
        control, unanswered = drop_unanswered(control, model.features_.experts)
        units = None if selection.energy else selection.units
        scores = describe_control(model, control, efficiency, units)
        say("\n".join([*remarks, *unanswered, *scores]))
    rows, kind = (loaded.train, "training rows") if control is None else (control, "control rows")
    view = name_view(view_rows(model, rows.preview), out.stem, len(rows), kind, table.read_units())
    account = Account(replace(view, were_trained_on=control is None), scores)
    say(account.describe())
    log_model(model, account, run)
    say(f"Saved {out}")
    return logdir


def _fit(model: Any, loaded: LoadedRows, adaptation: "Adaptation | None") -> None:
    """Fit the model, and add to it what a composition fit needs."""
    from sklearn.utils.validation import has_fit_parameter

    from moe.estimators.base import fit_model_templates, remember_reading

    rows, gate = loaded.train, loaded.gate_data
    more: dict[str, Any] = {"measured": adaptation} if adaptation else {}
    if gate is not None:
        more["gate_data"] = gate.x, gate.y, gate.weight, gate.groups
    if isinstance(rows, Sample):
        more |= {"sources": rows.sources} if has_fit_parameter(model, "sources") else {}
        model.fit(rows.x, rows.y, rows.weight, groups=rows.groups, **more)
    else:
        model.fit(rows, **more)
    remember_reading(model, loaded.row_flags, loaded.options)
    if loaded.classify:
        # With too many classes or too few rows there are none, and a composition fit says so.
        with suppress(InputError):
            model.templates_ = fit_model_templates(model, rows)


def _identify_run(model: "Estimator", loaded: LoadedRows, measured: pd.DataFrame | None) -> str:
    """A short digest of the settings and the rows, however the flags spelled them."""
    described = (type(model).__name__, model.get_params(), len(loaded.train))
    digest = hashlib.sha256(repr(described).encode())
    parts = [measured]
    for rows in filter(None, (loaded.train.preview, loaded.gate_data)):
        parts += [rows.x, rows.y, rows.weight, rows.sources, rows.groups]
    for part in parts:
        if part is not None:
            digest.update(pd.util.hash_pandas_object(part, index=False).to_numpy().tobytes())
    return digest.hexdigest()[:12]


@contextmanager
def _keep_checkpoints(out: Path, key: str, resume: bool, say: files.Say) -> Iterator[Path]:
    """This run's own folder of checkpoints, with a line on what it goes on from."""
    from moe.training.checkpoint_folders import claim_checkpoint_folder, find_checkpoints

    parent = out.with_name(f"{out.name}.checkpoints")
    earlier = find_checkpoints(parent, key)
    with claim_checkpoint_folder(parent, key, resume) as folder:
        if folder in earlier:
            say(f"Going on from {folder}")
        elif resume:
            say("No checkpoint of a stopped run has these rows and flags: starting afresh.")
        elif earlier:
            say(f"Starting afresh. With {argument('resume')} the run would go on from {earlier[0]}")
        yield folder


def _file_version(path: Path) -> tuple[int, int] | None:
    """What changes when a file is replaced."""
    return (path.stat().st_ino, path.stat().st_mtime_ns) if path.exists() else None


def _move_aside(out: Path) -> None:
    """Keep a model that was saved while this run trained: nobody asked to replace that one."""
    numbered = (out.with_suffix(f".{number}.keras") for number in itertools.count(1))
    kept = next(path for path in numbered if not path.exists())
    with suppress(OSError):
        out.rename(kept)
        files.warn(f"Another run has saved {out} meanwhile. Its model is now {kept}")
        # A copy, since the file may be this run's own config.
        flags_used = out.with_suffix(".run.toml").read_bytes()
        with kept.with_suffix(".run.toml").open("xb") as copy:
            copy.write(flags_used)
