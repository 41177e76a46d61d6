"""What earlier processes found out about a backend, kept in the user's cache folder."""

import contextlib
import hashlib
import json
from pathlib import Path

import platformdirs

from tgs.files import write_json

VERSION = 1
Subject = dict[str, object]
"""All that a verdict depends on, as JSON values."""


def saved_fault(subject: Subject) -> str | None:
    """What went wrong, which is empty if nothing did. None if that is not known."""
    try:
        return str(json.loads(_path(subject).read_bytes())["fault"])
    except (OSError, ValueError, LookupError, TypeError):
        return None


def save_fault(subject: Subject, fault: str) -> None:
    with contextlib.suppress(OSError):  # with no cache, every start finds out again
        write_json(_path(subject), {"version": VERSION, **subject, "fault": fault})


def _path(subject: Subject) -> Path:
    name = hashlib.sha256(json.dumps({"version": VERSION, **subject}).encode()).hexdigest()[:16]
    return platformdirs.user_cache_path("tgs") / "backends" / f"{name}.json"
