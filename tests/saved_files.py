"""The saved results under tests/saved, which are compressed with xz."""

import json
import lzma
import tempfile
from functools import cache
from pathlib import Path

import bayes_prior as bp

DIRECTORY = Path(__file__).parent / "saved"


def read_saved_bytes(version, file_name):
    return lzma.decompress((DIRECTORY / f"format_{version}" / f"{file_name}.xz").read_bytes())


@cache
def read_expected(version):
    """By file name, what the release that saved the file gave for it."""
    return json.loads(read_saved_bytes(version, "expected.json"))


@cache
def load_saved(version, name):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / f"{name}.nc"
        path.write_bytes(read_saved_bytes(version, path.name))
        return bp.load(path)
