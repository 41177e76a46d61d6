"""Reading and writing settings as TOML, in any version."""

import re
import tomllib
from pathlib import Path

import tomli_w

from tgs.config.methods import IMPLIED
from tgs.config.schema import TrainConfig
from tgs.config.tables import Table, as_table, flat, nested
from tgs.errors import TgsError
from tgs.files import atomic
from tgs.marks import marked_toml
from tgs.text import parsing, read_text

VERSION = 2
RELEASED_DEFAULTS: Table = {
    "protocol_version": 1,
    "exact_frames": True,
    "scene.antialias": False,
    "scene.min_pixels": 0.0,
    "scene.clear_lenses": False,
    "start.moving_degree": 3,
    "densify.prune_share": 0.0,
    "densify.static_prune_share": 0.0,
    "schedule.full_share": 1.0,
    "schedule.settle_steps": 0,
    "schedule.min_half_side": 64,
}
"""By dotted name: settings that version 1 lacked, with the values that give its arithmetic."""
MACHINE_SETTINGS = {"backend", "cache_dir", "cache_gb", "schedule.checkpoint_seconds"}
"""These belong to the machine that trains, and not to the model."""
_SAVED_SECTIONS = {"tad", "sharptime", "seven", "stg", "densify", "windows", "seeding"}
"""A run saves them all, whereas a file of overrides has no use for every method's."""
_BACKSLASHES = "write a path with backslashes in 'single quotes'"


def save_config(config: TrainConfig, path: Path) -> None:
    text = tomli_w.dumps({"version": VERSION, **as_table(config)})
    with atomic(path) as scratch:
        scratch.write_text(marked_toml(text), "utf-8")


def portable_table(config: TrainConfig) -> Table:
    """The settings as a model file carries them. `current_table` reads them."""
    kept = {k: v for k, v in flat(as_table(config)).items() if k not in MACHINE_SETTINGS}
    return {"version": VERSION, **nested(kept)}


def read_table(path: Path) -> Table:
    """Keys may be written as flags are, with dashes."""
    text = read_text(path)
    expected = f"valid TOML ({_BACKSLASHES})" if "\\" in text else "valid TOML"
    with parsing(path, expected):
        return current_table(_normalized(tomllib.loads(text), path), path)


def current_table(table: Table, path: Path) -> Table:
    """Settings of any version, as this version's, and without their `version`."""
    table = dict(table)
    version = table.pop("version", VERSION)
    if not isinstance(version, int):
        raise TgsError(f"{path}: version: expected a whole number, got {version!r}")
    if version > VERSION:
        raise TgsError(f"{path} was written by a newer tgs: upgrade to read it")
    return migrated(table) if version == 1 and set(table) >= _SAVED_SECTIONS else table


def migrated(table: Table) -> Table:
    """A run's settings of version 1, as those that train the same now."""
    values = RELEASED_DEFAULTS | flat(table)
    for switch, implied in IMPLIED.items():  # it applied them after saving its settings
        if values.get(switch) is False and switch.startswith(f"{values.get('method')}."):
            values |= implied
    return nested(values)


def _normalized(table: Table, path: Path) -> Table:
    result: Table = {}
    for written, value in table.items():
        if (key := written.replace("-", "_")) in result:
            raise TgsError(f"{path}: {key} is set twice")
        if isinstance(value, str) and re.search("[\b\t\n\f\r]", value):
            raise TgsError(f"{path}: {key} has a control character; {_BACKSLASHES}")
        result[key] = _normalized(value, path) if isinstance(value, dict) else value
    return result
