"""`tgs view`: look around a trained scene in a browser."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import tgs
from tgs import cli
from tgs.ranges import Backend
from tgs.viewer.options import Address, require_viser


@dataclass(frozen=True, kw_only=True)
class ViewOptions(Address):
    """Look around a trained scene in a browser, until Ctrl-C."""

    model: Path
    """A run folder, a model file, a compact file or a 3DGS .ply."""
    backend: Backend = "auto"


def view(options: ViewOptions) -> None:
    require_viser()
    from tgs.viewer.server import open_viewer

    tgs.init(options.backend)
    model = tgs.load(options.model)
    folder = options.model if options.model.is_dir() else options.model.parent
    with open_viewer(options, folder) as viewer:
        viewer.show(lambda: model)
        viewer.serve_while(lambda: True)


def main(args: Sequence[str] | None = None) -> None:
    with cli.command():
        view(cli.parse(ViewOptions, "view", args))


if __name__ == "__main__":
    main()
