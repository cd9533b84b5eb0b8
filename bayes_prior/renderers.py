"""The functions that write a result as a document, such as its HTML report, by name.

A renderer depends on every kind of result, so `results` cannot import one. The package's
`__init__` registers them here.
"""

from collections.abc import Callable

RENDERERS: dict[str, Callable[..., None]] = {}
