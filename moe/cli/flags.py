"""Flags that several commands share."""

from collections.abc import Callable, Iterable
from dataclasses import fields
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from moe.cli.config import load_config
from moe.errors import InputError
from moe.files import is_model_name
from moe.io.tables.options import ReadOptions

if TYPE_CHECKING:
    from moe.data.loading import Selection

Options = TypeVar("Options")

PATH = click.Path(path_type=Path, readable=False)


def take(kind: type[Options], given: dict[str, Any]) -> Options:
    """Move the flags that are named like the fields of a dataclass out of `given`, and into one."""
    known = [field.name for field in fields(kind)]  # type: ignore[arg-type]
    return kind(**{name: given.pop(name) for name in known if name in given})


def take_read_options(given: dict[str, Any]) -> ReadOptions:
    given["rename"] = _split_pairs(given["rename"], "--rename takes OLD=NEW, as in NE=lgNe.")
    given["derive"] = _split_pairs(
        given["derive"], '--derive takes NAME=EXPR, as in "area=length*width", once for each name.'
    )
    if any(word.encode(errors="replace").decode() != word for word in given["missing"]):
        raise InputError("--missing is not in the terminal's encoding. Give it in a --config file.")
    return take(ReadOptions, given)


def take_selection(given: dict[str, Any]) -> "Selection":
    from moe.data.loading import Selection

    if (text := given["class_weight"]) and text != "balanced":
        usage = '--class-weight takes "balanced", or weights such as gamma=1,proton=5.'
        pairs = _split_pairs(text.split(","), usage).items()
        try:
            given["class_weight"] = {label: float(weight) for label, weight in pairs}
        except ValueError:
            raise InputError(usage) from None
    return take(Selection, given)


def _split_pairs(texts: Iterable[str], usage: str) -> dict[str, str]:
    pairs = [[side.strip() for side in text.partition("=")[::2]] for text in texts]
    if not all(map(all, pairs)) or len(found := dict(pairs)) < len(pairs):
        raise InputError(usage)
    return found


def names(*declarations: str, **settings: Any) -> Any:
    """A flag that takes a list, as A,B or given several times."""

    def split(
        context: click.Context, parameter: click.Parameter, values: tuple[str, ...]
    ) -> tuple[str, ...]:
        return tuple(name.strip() for value in values for name in value.split(",") if name.strip())

    return click.option(*declarations, multiple=True, callback=split, **settings)


def together(*flags: Any) -> Callable[[Any], Any]:
    def decorate(command: Any) -> Any:
        for flag in reversed(flags):
            command = flag(command)
        return command

    return decorate


def _model_path(context: click.Context, parameter: click.Parameter, path: Path) -> Path:
    if not is_model_name(path):
        raise InputError(f"The model comes first, as a .keras file, and {path} is none.")
    return path


model = click.argument("model", type=PATH, callback=_model_path)
out_file = click.option(
    "--out",
    type=PATH,
    required=True,
    metavar="FILE",
    help="The file to write. Its ending sets the format.",
)
out_folder = click.option(
    "--out", type=PATH, metavar="DIR", help="The folder to write.  [default: a new one in results]"
)
where = click.option("--where", metavar="EXPR", help='Keep the rows that pass, as in "Ze < 30".')
data = click.argument("data", nargs=-1, required=True)
seed = click.option(
    "--seed",
    type=click.IntRange(0, 2**32 - 1),
    default=0,
    metavar="N",
    help="The random seed. The same seed gives the same result.",
)
logdir = click.option(
    "--logdir",
    type=PATH,
    default="tensorboard_logs",
    show_default=True,
    metavar="DIR",
    help="Where TensorBoard logs go. Each run gets a new folder there.",
)
config = click.option(
    "--config",
    type=PATH,
    is_eager=True,
    expose_value=False,
    callback=load_config,
    metavar="FILE",
    help="A TOML file of flags. The command line overrides it.",
)

exclude = names(
    "--exclude", metavar="A,B", help="Columns not to use as features, as names or globs."
)
effort = click.option(
    "--effort",
    type=click.FloatRange(0, min_open=True),
    default=1.0,
    metavar="X",
    help="Multiplies the number of training steps.",
)
plot = click.option(
    "--plot", type=PATH, metavar="FILE", help="Also draw the result, as PNG, PDF or SVG."
)
units = click.option(
    "--units",
    type=click.Choice(["linear", "log10", "ln", "difference"]),
    help="The scale of the energy or target. By default it is guessed from its name and values.",
)


def edges(description: str) -> Any:
    def parse(context: click.Context, parameter: click.Parameter, text: str | None) -> Any:
        if text is None:
            return None
        try:
            numbers = [float(word) for word in text.strip("[]").split(",")]
        except ValueError:
            numbers = []
        if len(numbers) < 2 or not all(a < b for a, b in pairwise(numbers)):
            raise click.BadParameter("give two or more rising edges, as in 15,15.5,16.")
        return numbers

    return click.option("--bins", callback=parse, metavar="EDGES", help=description)


