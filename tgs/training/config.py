"""Settings from presets and TOML files.

Later sources win: the defaults, `default`, the method's preset, the layout's, the one for both
(`METHOD-LAYOUT`), then `--config` and the flags. A preset that `extends` another comes after it.
"""

import difflib
import re
import tomllib
from collections.abc import Iterator
from dataclasses import asdict, fields
from functools import reduce
from importlib import resources
from pathlib import Path
from typing import Any, TypeVar, get_args, get_type_hints

import msgspec
import tomli_w

from tgs.data.text import parsing, read_text
from tgs.errors import TgsError
from tgs.files import atomic
from tgs.training.options import TrainConfig

VERSION = 1
PRESETS = Path(str(resources.files("tgs.configs") / "default.toml")).parent
_BACKSLASHES = "write a path with backslashes in 'single quotes'"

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
            _merge_preset(table, preset)
    if config is not None:
        path = find_config(config, method)
        changes = read_table(path)
        table.pop("config", None)  # one file cannot name another
        _check_keys(changes, table, path)
        _merge(table, changes)
    return checked(kind, table | {"method": method}, config or "the presets")


def _merge_preset(table: Table, path: Path) -> None:
    changes = read_table(path)
    if base := changes.pop("extends", None):
        _merge_preset(table, PRESETS / f"{base}.toml")
    _merge(table, changes)


def checked(kind: type[Config], table: Table, source: str) -> Config:
    """The table as a config, if every value has the right type and range."""
    plain = msgspec.to_builtins(table, enc_hook=str)
    try:
        return msgspec.convert(plain, kind, dec_hook=lambda type_, value: type_(value))
    except msgspec.ValidationError as error:
        cause, _, key = str(error).replace("`", "").rpartition(" - at $.")
        if cause.startswith("Invalid enum"):
            choices = reduce(lambda owner, name: get_type_hints(owner)[name], key.split("."), kind)
            cause = f"expected one of {', '.join(get_args(choices))}"
        raise TgsError(f"{source}: {key}: {cause[:1].lower()}{cause[1:]}") from error


def find_config(config: str, method: str) -> Path:
    presets = {"fast": PRESETS / "fast.toml", "paper": PRESETS / f"{method}-paper.toml"}
    if (path := presets.get(config, Path(config))).is_file():
        return path
    if config in presets:
        raise TgsError(f"--method {method} has no published recipe; leave out --config {config}")
    raise TgsError(f"--config {config} is neither a file nor a preset ({', '.join(presets)})")


def read_table(path: Path) -> Table:
    """Keys may be written as flags are, with dashes."""
    text = read_text(path)
    expected = f"valid TOML ({_BACKSLASHES})" if "\\" in text else "valid TOML"
    with parsing(path, expected):
        table = _normalized(tomllib.loads(text), path)
    version = table.pop("version", VERSION)
    if not isinstance(version, int):
        raise TgsError(f"{path}: version: expected a whole number, got {version!r}")
    if version > VERSION:
        raise TgsError(f"{path} was written by a newer tgs: upgrade to read it")
    return table


def _normalized(table: Table, path: Path) -> Table:
    result: Table = {}
    for written, value in table.items():
        if (key := written.replace("-", "_")) in result:
            raise TgsError(f"{path}: {key} is set twice")
        if isinstance(value, str) and re.search("[\b\t\n\f\r]", value):
            raise TgsError(f"{path}: {key} has a control character; {_BACKSLASHES}")
        result[key] = _normalized(value, path) if isinstance(value, dict) else value
    return result


def _check_keys(changes: Table, table: Table, path: Path) -> None:
    known = dict(_entries(table))
    for key, _ in _entries(changes):
        section = key.rpartition(".")[0]
        if key not in known and isinstance(known.get(section, {}), dict):
            raise TgsError(f"{path}: unknown key {key}; {_suggestion(key, list(known))}")


def _entries(table: Table, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every section and value, by its dotted name."""
    for key, value in table.items():
        yield prefix + key, value
        if isinstance(value, dict):
            yield from _entries(value, f"{prefix}{key}.")


def _suggestion(key: str, known: list[str]) -> str:
    """The same name in another section, or else the most similar one."""
    name = key.lower().rpartition(".")[2]
    if "." in key and name in known:
        return f"write {name} above the first [section]"
    namesakes = [other for other in known if other.rpartition(".")[2] == name]
    return f"did you mean {difflib.get_close_matches(key.lower(), namesakes or known, 1, 0)[0]}?"


def _merge(table: Table, changes: Table) -> None:
    """It may add keys: presets name each method's rates."""
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(table.get(key), dict):
            _merge(table[key], value)
        else:
            table[key] = value
