"""Messages and progress bars. They go to stderr, which leaves stdout to results."""

from collections.abc import Iterable
from typing import TypeVar

from rich.console import Console

Item = TypeVar("Item")

# Paths and camera names are the user's text: never read them as markup.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str) -> None:
    console.print(message)


def track(items: Iterable[Item], label: str, total: int | None = None) -> Iterable[Item]:
    """Iterate under a progress bar that leaves no trace."""
    if not console.is_terminal:
        return items
    import rich.progress  # slow to import

    return rich.progress.track(items, label, total, console=console, transient=True)
