"""The on-disk cache of compiled kernels.

An entry is one file: a SHA-256 digest, then the payload. It is written under a private name and
renamed into place, so other processes see all of it or none, and no lock is needed. An entry that
does not match its digest is built again. A cache that cannot be written only costs time.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

import platformdirs

_DIGEST_BYTES = hashlib.sha256().digest_size


def directory() -> Path:
    """``$REFCONV_CACHE_DIR``, or the platform's cache folder."""
    chosen = os.environ.get("REFCONV_CACHE_DIR")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("refconv")


def fetch(inputs: Mapping[str, object], build: Callable[[], bytes]) -> bytes:
    """Return what ``build`` makes. ``inputs`` holds, as JSON values, everything that it depends on."""
    key = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()
    path = directory() / f"{key}.bin"
    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        digest, payload = entry[:_DIGEST_BYTES], entry[_DIGEST_BYTES:]
        if digest == _digest(key, payload):
            return payload
    payload = build()
    with contextlib.suppress(OSError):
        _write(path, _digest(key, payload) + payload)
    return payload


def _digest(key: str, payload: bytes) -> bytes:
    # The key is part of the digest, so a sound entry under another entry's name counts as damage.
    return hashlib.sha256(key.encode() + payload).digest()


def _write(path: Path, entry: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, suffix=".partial")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(entry)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
