"""Line breaks in a recorded command, such that a copy from a printed page runs."""

import re
import shlex

_LINE_LENGTH = 88
_MAX_PART_LENGTH = 60
_PYTHON_TOKEN = re.compile(r"""(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|\S)+""")


def wrap_command(command: str) -> str:
    """Break a shell command with line continuations, or a Python call between its tokens."""
    if not command.startswith("bayes-prior "):
        return "\n".join(_fill_lines(_PYTHON_TOKEN.findall(command)))
    tokens: list[str] = []
    for argument in shlex.split(command):
        # A continuation outside quotes joins the parts of a long argument. Copying from a PDF drops
        # indentation and repeated spaces, so the wrapped command contains neither.
        parts = re.findall(rf"(?s)(?:[^ ]| (?! )){{1,{_MAX_PART_LENGTH}}}| ", argument) or [""]
        quoted = "\\\n".join(map(shlex.quote, parts))
        if tokens and re.fullmatch(r"--[\w-]+", tokens[-1]) and not argument.startswith("--"):
            quoted = f"{tokens.pop()} {quoted}"
        tokens.append(quoted)
    return " \\\n".join(_fill_lines(tokens))


def _fill_lines(tokens: list[str]) -> list[str]:
    lines = tokens[:1]
    for token in tokens[1:]:
        if len(lines[-1]) + len(token) < _LINE_LENGTH:
            lines[-1] += f" {token}"
        else:
            lines.append(token)
    return lines
