"""The seeded workloads. Light to import, so that `--help` is quick."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Workload:
    width: int
    height: int
    gaussians: int
    sigma: float
    """The median size of a splat, in pixels. Its logarithm has a spread of 0.7."""
    live_fraction: float = 1.0
    """Of the Gaussians, in each frame."""
    frames: int = 300
    dead: int = 0
    """Further Gaussians that are live in no frame."""
    faint_fraction: float = 0.0
    """Of the Gaussians: those that are barely drawn, as in the long tail of a trained fade."""
    static: int = 0
    """Further Gaussians, behind the others, that neither move nor fade."""
    is_clustered: bool = False
    """Whether what moves stands in two figures, instead of filling the image."""

    @property
    def count(self) -> int:
        return self.gaussians + self.dead + self.static


_CPU = Workload(640, 360, 100_000, 1.6)
_N3DV = Workload(1352, 1014, 1_000_000, 2.1, live_fraction=1 / 3, faint_fraction=0.62)
_EVEN = replace(_N3DV, gaussians=333_333, static=222_222)  # as many live
WORKLOADS = {
    "tiny": Workload(64, 48, 200, 1.6),
    "cpu": _CPU,
    "cpu-dead": replace(_CPU, dead=900_000),
    "n3dv": _N3DV,
    "n3dv-dead": replace(_N3DV, dead=2_333_333),
    "n3dv-bright": replace(_N3DV, faint_fraction=0.0),
    "even": _EVEN,
    "uneven": replace(_EVEN, is_clustered=True),
    "all-live": replace(_N3DV, live_fraction=1.0, faint_fraction=0.0),
    "4k": replace(_N3DV, width=3840, height=2160, sigma=2.1 * 3840 / 1352),
    "long": replace(_N3DV, gaussians=10_000_000, live_fraction=1 / 30, frames=3000),
}
