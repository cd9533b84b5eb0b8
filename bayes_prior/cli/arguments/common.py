"""The options that the prevalence commands and the rating commands share."""

from argparse import ArgumentParser, _ArgumentGroup

from bayes_prior.cli.arguments.value_types import (
    make_list_parser,
    parse_encoding,
    parse_nonnegative_integer,
    parse_proportion,
)

DEFAULT_HEADERS = {
    "score": ("score", "pd"),
    "label": ("label", "default", "defaulted", "default_flag"),
    "grade": ("grade",),
    "obligors": ("obligors",),
    "defaults": ("defaults",),
    "rank": ("rank",),
    "year": ("period", "year"),
    "probability": ("probability", "pd"),
    "default": ("default", "defaulted", "default_flag", "defaults", "label"),
    "default_rate": ("default_rate", "rate"),
    "master_grade": ("master_grade",),
}
"""The accepted headers by column role (see `cli/__init__.py`), unless an option sets others."""

GRADE_COLUMN_ROLES = ["grade", "obligors", "defaults", "default", "probability", "rank", "year"]
FORMATS_HELP = "CSV, TSV, JSON, Excel, Parquet, Stata or SAS; - is standard input"


def add_population_options(command: ArgumentParser) -> _ArgumentGroup:
    """Add the reference's and the population's options, and return the population's group."""
    command.add_argument(
        "population", metavar="POPULATION", help=f"scores or grades ({FORMATS_HELP})"
    )
    group = command.add_argument_group("reference")
    add, add_exclusive = group.add_argument, group.add_mutually_exclusive_group().add_argument
    add_exclusive(
        "--reference",
        metavar="FILE",
        help="score and label; grade, obligors and defaults; or loans with grade and default",
    )
    add(
        "--reference-prevalence",
        type=make_list_parser(parse_proportion, "4%"),
        metavar="P0",
        help="take scores as exact probabilities at this prevalence; with --reference, the "
        "prevalence of the population from which each class was sampled separately; one value per "
        "class if there are three or more",
    )
    add_exclusive(
        "--relative-odds",
        action="store_true",
        help="take scores as relative odds: the ratio of a score's density in negative rows to "
        "its density in positive rows",
    )
    add("--positive", metavar="LABEL", help="the class to count, unless labels are 0 and 1")
    add(
        "--predicted-column",
        action="append",
        metavar="NAME",
        help="each row's predicted class, if the score is the confidence in that class",
    )
    add("--reference-by", metavar="COLUMN", help="fit separate relative odds by segment")
    add(
        "--smoother",
        choices=["spline", "qmm"],
        help="how a reference by grade is smoothed; qmm is quasi-moment matching (default: spline)",
    )
    population = command.add_argument_group("population")
    population.add_argument("--by", metavar="COLUMN", help="each row's segment")
    population.add_argument(
        "--counts", metavar="COLUMN", help="the number of rows that each line represents"
    )
    population.add_argument(
        "--weights",
        metavar="COLUMN",
        help="sampling weights, also of a reference or a history that has the column",
    )
    return population


def add_sampler_options(command: ArgumentParser) -> None:
    add = command.add_argument_group("sampler", "Each model has its own defaults.").add_argument
    add("--draws", type=parse_nonnegative_integer, metavar="N", help="draws in each of four chains")
    add("--tune", type=parse_nonnegative_integer, metavar="N", help="tuning steps in each chain")
    add("--target-accept", type=parse_proportion, metavar="P", help="the target acceptance rate")


def add_printing_options(group: ArgumentParser | _ArgumentGroup) -> None:
    add = group.add_argument
    add("--json", action="store_true", help="print one JSON object instead of the summary")
    add("--traceback", action="store_true", help="print the traceback of an internal error")


def add_result_options(
    command: ArgumentParser, output_help: str, *, is_random: bool = True
) -> None:
    """Add the options that print, write and save a result, with --seed if `is_random`."""
    group = command.add_argument_group("results")
    add_printing_options(group)
    add = group.add_argument
    add("--output", metavar="FILE", help=f"write {output_help} (.csv, .tsv, .parquet, .xlsx)")
    add("--report", metavar="FILE", help="write an HTML report")
    add("--save", metavar="FILE", help="save the result as netCDF")
    add("--strict", action="store_true", help="exit with status 1 if a check fails")
    if is_random:
        add(
            "--seed",
            type=parse_nonnegative_integer,
            metavar="N",
            help="the same seed gives the same numbers",
        )
    add = command.add_argument_group("report", "The header fields of --report.").add_argument
    for name in "title", "portfolio", "author":
        add(f"--{name}", metavar="TEXT")
    add("--date", metavar="TEXT", help="default: today")
    add(
        "--positive-name",
        metavar="TEXT",
        help="the positive class's name, such as fraud or default",
    )


def add_reading_options(
    command: ArgumentParser, column_roles: list[str], file_roles: list[str]
) -> None:
    """Add the options for reading files. The first of `file_roles` is the positional argument."""
    command.set_defaults(file_roles=file_roles)
    add = command.add_argument_group(
        "reading files", "Repeat a column's option if the files call that column differently."
    ).add_argument
    for role in column_roles:
        headers = " or ".join(DEFAULT_HEADERS[role])
        add(
            f"--{role.replace('_', '-')}-column",
            action="append",
            metavar="NAME",
            help=f"default: {headers}",
        )
    for role in file_roles:
        prefix = get_option_prefix(role, file_roles)
        if role != "master_scale":
            help_text = f"the period to read from the {role} file; or several, as 2019..2024"
            add(f"{prefix}year", dest=f"{role}_year", metavar="YEAR", help=help_text)
        help_text = f"the sheet to read from the {role} file"
        add(f"{prefix}sheet", dest=f"{role}_sheet", metavar="NAME", help=help_text)
    add("--decimal", choices=["point", "comma"], help="the decimal mark, if it is ambiguous")
    add(
        "--encoding",
        type=parse_encoding,
        metavar="NAME",
        help="the encoding of text files (default: detected)",
    )
    add("--quotes", choices=["paired", "plain"], help='whether " encloses cells, or is plain text')
    add(
        "--summary-rows",
        choices=["data", "skip"],
        help="how to treat last rows that may be totals or means",
    )
    add(
        "--period-format",
        metavar="FORMAT",
        help="the format of ambiguous dates, such as %%d.%%m.%%Y",
    )


def get_option_prefix(role: str, file_roles: list[str]) -> str:
    """Return the prefix of the options for the file `role`, such as "--reference-"."""
    return "--" if role == file_roles[0] else f"--{role.replace('_', '-')}-"
