"""The options of the rating commands: `calibrate`, `forecast` and `validate`."""

from argparse import ArgumentParser, _ArgumentGroup

from bayes_prior.cli.arguments.common import (
    FORMATS_HELP,
    GRADE_COLUMN_ROLES,
    add_population_options,
    add_reading_options,
    add_result_options,
    add_sampler_options,
)
from bayes_prior.cli.arguments.value_types import (
    make_list_parser,
    parse_add_on,
    parse_nonnegative_integer,
    parse_positive_number,
    parse_proportion,
    parse_proportion_or_zero,
)

_LOANS_HELP = "or a row per loan with grade or pd, and default"


def add_calibrate_options(command: ArgumentParser) -> None:
    command.usage = (
        "%(prog)s POPULATION (--reference FILE | --reference-prevalence P0)\n"
        "       [--target P | --target-history FILE] [options]"
    )
    _add_exposure_options(add_population_options(command))
    group = command.add_argument_group("target", "Default: the reference's default rate.")
    add_exclusive = group.add_mutually_exclusive_group().add_argument
    add_exclusive(
        "--target",
        type=make_list_parser(parse_proportion, "2%, or an interval such as 1%,3%", 1, 3),
        metavar="P",
        help="the mean to reach, or an interval LOW,HIGH that you are 95%% sure holds it",
    )
    add_exclusive(
        "--target-beta",
        type=make_list_parser(parse_positive_number, "2,98", 2, 2),
        metavar="A,B",
        help="a Beta distribution for the target",
    )
    add_exclusive(
        "--target-history",
        dest="history",
        metavar="FILE",
        help="the long-run average of a file with year and default_rate, counts or loans",
    )
    add = group.add_argument
    add(
        "--calibration-sample",
        choices=["reference", "population"],
        help="the rows whose mean is the target (default: the reference with --target-history, "
        "and else the population)",
    )
    add(
        "--margin",
        type=parse_proportion,
        metavar="Q",
        help="also report each PD at this posterior quantile, such as 75%%",
    )
    for category, cause in ("a", "data deficiencies"), ("b", "changes in the bank or its market"):
        add(
            f"--margin-{category}",
            type=parse_add_on,
            metavar="R",
            help=f"add this fraction of each PD to the margin, for {cause}",
        )
    add(
        "--floor",
        type=parse_proportion,
        metavar="P",
        help="also report probabilities raised to this floor",
    )
    _add_master_scale_option(group, "give each row a grade, and report by grade")
    add(
        "--asset-correlation",
        type=parse_proportion,
        metavar="R",
        help="allow for the credit cycle in the reference's default rate and Pluto-Tasche bounds",
    )
    add(
        "--year-correlation",
        type=parse_proportion_or_zero,
        metavar="R",
        help="the credit cycle's correlation between successive years (default: 30%%)",
    )
    add(
        "--level",
        type=parse_proportion,
        default=0.95,
        metavar="L",
        help="the interval level (default: 95%%)",
    )
    add_result_options(command, "the population's rows, with the calibrated probabilities added")
    column_roles = ["score", "label", *GRADE_COLUMN_ROLES, "default_rate"]
    add_reading_options(
        command, column_roles, ["population", "reference", "history", "master_scale"]
    )


def add_forecast_options(command: ArgumentParser) -> None:
    command.usage = "%(prog)s HISTORY (--profile FILE | --backtest) [options]"
    add = command.add_argument
    add(
        "history",
        metavar="HISTORY",
        help=f"year, grade, obligors and defaults; {_LOANS_HELP} ({FORMATS_HELP})",
    )
    add_exclusive = command.add_mutually_exclusive_group(required=True).add_argument
    add_exclusive(
        "--profile", metavar="FILE", help="grade and obligors, or loans, of the coming period"
    )
    add_exclusive(
        "--backtest", action="store_true", help="forecast each past period from earlier ones"
    )
    add("--before", metavar="YEAR", help="use only the history before this period")
    add(
        "--min-history",
        type=parse_nonnegative_integer,
        metavar="N",
        help="the number of periods before a backtest's first forecast",
    )
    _add_loan_options(command, "grade loans that have only a PD, or order their grades")
    add_sampler_options(command)
    add_result_options(command, "the forecast by grade, or every forecast of a backtest")
    add_reading_options(
        command, [*GRADE_COLUMN_ROLES, "label"], ["history", "profile", "master_scale"]
    )


def add_validate_options(command: ArgumentParser) -> None:
    command.usage = "%(prog)s OUTCOMES [--curve FILE] [options]"
    add = command.add_argument
    add(
        "outcomes",
        metavar="OUTCOMES",
        help=f"grade, obligors and defaults; {_LOANS_HELP} ({FORMATS_HELP})",
    )
    add(
        "--curve",
        metavar="FILE",
        help="grade and probability, or a file from --output or --save (default: the PDs in "
        "OUTCOMES)",
    )
    add("--development", metavar="FILE", help="the counts or loans that the curve was developed on")
    group = _add_loan_options(command, "test by its grades and, without --curve, its pd column")
    group.add_argument(
        "--by", metavar="COLUMN", help="each row's segment; each is also tested alone"
    )
    group.add_argument(
        "--ids",
        metavar="COLUMN",
        help="each loan's obligor, to count obligors and their migrations between years",
    )
    add_result_options(command, "the table of tests", is_random=False)
    file_roles = ["outcomes", "curve", "development", "master_scale"]
    add_reading_options(command, [*GRADE_COLUMN_ROLES, "score", "label"], file_roles)


def _add_loan_options(command: ArgumentParser, scale_help: str) -> _ArgumentGroup:
    group = command.add_argument_group("loans")
    _add_master_scale_option(group, scale_help)
    group.add_argument(
        "--weights", metavar="COLUMN", help="sampling weights, in each file that has the column"
    )
    _add_exposure_options(group)
    group.add_argument(
        "--positive",
        metavar="LABEL",
        help="the label of a defaulted loan, unless it is 1, true or yes",
    )
    return group


def _add_master_scale_option(group: _ArgumentGroup, purpose: str) -> None:
    group.add_argument("--master-scale", metavar="FILE", help=f"grade, low and high PD: {purpose}")


def _add_exposure_options(group: _ArgumentGroup) -> None:
    add = group.add_argument
    add("--exposure", metavar="COLUMN", help="each row's total exposure, for weighting PDs")
    add("--lgd", metavar="COLUMN", help="the loss given default, for the expected loss")
