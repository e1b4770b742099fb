"""Write and read a recorded JSON file of any kind. Each declares its format and version."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any


def now() -> str:
    """A recording's date."""
    return datetime.now(UTC).isoformat(timespec="seconds")


def listed(versions: Mapping[str, str]) -> str:
    """A recording's versions, for a sentence."""
    return ", ".join(f"{name} {version}" for name, version in versions.items())


def write_versioned(
    path: Path, kind: str, version: int, head: Mapping[str, Any], cases: Iterable[object]
) -> None:
    """Replace the file in one step, so that an interrupt leaves a whole one. Each case takes a line."""
    fields = {"format": kind, "version": version, **head}
    lines = [f"{json.dumps(key)}: {json.dumps(value, default=vars)}," for key, value in fields.items()]
    rows = ",\n".join(json.dumps(case, default=vars) for case in cases)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_text("\n".join(["{", *lines, '"cases": [', rows, "]}\n"]), "utf-8")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read_versioned(path: Path, kind: str, latest: int) -> dict[str, Any]:
    """Raises ``ValueError`` for a file that is damaged, of another format, or from a later release."""
    try:
        data = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is damaged: it is not valid JSON ({error})") from None
    if not isinstance(data, dict) or data.get("format") != kind:
        raise ValueError(f'{path} is not a {kind} file: expected "format": "{kind}"')
    version = data.get("version")
    if type(version) is not int or version < 1:
        raise ValueError(f"{path} is damaged: version is {version!r}; expected a positive integer")
    if version > latest:
        raise ValueError(
            f"{path} has version {version}; this release reads up to {latest}: "
            "upgrade refconv to read that format and version"
        )
    return data
