"""Small seeded scenes, and the measures by which kernels must agree with their references."""

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from tgs.camera import Camera


def camera_of(width=61, height=43):
    """Turned and shifted, with unequal focal lengths and an off-centre principal point."""
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_rotvec([0.1, -0.15, 0.3]).as_matrix()
    pose[:3, 3] = [0.1, -0.05, 3.0]
    side = max(width, height)
    return Camera(width, height, 0.9 * side, side, 0.42 * width, 0.55 * height, pose)


def random_gaussians(count, seed=0, size=0.08, harmonics=16):
    """Float32 tensors by the names of `rasterize`'s arguments. Some lie outside the image."""
    generator = torch.Generator().manual_seed(seed)

    def normal(*shape):
        return torch.randn(*shape, generator=generator)

    return {
        "means": normal(count, 3) * torch.tensor([0.9, 0.7, 0.5]),
        "quats": normal(count, 4),
        "scales": size * torch.exp(0.7 * normal(count, 3)),
        "opacities": torch.sigmoid(2 * normal(count)),
        "colors": 0.6 * normal(count, harmonics, 3) if harmonics else normal(count, 3).sigmoid(),
    }


def assert_same_image(actual, expected, tolerance=1e-4):
    assert actual.shape == expected.shape
    assert (actual.detach().cpu() - expected.detach().cpu()).abs().mean() < tolerance


def assert_same_gradient(actual, expected, name="", tolerance=1e-3):
    error = (actual.detach().cpu() - expected.cpu()).norm()
    assert error <= tolerance * expected.norm() + 1e-9, f"{name}: {error} in {expected.norm()}"
