"""What all commands share: parsing into a dataclass, and errors without tracebacks."""

import atexit
import gc
import io
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import tyro

from tgs.console import say
from tgs.errors import TgsError

Options = TypeVar("Options")
YOUNG_OBJECTS = 50_000  # between collections; Python's own 700 make start-up a tenth slower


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
        config=(tyro.conf.DisallowNone,),
        default=tyro.MISSING_NONPROP if default is None else default,
    )


@contextmanager
def command() -> Iterator[None]:
    """Turn a user's mistake, or a file that cannot be used, into one line and a failing exit.

    Loading torch and tracing kernels make a million objects that stay, so the collector is spared
    walking them: during the command, and once more at exit.
    """
    thresholds = gc.get_threshold()
    gc.set_threshold(YOUNG_OBJECTS)
    atexit.register(gc.freeze)
    try:
        yield
    except BrokenPipeError:  # as in `tgs train --help | head`
        sys.exit(1)
    except (TgsError, OSError) as error:
        say(f"error: {error}")
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        gc.set_threshold(*thresholds)
