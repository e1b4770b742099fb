"""The one writer and reader of recordings. ``docs/recordings.md`` describes each format."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

Record: TypeAlias = dict[str, Any]


class Format(NamedTuple):
    name: str
    version: int

    def write(self, path: Path, fields: Record) -> None:
        """Replace the file in one step, so that an interrupt leaves a whole one."""
        fields = {"format": self.name, "version": self.version, **fields}
        draft = path.with_name(f".{path.name}.{os.getpid()}")
        try:
            draft.write_text(_json(fields) + "\n", "utf-8")
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    def load(self, path: Path) -> Record:
        """Raises ``ValueError`` for a file that is damaged, of another format, or from a later release."""
        kind, latest = self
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


def _json(value: Any) -> str:
    """JSON for readable diffs: a line for each case of a list, and for each key of a long mapping."""
    text = json.dumps(value, default=vars)
    if isinstance(value, dict) and len(text) > 300:
        return "{\n" + ",\n".join(f"{json.dumps(key)}: {_json(item)}" for key, item in value.items()) + "\n}"
    if isinstance(value, list) and "{" in text:
        return "[\n" + ",\n".join(json.dumps(item, default=vars) for item in value) + "\n]"
    return text
