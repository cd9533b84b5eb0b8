"""What a command returns, and how it is printed as text or JSON."""

import json
import sys
import textwrap
from collections.abc import Callable, Iterable
from typing import NamedTuple

from bayes_prior.cli.messages import translate_message
from bayes_prior.printing import to_printable
from bayes_prior.results.base import Result
from bayes_prior.results.formatting import to_json_types
from bayes_prior.results.provenance import Audit

type Summary = tuple[str, dict[str, object]]
"""A summary, or a part of one: its text, and its fields for --json."""

type SummaryAndWriter = tuple[Summary, Callable[[str], None] | None]
"""A summary, and the function that writes the file, or None if there is nothing to write."""


class CommandResult(NamedTuple):
    """A result, the function that writes its --output, and lazily computed further summaries."""

    result: Result
    write_output: Callable[[str], None]
    summaries: Iterable[Summary] = ()


def print_result(result: Result, summaries: list[Summary], *, as_json: bool) -> None:
    if as_json:
        fields = {name: value for _, part in summaries for name, value in part.items()}
        print_text(format_json(result.to_dict() | to_json_types(fields)))
    else:
        texts = [translate_message(str(result)), *(to_printable(text) for text, _ in summaries)]
        print_text("\n\n".join(texts))


def print_summary(summary: Summary, audit: Audit, *, as_json: bool) -> None:
    text, fields = summary
    lines = (
        textwrap.fill(line, 100, break_on_hyphens=False)
        for line in translate_message(text).split("\n")
    )
    print_text(
        format_json(to_json_types({**fields, "audit": vars(audit)}))
        if as_json
        else to_printable("\n".join(lines))
    )


def format_json(fields: dict[str, object]) -> str:
    return json.dumps(fields, indent=2, allow_nan=False)


def print_text(text: str) -> None:
    """Print `text`, replacing characters that the encoding of stdout lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "replace").decode(encoding))
