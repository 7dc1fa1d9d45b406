"""Following the remedy that a message names has the effect that the message promises."""

import pytest

from moe.cli import main


def format_table(cells, name="c", delimiter=","):
    """A table of 60 rows in which the column `name` cycles through `cells`."""
    other = "c" if name == "y" else "y"
    rows = [[cells[k % len(cells)], f"{k * 7 % 11}", f"{k * k % 13}"] for k in range(60)]
    return "".join(delimiter.join(row) + "\n" for row in [[name, "x", other], *rows])


NUMBERS = [str(k * 17 % 59 + 1) for k in range(59)]
WORD = format_table([*NUMBERS, "lost"])
CASES = {
    "word as missing": (WORD, "--missing 'lost'", ["--missing", "lost"], "c (1 missing)"),
    "word as label": (WORD, '--categorical "c"', ["--categorical", "c"], '"c", which names rows'),
    "date as missing": (
        format_table([*(f"2020-01-{k:02}" for k in range(1, 30)), "never"]),
        "--missing 'never'",
        ["--missing", "never"],
        "c (2 missing)",
    ),
    "padded code": (
        format_table([*"123456" * 9, *"12345", "007"]),
        '--categorical "c"',
        ["--categorical", "c"],
        "labels: c",
    ),
    "numbers with units": (
        format_table([f"{k} GeV" for k in range(25)]),
        '--categorical "c"',
        ["--categorical", "c"],
        "labels: c",
    ),
    "unclear dates": (
        format_table(["01/02/2020", "03/04/2020"]),
        "--exclude",
        ["--exclude", "c"],
        "numbers: x\n",
    ),
    "decimal mark": (
        format_table(["1,234", "2,500"], delimiter=";"),
        '--decimal ","',
        ["--decimal", ","],
        "numbers: c, x",
    ),
    "merged spellings": (
        format_table(["1.1", "1.10", "2.5"]),
        '--categorical "c"',
        ["--categorical", "c"],
        "labels: c",
    ),
    "identifier": (
        format_table([str(k) for k in range(60)], "event_id"),
        "--features",
        ["--features", "event_id,x"],
        "numbers: event_id, x",
    ),
    "class NA among words": (
        format_table(["red", "green", "NA"], "y"),
        '--categorical "y"',
        ["--categorical", "y"],
        "3 classes: NA, green, red",
    ),
    "class NA among codes": (
        format_table(["25", "025", "3", "NA"], "y"),
        '--categorical "y"',
        ["--categorical", "y"],
        "4 classes: 025, 25, 3, NA",
    ),
    "integer classes": (
        format_table([*"123"], "y"),
        "--task classification",
        ["--task", "classification"],
        "3 classes: 1, 2, 3",
    ),
    "outlier": (
        format_table([*NUMBERS, "9999"], "y"),
        "--keep-outliers",
        ["--keep-outliers"],
        "Rows: 60 ",
    ),
    "placeholder": (
        format_table([*NUMBERS[:19], "-999"]),
        "--missing -999",
        ["--missing", "-999"],
        "c (3 missing)",
    ),
}


@pytest.mark.parametrize(("text", "remedy", "flags", "expected"), CASES.values(), ids=CASES)
@pytest.mark.parametrize("mode", ["--stream", "--no-stream"])
def test_remedy_has_promised_effect(text, remedy, flags, expected, mode, tmp_path, capsys):
    def read_table(*flags):
        # Without control rows, --efficiency ends the command as soon as it has read the table.
        arguments = ["--target", "y", "--efficiency", "0.5", "--out", str(tmp_path / "m.keras")]
        main(["train", str(tmp_path / "t.csv"), mode, *arguments, *flags])
        return "".join(capsys.readouterr())

    (tmp_path / "t.csv").write_text(text)
    [message] = [line for line in read_table().splitlines() if remedy in line]
    output = read_table(*flags)
    assert expected in output and message not in output and "--efficiency needs" in output
