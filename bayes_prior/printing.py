"""Text formatting for console output in any encoding."""

import sys

_ASCII_REPLACEMENTS = str.maketrans(
    {"λ": "lambda", "₀": "0", "₁": "1", "“": '"', "”": '"', "’": "'", "–": "-", "…": "..."}
    | {"≤": "<=", "≥": ">=", "±": "+/-", "×": "x", "−": "-", "÷": "/", "²": "^2"}
)


def to_printable(text: str) -> str:
    """Replace the package's symbols with ASCII, and escape what stdout cannot encode."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.translate(_ASCII_REPLACEMENTS).encode(encoding, "backslashreplace").decode(encoding)


def format_count(count: float, noun: str) -> str:
    """Format a count with its noun: 1 row, 2,000 rows."""
    return f"{count:,.0f} {noun}{'' if round(count) == 1 else 's'}"
