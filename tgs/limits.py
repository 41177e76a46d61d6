"""The largest input that tgs accepts. Each is far above real use."""

from tgs.errors import TgsError

MAX_IMAGE_SIDE = 16_384
"""Pixels. The kernels address no more."""
MAX_GAUSSIANS = 16_000_000
"""The kernels index no more."""
MAX_CAMERAS = 10_000
MAX_FRAMES = 1_000_000
"""Of one camera: over nine hours at 30 FPS."""


def check_count(count: float, limit: int, what: str, source: object) -> None:
    """Refuse a count that `source` claims, before anything is allocated for it."""
    if count > limit:
        raise TgsError(f"{source} has {count:,.0f} {what}; the limit is {limit:,}")


def check_image_size(width: float, height: float, source: object) -> None:
    if not (1 <= width <= MAX_IMAGE_SIDE and 1 <= height <= MAX_IMAGE_SIDE):
        raise TgsError(
            f"{source} has a size of {width:.0f}x{height:.0f}; "
            f"each side must be 1 to {MAX_IMAGE_SIDE:,} pixels"
        )
