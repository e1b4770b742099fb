"""The modules of ``docs/_ext``, imported as Sphinx imports them."""

import importlib
import shutil
import sys

import pytest

from tests.libraries import ROOT

sys.path.append(str(ROOT / "docs/_ext"))


def module(name):
    return importlib.import_module(f"sections.{name}")


def add_sample(name, file):
    """Put a stored sample where a recording belongs."""
    file.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(ROOT / "tests/data" / name, file)


def section(name, docs):
    """A section of the performance page, made from the recordings under ``docs``."""
    pytest.importorskip("matplotlib")
    importlib.import_module("performance_page").generate(docs)
    return (docs / f"_generated/{name}.md").read_text("utf-8")
