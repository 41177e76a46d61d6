"""`tgs NAME ...` runs `python -m tgs.NAME ...`."""

import argparse
import sys
from importlib import import_module

from tgs import __version__

COMMANDS = {
    "train": "fit a dynamic scene to multi-view video",
    "render": "play a trained scene from a camera or along a path",
    "eval": "score a trained scene on its held-out cameras",
    "view": "look around a trained scene in a browser",
    "export": "write a scene for other viewers, or as one small file",
    "bench": "time rendering and training steps",
    "check": "look a dataset over without training",
    "calibrate": "find the poses and time offsets of bare videos",
}


def main() -> None:
    listed = "\n".join(f"  {name:<10} {purpose}" for name, purpose in COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="tgs",
        usage="tgs COMMAND [FLAGS]",
        description=f"Multi-view video in, a scene playable from any viewpoint out.\n\n{listed}",
        epilog="Start with `tgs train --data demo`. `tgs COMMAND --help` lists a command's flags.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"tgs {__version__}")
    parser.add_argument("command", choices=COMMANDS, nargs="?", help=argparse.SUPPRESS)
    parser.add_argument("flags", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.command is None:
        return parser.print_help()
    import_module(f"tgs.{args.command}").main(args.flags)


def run() -> None:
    """`main`, in a process that does nothing else."""
    if sys.argv[1:2] == ["render"]:
        import_module("tgs.cli").skip_meta_tensors()
    main()
    import_module("tgs.cli").exit_quickly()


if __name__ == "__main__":
    run()
