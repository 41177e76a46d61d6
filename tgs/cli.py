"""What all commands share: parsing into a dataclass, and errors without tracebacks."""

import io
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import tyro

from tgs.console import say
from tgs.errors import TgsError

Options = TypeVar("Options")


def parse(
    options: type[Options], name: str, args: Sequence[str] | None, default: Options | None = None
) -> Options:
    """Read the flags of command `name`."""
    # Redirected on Windows, it has a code page that lacks the help's Greek and many paths' letters.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    return tyro.cli(
        options,
        prog=f"tgs {name}",
        args=args,
        default=tyro.MISSING_NONPROP if default is None else default,
    )


@contextmanager
def friendly_errors() -> Iterator[None]:
    """Turn a user's mistake, or a file that cannot be used, into one line and a failing exit."""
    try:
        yield
    except (TgsError, OSError) as error:
        say(f"error: {error}")
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
