"""The options of the prevalence commands: `estimate`, `plan` and `recalibrate`."""

from argparse import ArgumentParser, _ArgumentGroup

from bayes_prior.cli.arguments.common import (
    GRADE_COLUMN_ROLES,
    add_population_options,
    add_printing_options,
    add_reading_options,
    add_result_options,
    add_sampler_options,
)
from bayes_prior.cli.arguments.value_types import (
    ColumnsAction,
    make_list_parser,
    parse_drift_prior,
    parse_nonnegative_integer,
    parse_positive_number,
    parse_proportion,
    parse_test_rate,
)

_COLUMN_ROLES = ["score", "label", *GRADE_COLUMN_ROLES]
_FILE_ROLES = ["population", "reference"]


def add_estimate_options(command: ArgumentParser) -> None:
    command.usage = (
        "%(prog)s POPULATION [--reference FILE | --reference-prevalence P0]\n"
        "       [--audit-labels COLUMN] [--labels FILE] [options]"
    )
    labels, model = _add_fit_options(command)
    labels.add_argument(
        "--label-weights",
        metavar="COLUMN",
        help="inverse selection probabilities, for --audit-labels on rows that were not selected "
        "at random or by score, segment or period",
    )
    model.add_argument(
        "--method",
        choices=["nuts", "quadrature"],
        default="nuts",
        help="quadrature is numerical integration, for one population of two classes "
        "(default: nuts)",
    )
    _add_analysis_options(command)
    add_result_options(command, "the population's rows, with probability, low and high added")
    add_reading_options(command, _COLUMN_ROLES, _FILE_ROLES)


_SET_HELP = "A SET is a name, a list A,B,C, a range of periods FIRST..LAST, or SEGMENT:PERIOD."


def _add_analysis_options(command: ArgumentParser) -> None:
    add = command.add_argument_group("further results", _SET_HELP).add_argument
    add(
        "--change",
        action="append",
        nargs=2,
        metavar="SET",
        help="the prevalence in the second set minus that in the first; repeatable",
    )
    add("--rank-segments", action="store_true", help="rank the segments by prevalence")
    add("--rank-periods", metavar="SET", help="the periods to rank in (default: all)")
    add(
        "--metrics",
        action="store_true",
        help="the classifier's accuracy, precision, recall, F1, ROC AUC and Brier score",
    )
    add(
        "--threshold",
        metavar="SCORE",
        help="the score, grade or verdict from which a row is predicted positive (default: 0.5, "
        "or the verdict that is most often positive); implies --metrics",
    )
    add(
        "--metrics-scope",
        choices=["group", "segment", "period", "total"],
        help="the rows that each set of metrics covers (default: group)",
    )
    add(
        "--metrics-class", metavar="LABEL", help="the class to evaluate, if there are three or more"
    )
    add(
        "--confidence-intervals",
        action="store_true",
        help="the total-odds root's standard error and interval and, with labels, the classical "
        "and prediction-powered intervals",
    )


def add_plan_options(command: ArgumentParser) -> None:
    command.usage = (
        "%(prog)s POPULATION (--budget N | --width W) --output FILE\n"
        "       [--reference FILE] [--labels FILE] [options]"
    )
    group = command.add_argument_group("plan", _SET_HELP)
    add_exclusive = group.add_mutually_exclusive_group(required=True).add_argument
    add_exclusive(
        "--budget", type=parse_nonnegative_integer, metavar="N", help="the number of rows to label"
    )
    add_exclusive(
        "--width",
        type=parse_proportion,
        metavar="W",
        help="the 95%% interval's width to reach, such as 5%%",
    )
    add_exclusive = group.add_mutually_exclusive_group().add_argument
    add_exclusive(
        "--target",
        metavar="SET",
        help="narrow the interval of this set's prevalence; newest is the last period",
    )
    add_exclusive(
        "--change",
        nargs=2,
        metavar="SET",
        help="narrow the interval of the change between two sets",
    )
    _add_output_options(group, "the rows to label, with an empty label column")
    group.add_argument(
        "--seed",
        type=parse_nonnegative_integer,
        metavar="N",
        help="the same seed gives the same rows",
    )
    _add_fit_options(command)
    add_reading_options(command, _COLUMN_ROLES, _FILE_ROLES)


def add_recalibrate_options(command: ArgumentParser) -> None:
    command.usage = (
        "%(prog)s POPULATION (--reference FILE | --reference-prevalence P0)\n"
        "       --prevalence P --output FILE [options]\n"
        "       %(prog)s POPULATION --curve RESULT --output FILE [options]"
    )
    group = command.add_argument_group("recalibration")
    add_exclusive = group.add_mutually_exclusive_group(required=True).add_argument
    add_exclusive("--curve", metavar="FILE", help="a result that calibrate or estimate saved")
    add_exclusive(
        "--prevalence",
        type=make_list_parser(parse_proportion, "4%"),
        metavar="P",
        help="the population's known prevalence; one per class if several",
    )
    _add_output_options(group, "the population's rows, with probability added")
    population = _add_score_options(command)
    population.add_argument(
        "--periods", metavar="COLUMN", help="each row's period, if --curve has periods"
    )
    population.add_argument(
        "--versions", metavar="COLUMN", help="each row's version, if --curve has versions"
    )
    add_reading_options(command, _COLUMN_ROLES, _FILE_ROLES)
    command.set_defaults(file_roles=[*_FILE_ROLES, "curve"])


