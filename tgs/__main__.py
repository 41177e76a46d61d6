"""`tgs NAME ...` runs `python -m tgs.NAME ...`."""

import argparse
from importlib import import_module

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
    parser = argparse.ArgumentParser(
        prog="tgs",
        epilog="\n".join(f"  {name:<10} {purpose}" for name, purpose in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=COMMANDS)
    parser.add_argument("flags", nargs=argparse.REMAINDER, help="see tgs COMMAND --help")
    args = parser.parse_args()
    import_module(f"tgs.{args.command}").main(args.flags)


if __name__ == "__main__":
    main()