def _count_or_auto(context: click.Context, parameter: click.Parameter, text: Any) -> Any:
    return text if text in (None, "auto") else click.IntRange(1).convert(text, parameter, context)


def _connect(context: click.Context, parameter: click.Parameter, address: str | None) -> Any:
    if address:
        from moe.cluster import connected

        workers = len(context.with_resource(connected(address)).nthreads())
        click.echo(f"Dask workers at {address}: {workers or 'none yet. Jobs will wait for one.'}")
    return address


def _limit_jobs(context: click.Context, parameter: click.Parameter, n_jobs: int | None) -> None:
    if n_jobs is not None:
        from moe.parallel import using_jobs

        context.with_resource(using_jobs(n_jobs))


jobs = click.option(
    "--jobs",
    type=click.IntRange(1),
    callback=_limit_jobs,
    expose_value=False,
    metavar="N",
    help="Work on this many cores.  [default: all that the process may use]",
)
scheduler = click.option(
    "--scheduler", callback=_connect, metavar="ADDRESS", help="Work on this Dask cluster."
)

reading = together(
    click.option(
        "--missing", multiple=True, metavar="VALUE", help="A value that means missing, such as -1."
    ),
    names("--categorical", metavar="A,B", help="Columns of labels that look like numbers."),
    names("--rename", metavar="OLD=NEW", help="Read a column under another name."),
    click.option("--encoding", metavar="NAME", help="The encoding of text files, such as cp1252."),
    click.option(
        "--delimiter", metavar="C", help='What separates cells: a character, "tab" or "space".'
    ),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option(
        "--header-line",
        type=click.IntRange(1),
        metavar="N",
        help="The line that names the columns.",
    ),
    click.option(
        "--table",
        metavar="NAME",
        help="Which HDF5 group, ROOT tree, FITS extension or sheet to read. A glob reads several.",
    ),
    click.option(
        "--join",
        multiple=True,
        metavar="TABLE",
        help="Add another table of the same file, matched on the columns that both have.",
    ),
    click.option(
        "--derive",
        multiple=True,
        metavar="NAME=EXPR",
        help='Add a column, as in "area=length*width". A model keeps the formula.',
    ),
)

learning = together(
    click.option(
        "--target", metavar="COL", help='The column to predict; "file" makes each file a class.'
    ),
    click.option(
        "--log-target",
        is_flag=True,
        help="Train on the logarithm, and answer in the target's units.",
    ),
    names(
        "--features",
        metavar="A,B",
        help="The columns to predict from, as names or globs.  [default: all other columns]",
    ),
    exclude,
    click.option(
        "--like", type=PATH, metavar="FILE", help="Keep only the features that this file has."
    ),
    click.option(
        "--source",
        metavar="COL",
        help='Train one expert for each value of this column; "file" trains one for each file.',
    ),
    click.option(
        "--group",
        metavar="COL",
        help="Rows that share this column's value are never split between training and testing.",
    ),
    click.option("--weight", metavar="COL", help="Row weights, for training and for scores."),
    click.option(
        "--class-weight",
        metavar="HOW",
        help='Weight the classes: "balanced", or as in gamma=1,proton=5.',
    ),
    click.option(
        "--efficiency",
        type=click.FloatRange(0, 1, min_open=True, max_open=True),
        multiple=True,
        metavar="X",
        help="Find the cut that keeps this share of a class's control rows.  [default: 0.8]",
    ),
    where,
    click.option(
        "--reweight",
        metavar="FROM:TO",
        help="Weight from one spectral index to another, as in 2:2.7.",
    ),
    click.option(
        "--energy",
        metavar="COL",
        help="The true energy, for --reweight and for class scores in bins.  [default: the target]",
    ),
    units,
    click.option(
        "--task",
        type=click.Choice(["regression", "classification"]),
        help="By default, a text target means classification.",
    ),
    click.option(
        "--keep-outliers", is_flag=True, help="Keep targets that lie far beyond all the others."
    ),
    click.option(
        "--control",
        type=PATH,
        metavar="FILE",
        help="A test set: rows to score on, and not to train on.",
    ),
    click.option(
        "--control-where",
        metavar="EXPR",
        help="Score on the rows that pass, and train on the rest.",
    ),
    click.option(
        "--gate-data", type=PATH, metavar="FILE", help="Labelled rows that train only the manager."
    ),
    click.option(
        "--measured",
        type=PATH,
        metavar="FILE",
        help="Unlabelled rows from the population that the model will be applied to.",
    ),
    click.option(
        "--experts",
        callback=_count_or_auto,
        metavar="K",
        help='How many experts, without --source. In train, "auto" chooses.  '
        "[default: as many as train finds regions, or else 4]",
    ),
    names(
        "--expert-columns",
        metavar="A,B",
        help="Columns that hold other models' predictions. They are then the experts.",
    ),
    effort,
    seed,
    logdir,
)
