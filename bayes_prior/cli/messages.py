"""Translation of Python argument names in the library's messages to command line options."""

import re
from collections.abc import Mapping

from bayes_prior.errors import InputError

_QUOTED_TEXT = re.compile(r"""((?<![\w=])(?:'[^'\n]*'|"[^"\n]*")(?!\w))""")
"""Quoted text, such as the user's column names and cells, which `translate_message` skips."""

# Regular expressions for the library's wording, with the command's wording for each.
_OPTION_REPLACEMENTS = {
    r"\w+=\s\((--[\w-]+)(\son\sthe\scommand\sline)?\)": r"\1",
    r"\blabels=(?=[\s,.])": "--audit-labels or --labels",
    r"\blabel_weights=(?=[\s,.])": "--label-weights",
    r"\b(by|periods|ids|positive|odds|weights|counts|exposure|lgd)=(?=[,.]?(\s|$))": r"--\1",
    r"\b(covariates|versions)=(?=[,.]?(\s|$))": r"--\1",
    r"\blabel_(sensitivity|specificity)\b": r"--label-\1",
    r"give --audit-labels or --labels a table with": "give --rater-columns, with",
    r"\b(method|odds)='(\w+)'": r"--\1 \2",
    r"Reference\.from_scores(, or --reference FILE| or Reference\.from_grades)": "--reference FILE",
    r"a Reference, such as Reference\.from_scores\(\.\.\.\)": "--reference FILE",
    r"; plan(\s)chooses\sthem": r"; bayes-prior plan\1chooses them",
    r"an interval that you are 95% sure of, or a scipy\.stats\.beta": "or an interval LOW,HIGH",
    r"\buse forecast\b": "use bayes-prior forecast",
    r"^rng is\b": "--seed is",
    r"\bThe budget is\b": "--budget is",
    r"give dates or an ordered pandas Categorical": "give --period-format",
    r"give (each|every) grade a rank": "add a rank column",
}


def translate_message(message: str) -> str:
    """Replace keyword arguments in `message` with options, except within quotes."""
    parts = _QUOTED_TEXT.split(message)
    for pattern, option in _OPTION_REPLACEMENTS.items():
        parts[::2] = [re.sub(pattern, option, part) for part in parts[::2]]
    return "".join(parts)


def format_error(error: InputError, option_names: Mapping[str, str]) -> str:
    """Return the translated message, with the error's `parameter` replaced by its option."""
    message = str(error)
    if error.parameter and error.parameter in option_names:
        pattern = rf"(?<![\w'-]){error.parameter}(?![\w'=])"
        message = re.sub(pattern, option_names[error.parameter], message, count=1)
    return translate_message(message)