def _add_output_options(group: _ArgumentGroup, output_help: str) -> None:
    add = group.add_argument
    formats = "(.csv, .tsv, .parquet, .xlsx)"
    add("--output", required=True, metavar="FILE", help=f"write {output_help} {formats}")
    add_printing_options(group)


def _add_score_options(command: ArgumentParser) -> _ArgumentGroup:
    """Add the options that define the scores, and return the population's argument group."""
    population = add_population_options(command)
    population.add_argument(
        "--class-columns",
        type=make_list_parser(str, "three columns or more; for two classes, use --score-column", 3),
        metavar="A,B,C",
        help="one column of probabilities for each of three classes or more",
    )
    population.add_argument(
        "--class-labels",
        type=make_list_parser(str, "one label for each class column", 3),
        metavar="A,B,C",
        help="the class of each of --class-columns (default: the column's name)",
    )
    _add_columns_option(
        population, "--score-columns", "several scores or verdicts for each row, to be combined"
    )
    add = command.add_argument_group(
        "published test",
        "In place of a reference, for scores that are 1 if flagged and else 0. Give counts such as "
        "103/122, an interval LOW,HIGH, or one share, which is taken as exact.",
    ).add_argument
    add("--sensitivity", type=parse_test_rate, metavar="RATE", help="the true positive rate")
    add("--specificity", type=parse_test_rate, metavar="RATE", help="the true negative rate")
    return population


def _add_fit_options(command: ArgumentParser) -> tuple[_ArgumentGroup, _ArgumentGroup]:
    """Add the options of a fit, and return the argument groups for labels and the model."""
    population = _add_score_options(command)
    add = population.add_argument
    add("--periods", metavar="COLUMN", help="each row's period; the prevalence moves between them")
    add("--ids", metavar="COLUMN", help="each row's cluster, such as a customer or a prompt")
    add("--versions", metavar="COLUMN", help="the classifier's version, also in the reference")
    _add_columns_option(
        population, "--covariates", "columns that are constant within each segment or period"
    )
    labels = command.add_argument_group(
        "labels", "Rows may be chosen at random or by score. With labels, no reference is needed."
    )
    add = labels.add_argument
    add("--audit-labels", metavar="COLUMN", help="the true class, blank in unlabelled rows")
    add(
        "--labels",
        action="append",
        metavar="FILE",
        help="a file from plan with its labels entered, or a table for --join-on; repeatable",
    )
    add("--join-on", metavar="COLUMN", help="each row's id, in the population and in --labels")
    add("--labels-sheet", metavar="NAME", help="the sheet to read from the files of --labels")
    _add_columns_option(labels, "--rater-columns", "a column of labels for each rater")
    for name, row_class in ("sensitivity", "positive"), ("specificity", "negative"):
        add(
            f"--label-{name}",
            type=parse_test_rate,
            metavar="RATE",
            help=f"how often a {row_class} row is labelled correctly, written as for --{name}",
        )
    model = command.add_argument_group("model")
    add_exclusive = model.add_mutually_exclusive_group().add_argument
    add_exclusive(
        "--prior",
        type=make_list_parser(parse_proportion, "1%,5%, or 1%,5%,90% for another level", 2, 3),
        metavar="LOW,HIGH",
        help="an interval that you are 95%% sure holds the prevalence",
    )
    add_exclusive(
        "--prior-beta",
        type=make_list_parser(parse_positive_number, "2,50", 2, 2),
        metavar="A,B",
        help="a Beta prior",
    )
    add_exclusive(
        "--prior-dirichlet",
        type=make_list_parser(parse_positive_number, "one number for each class", 3),
        metavar="A,B,C",
        help="a Dirichlet prior, for several classes",
    )
    model.add_argument(
        "--drift-prior",
        type=parse_drift_prior,
        metavar="NAME=VALUE,...",
        help="fields of the prior on drift, such as prior_shift_scale=0; 0 turns a scale off",
    )
    model.add_argument(
        "--odds",
        choices=["drifting", "estimated", "fixed"],
        help="fixed treats the relative odds as exact; estimated includes the reference's sampling "
        "error; drifting also allows for drift (default: drifting, given --reference or labels)",
    )
    add_sampler_options(command)
    return labels, model


def _add_columns_option(group: _ArgumentGroup, option: str, help_text: str) -> None:
    group.add_argument(option, action=ColumnsAction, nargs="+", metavar="COLUMN", help=help_text)
