"""`--help`, with each command's flags under headings."""

import click

# Headings, and the flags under each, are shown in this order: the commonest first.
_SECTIONS = {
    "Main options": "--target --features --exclude --out --measured --by --bins --source --methods "
    "--experts --rows --set --prefix --reference --exposure --plot",
    "Rows and weights": "--where --weight --group --class-weight --reweight --energy "
    "--keep-outliers",
    "Columns": "--task --log-target --units --derive --like --rename",
    "Scoring": "--control --control-where --folds --efficiency",
    "Model and training": "--effort --expert-columns --gate-data --hidden --networks --loss "
    "--method --posterior --top-k --branches --manager-features --expert-features",
    "Air showers (eas only)": "--lg-energy --spectrum --composition --sources --max-zenith",
    "Reading files": "--table --join --missing --categorical --delimiter --decimal --header-line "
    "--encoding",
    "Running": "--seed --jobs --config --logdir --resume --stream --scheduler --help",
}


class GroupedCommand(click.Command):
    """A command whose help lists its flags by purpose. Any without a heading come last."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records = {
            max(flag.opts, key=len): record
            for flag in self.get_params(ctx)
            if isinstance(flag, click.Option) and (record := flag.get_help_record(ctx))
        }
        sections = {
            heading: [records.pop(name) for name in names.split() if name in records]
            for heading, names in _SECTIONS.items()
        }
        sections["Other options"] = list(records.values())
        for heading, rows in sections.items():
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(rows)
