"""What all commands share: parsing into a dataclass, plugins, and errors without tracebacks."""

import argparse
import atexit
import gc
import importlib.util
import inspect
import io
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import fields, replace
from pathlib import Path
from types import ModuleType, NoneType, UnionType
from typing import Any, TypeVar, Union, get_args

import tyro
from tyro.constructors import ConstructorRegistry, PrimitiveConstructorSpec, PrimitiveTypeInfo

from tgs.console import say
from tgs.errors import TgsError
from tgs.memory import GB, is_out_of_memory, total_memory
from tgs.ranges import Flag as Flag

Options = TypeVar("Options")
# Objects made before the first collection, which are more than a start makes, and between others.
FIRST_OBJECTS, YOUNG_OBJECTS = 1_000_000, 50_000
_PLUGIN_PREFIX = "tgs_plugin_"
PLUGIN_HELP = "--plugin FILE.py first runs that file, which may define a method of your own."
FLAG_RULES = ConstructorRegistry()


@FLAG_RULES.primitive_rule
def _optional(info: PrimitiveTypeInfo) -> PrimitiveConstructorSpec | None:
    """Parse `T | None` as T. tyro's messages about a union are long, and hold raw markup."""
    options = get_args(info.type)
    if info.type_origin not in (Union, UnionType) or options[1:] != (NoneType,):
        return None
    spec: Any = ConstructorRegistry.get_primitive_spec(
        PrimitiveTypeInfo.make(options[0], info.markers)
    )
    return replace(
        spec,
        is_instance=lambda value: value is None or spec.is_instance(value),
        str_from_instance=lambda value: (
            ["None"] if value is None else spec.str_from_instance(value)
        ),
    )


def parse(
    options: type[Options], name: str, args: Sequence[str] | None, default: Options | None = None
) -> Options:
    """Read the flags of command `name`. One that takes a model or a method takes plugins too."""
    description = inspect.getdoc(options) or ""
    if {"model", "method"} & {each.name for each in fields(options)}:  # type: ignore[arg-type]
        args, description = load_plugins(args), f"{description.strip()}\n\n{PLUGIN_HELP}"
    # Redirected on Windows, it has a code page that lacks the help's Greek and many paths' letters.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    return tyro.cli(
        options,
        prog=f"tgs {name}",
        args=args,
        description=description,
        registry=FLAG_RULES,
        default=tyro.MISSING_NONPROP if default is None else default,
    )


def load_plugins(args: Sequence[str] | None) -> list[str]:
    """Import the file of each `--plugin`, and return the other flags.

    Only the command line can name one, so that no model or config file makes code run.
    """
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--plugin", action="append", type=Path, default=[])
    try:
        given, others = parser.parse_known_args(args)
    except argparse.ArgumentError as error:
        raise TgsError("--plugin needs a Python file") from error
    for path in (path.expanduser().absolute() for path in given.plugin):
        spec = importlib.util.spec_from_file_location(_PLUGIN_PREFIX + path.stem, path)
        if not (path.is_file() and spec and spec.loader):
            raise TgsError(
                f"--plugin {path} {'is not a .py file' if path.exists() else 'is missing'}"
            )
        sys.path.append(str(path.parent))  # it may import the files beside it, as a script can
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])
    return others


@contextmanager
def command() -> Iterator[None]:
    """Turn a user's mistake, an unusable file or a lack of memory into one line and a failing exit.

    Loading torch and tracing kernels make a million objects that stay, so the collector is spared
    walking them: during the command, and once more at exit.
    """
    thresholds = gc.get_threshold()
    gc.set_threshold(FIRST_OBJECTS)
    gc.callbacks.append(_collect_sooner)
    atexit.register(gc.freeze)
    try:
        yield
    except BrokenPipeError:  # as in `tgs train --help | head`
        sys.exit(1)
    except Exception as error:
        if is_out_of_memory(error) and not isinstance(error, TgsError):
            say(f"error: {_memory_message(error)}")
        elif isinstance(error, TgsError | OSError):
            say(f"error: {error}")
        else:
            raise
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        gc.callbacks.remove(_collect_sooner)
        gc.freeze()  # makes them all old, or the usual threshold would have them walked at once
        gc.unfreeze()
        gc.set_threshold(*thresholds)


def _collect_sooner(phase: str, info: dict[str, int]) -> None:
    gc.set_threshold(YOUNG_OBJECTS)


def skip_meta_tensors() -> None:
    """For a process that only draws: spare it a fifth of torch's import, which serves its compiler.

    The module still loads if anything asks for a name in it. A plugin may need all of torch.
    """
    name = "torch._meta_registrations"
    stand_in = ModuleType(name)

    def load(attribute: str) -> Any:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        if sys.modules[name] is stand_in:
            del sys.modules[name]
        return getattr(importlib.import_module(name), attribute)

    vars(stand_in)["__getattr__"] = load
    if not any(word.startswith("--plugin") for word in sys.argv):
        sys.modules.setdefault(name, stand_in)


def exit_quickly() -> None:
    """For a process whose command has succeeded: end it once the exit handlers have run.

    That spares taking torch's modules and libraries apart. A plugin may have left a file open,
    though, which only that would flush.
    """
    if not any(name.startswith(_PLUGIN_PREFIX) for name in list(sys.modules)):
        atexit.register(_exit_after_other_handlers)


def _exit_after_other_handlers() -> None:
    atexit.unregister(_exit_after_other_handlers)
    atexit._run_exitfuncs()  # Taichi saves its kernels in one
    with suppress(OSError, ValueError, AttributeError):  # the usual exit deals with lost output
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(0)


def _memory_message(error: Exception) -> str:
    if re.search("CUDA|DEVICE_MEMORY", str(error)):
        return "out of memory on the GPU. Use smaller images, fewer Gaussians or another --backend"
    return (
        f"out of memory, with {total_memory() / GB:,.1f} GB in all. "
        "Use smaller images or fewer Gaussians, or close other programs"
    )
