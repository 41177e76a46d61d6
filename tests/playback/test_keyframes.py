import json
from dataclasses import asdict, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tgs.data.demo import scene
from tgs.errors import TgsError
from tgs.playback.keyframes import Keyframe, KeyframePath

CAMERAS = list(scene.rig(4, 64, 48).values())
KEYS = [
    Keyframe.of(c, seconds, 2.0 * seconds)
    for c, seconds in zip(CAMERAS, (1, 2, 2.5, 5), strict=True)
]


def test_a_saved_path_passes_through_its_cameras(tmp_path):
    file = tmp_path / "path.json"
    KeyframePath(KEYS).save(file)
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    path = KeyframePath.load(file)
    assert path.seconds == 4
    for key, camera in zip(KEYS, CAMERAS, strict=True):
        reached = path.at((key.seconds - 1) / 4)
        seen = reached.camera(64, 48)
        np.testing.assert_allclose(seen.world_to_camera, camera.world_to_camera, atol=1e-9)
        assert (seen.fx, reached.frame) == pytest.approx((camera.fx, key.frame))


@given(st.floats(0, 1), st.floats(0.1, 10))
def test_a_path_neither_overshoots_nor_minds_a_quaternions_sign_or_length(progress, length):
    flipped = [KEYS[0], replace(KEYS[1], wxyz=-length * np.array(KEYS[1].wxyz)), *KEYS[2:]]
    one, other = (KeyframePath(keys).at(progress) for keys in (KEYS, flipped))
    np.testing.assert_allclose(one.wxyz, other.wxyz, atol=1e-9)
    known = np.array([key.position for key in KEYS])
    assert (known.min(0) - 1e-9 <= one.position).all() and (
        one.position <= known.max(0) + 1e-9
    ).all()


def with_second(**changes):
    return json.dumps({"version": 1, "keyframes": [asdict(KEYS[0]), asdict(KEYS[1]) | changes]})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "not valid JSON"),
        ("[]", "not a camera path"),
        ("{}", "lacks 'version'"),
        ('{"version": 2}', "version 2"),
        ('{"version": 1, "keyframes": []}', "two keyframes"),
        (with_second(seconds=1), "must rise"),
        (with_second(position=[0, 0]), "keyframe 2"),
        (with_second(position=[0, 0, float("nan")]), "keyframe 2"),
        (with_second(wxyz=[0, 0, 0, 0]), "keyframe 2"),
        (with_second(fov_degrees=180), "keyframe 2"),
        (with_second(frame=None), "all of its keyframes"),
        (with_second(fov=3), "fov"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, text, message):
    (tmp_path / "path.json").write_text(text)
    with pytest.raises(TgsError, match=rf"path\.json.*{message}"):
        KeyframePath.load(tmp_path / "path.json")
