"""What loading notices about a calibration that parses, but is wrong."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tests.data import rigs
from tests.data.rigs import load
from tgs.errors import TgsError

CAMS = rigs.rig(5, (192, 144))


def turned(cam, degrees):
    turn = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    return replace(cam, rotation=turn @ cam.rotation)


def inverted(cam):
    return replace(cam, rotation=cam.rotation.T, position=cam.translation)


@pytest.fixture
def claim(scene, capsys):
    """Loads the true pictures with other poses, and gives what was said."""
    rigs.write_colmap_images(scene, CAMS, textured=True)

    def claim(cams):
        rigs.write_sparse(scene, cams, "{}.png")
        load(scene)
        return capsys.readouterr().err

    return claim


def test_a_true_calibration_raises_no_doubt(claim):
    assert "warning" not in claim(CAMS)


def test_the_one_camera_that_disagrees_is_named(claim):
    said = claim([*CAMS[:2], turned(CAMS[2], (4, 0, 0)), *CAMS[3:]])
    assert "disagrees with their neighbours': cam02. " in said


def test_a_camera_that_looks_away_is_named(claim):
    said = claim([turned(CAMS[0], (0, 180, 0)), *CAMS[1:]])
    assert "see nothing that another camera sees: cam00. " in said


def test_a_blank_camera_is_named(scene, claim):
    rigs.write_image(scene / "images/cam03.png", np.zeros((144, 192), np.uint8))
    assert "blank picture: cam03. " in claim(CAMS)


@pytest.mark.parametrize(
    ("misread", "message"),
    [(lambda cam: turned(cam, (180, 0, 0)), "y and z axes are reversed"), (inverted, "inverted")],
)
def test_a_wrong_convention_is_refused_by_name(claim, misread, message):
    with pytest.raises(TgsError, match=f"wrong convention.*{message}"):
        claim([misread(cam) for cam in CAMS])
