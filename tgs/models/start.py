"""The model that training starts from."""

import numpy as np

from tgs.data.capture import Capture
from tgs.models.gaussians import Clip, Gaussians
from tgs.models.kinds import KINDS
from tgs.models.options import MethodOptions
from tgs.models.static import StaticGaussians
from tgs.seeding.seeds import Seeds

USUAL_SHARE = 0.25  # of the points that a camera sees: the subject is among the nearer ones
CLOSEST_SHARE = 0.005  # of the points that a camera sees: those nearer may be stray


def starting_groups(
    seeds: Seeds, method: str, clip: Clip, options: MethodOptions
) -> list[Gaussians]:
    kind = KINDS[method]
    if options.start.static:
        groups = [StaticGaussians.seeded(seeds.static, clip, options)]
        groups.append(kind.seeded(seeds.moving, clip, options))
    else:
        groups = [kind.seeded_with_background(seeds, clip, options)]
    return [group for group in groups if len(group)]


def measure_seeds(seeds: Seeds, capture: Capture) -> tuple[float, float]:
    """How near they come to a training camera, and the usual width of a pixel among them."""
    positions = np.concatenate([seeds.static.positions, seeds.moving.positions])
    positions = positions[:: max(len(positions) // 20_000, 1)]
    closest, pixels = [], []
    for camera in (track.cameras[i] for track in capture.train for i in (0, len(track) // 2, -1)):
        points = positions @ camera.world_to_camera[:3, :3].T + camera.world_to_camera[:3, 3]
        x, y, z = (points @ camera.intrinsics.T).T
        seen = z[(x > 0) & (x < camera.width * z) & (y > 0) & (y < camera.height * z)]
        if len(seen):
            closest.append(np.quantile(seen, CLOSEST_SHARE))
            pixels.append(np.quantile(seen, USUAL_SHARE) / camera.fx)
    return (float(min(closest)), float(np.median(pixels))) if closest else (0.0, 0.0)
