"""Where the viewer listens. Light to import, so that `--help` is quick."""

from dataclasses import dataclass
from importlib.util import find_spec

from tgs.errors import TgsError


@dataclass(frozen=True, kw_only=True)
class Address:
    """Where the viewer listens."""

    host: str = "127.0.0.1"
    """0.0.0.0 lets in everyone who can reach this machine, with no password."""
    port: int = 8080
    """If it is taken, the next free one is used."""


def require_viser() -> None:
    if find_spec("viser") is None:
        raise TgsError("the viewer needs viser: run `pip install viser`")
