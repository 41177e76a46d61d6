"""Settings from presets and TOML files.

Later sources win: the defaults, `default`, the method's preset, the layout's, the one for both
(`METHOD-LAYOUT`), then `--config` and the flags.
"""

import difflib
import tomllib
from dataclasses import asdict, fields
from importlib import resources
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import tomli_w

from tgs.data.text import parsing, read_text
from tgs.errors import TgsError
from tgs.files import atomic
from tgs.training.options import TrainConfig

VERSION = 1
PRESETS = Path(str(resources.files("tgs.configs") / "default.toml")).parent

Table = dict[str, Any]
Config = TypeVar("Config", bound=TrainConfig)


def load_config(path: Path) -> TrainConfig:
    """The settings that a run saved."""
    table = read_table(path)
    return resolve(TrainConfig, table.get("method", TrainConfig.method), "", str(path))


def save_config(config: TrainConfig, path: Path) -> None:
    with atomic(path) as scratch:
        scratch.write_text(tomli_w.dumps({"version": VERSION, **as_table(config)}), "utf-8")


def as_table(config: TrainConfig) -> Table:
    """Plain values, as TOML would give them back. Unset ones are left out."""
    values = msgspec.json.decode(msgspec.json.encode(asdict(config), enc_hook=str))
    return {f.name: values[f.name] for f in fields(TrainConfig) if values[f.name] is not None}


def resolve(kind: type[Config], method: str, layout: str, config: str | None = None) -> Config:
    """`config` is a preset's name or a TOML file's path."""
    table = asdict(kind(data="", method=method))  # type: ignore[arg-type]
    for name in ("default", method, layout, f"{method}-{layout}"):
        if (preset := PRESETS / f"{name}.toml").is_file():
            _merge(table, read_table(preset), None)
    if config is not None:
        path = find_config(config, method)
        _merge(table, read_table(path), path)
    return checked(kind, table | {"method": method}, config or "the presets")


def checked(kind: type[Config], table: Table, source: str) -> Config:
    """The table as a config, if every value has the right type and range."""
    plain = msgspec.to_builtins(table, enc_hook=str)
    try:
        return msgspec.convert(plain, kind, dec_hook=lambda type_, value: type_(value))
    except msgspec.ValidationError as error:
        raise TgsError(f"{source}: {str(error).replace('`$.', '`')}") from error


def find_config(config: str, method: str) -> Path:
    names = sorted(path.stem.removeprefix(f"{method}-") for path in PRESETS.glob(f"{method}-*"))
    path = PRESETS / f"{method}-{config}.toml" if config in names else Path(config)
    if not path.is_file():
        raise TgsError(f"--config {config} is neither a file nor a preset ({', '.join(names)})")
    return path


def read_table(path: Path) -> Table:
    with parsing(path, "valid TOML"):
        table = tomllib.loads(read_text(path))
        if table.pop("version", VERSION) > VERSION:
            raise TgsError(f"{path} was written by a newer tgs: upgrade to read it")
    return table


def _merge(table: Table, changes: Table, source: Path | None, prefix: str = "") -> None:
    """Presets, which have no `source`, may add keys: they name each method's rates."""
    for written, value in changes.items():
        key = written.replace("-", "_")
        if source and key not in table:
            nearest = difflib.get_close_matches(key.lower(), table, 1, 0)[0]
            raise TgsError(
                f"{source}: unknown key {prefix}{written}; did you mean {prefix}{nearest}?"
            )
        if isinstance(value, dict) and isinstance(table.get(key), dict):
            _merge(table[key], value, source, f"{prefix}{key}.")
        else:
            table[key] = value
