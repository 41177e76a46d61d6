import sys
from dataclasses import astuple, replace

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

from tests.seeding import scene
from tgs.config.seeding import SeedOptions
from tgs.errors import TgsError
from tgs.seeding import background, segment
from tgs.seeding.seed import seed_capture, seed_moving

RIG = [scene.fixed(place) for place in scene.PLACES]


def seed(sequences, centres=(10,), options=None, **fields):
    seeds = seed_capture(scene.capture(sequences, **fields), centres, options or SeedOptions(), 0)
    for points in seeds.static, seeds.moving:
        assert all(x.dtype == np.float32 and np.isfinite(x).all() for x in astuple(points))
        assert (points.spacing > 0).all() and (np.abs(points.colors - 0.5) <= 0.5).all()
    return seeds


def on_wall(points):
    return np.abs(points.positions[:, 2] / scene.WALL_Z - 1) < 0.04


def check_card(points, frame):
    now = points.frames == frame
    offsets = np.abs(points.positions[now] - scene.card_centre(frame))
    assert now.sum() > 50
    assert ((offsets[:, :2].max(1) < scene.CARD_HALF + 0.1) & (offsets[:, 2] < 0.15)).mean() > 0.85
    np.testing.assert_allclose(np.median(points.velocities[now], 0), scene.VELOCITY, atol=0.25)


def test_finds_the_wall_and_the_moving_card(backend):
    seeds = seed(RIG, [0, 10, 20])
    wall = seeds.static
    assert on_wall(wall).mean() > 0.9 and wall.positions[:, 2].min() > scene.CARD_Z + 0.3
    assert np.median(np.abs(wall.colors - scene.wall_color(wall.positions[None, :, :2])[0])) < 0.03
    assert not wall.velocities.any() and not wall.frames.any()
    for frame in 0, 10, 20:
        check_card(seeds.moving, frame)


def test_a_known_background_is_not_matched_again(cpu, monkeypatch):
    def wall_with_a_hole(camera):
        depth = scene.WALL_Z / scene.rays(camera)[..., 2]
        depth[20:40, 30:60] = 0
        return torch.from_numpy(depth)

    usual = seed(RIG).moving
    monkeypatch.delattr(background, "_match")
    moving = seed_moving(scene.capture(RIG), [10], wall_with_a_hole, SeedOptions(), 0)
    check_card(moving, 10)
    assert np.median(moving.spacing) == pytest.approx(np.median(usual.spacing), rel=0.1)


def test_the_wall_is_covered_once_with_no_holes(cpu):
    wall = seed(RIG).static
    tree, spacing = KDTree(wall.positions[:, :2]), np.median(wall.spacing)
    probes = np.random.default_rng(0).uniform([-2.3, -1.7], [2.3, 1.7], (2000, 2))
    assert tree.query(probes)[0].max() < 1.5 * spacing
    inside = (np.abs(wall.positions[:, :2]) < [2.3, 1.7]).all(1).sum()
    assert 0.8 < inside * spacing**2 / (4.6 * 3.4) < 2.5  # six views would give six layers


def test_cameras_may_differ_in_size_and_clock(cpu):
    sequences = [
        scene.fixed(place, np.arange(21) + 0.05 * i, (128, 96) if i % 2 else (96, 72))
        for i, place in enumerate(scene.PLACES)
    ]
    check_card(seed([*sequences, scene.fixed((0.3, 0), [10])]).moving, 10)


def test_two_cameras_are_enough(cpu):
    seeds = seed(RIG[:2])
    assert on_wall(seeds.static).mean() > 0.6
    assert np.median(seeds.moving.positions[:, 2]) == pytest.approx(scene.CARD_Z, rel=0.03)


def test_one_frame_is_all_static(cpu):
    seeds = seed(
        [scene.fixed(place, [0], draw=lambda c, _: scene.picture(c, 10)) for place in scene.PLACES],
        [0],
    )
    assert len(seeds.moving) == 0
    assert (np.abs(seeds.static.positions - scene.card_centre(10)) < [0.4, 0.4, 0.1]).all(
        1
    ).sum() > 100


def test_a_still_video_has_no_moving_points(cpu):
    sequences = [
        scene.fixed(p, range(3), draw=lambda c, _: scene.picture(c, 0)) for p in scene.PLACES
    ]
    assert len(seed(sequences, [0, 2]).moving) == 0


def test_a_moving_camera_is_its_own_rig(cpu):
    seeds = seed([scene.sequence_of([one.cameras[0] for one in RIG], range(0, 18, 3))], [0, 15])
    assert on_wall(seeds.static).mean() > 0.8
    assert set(seeds.moving.frames) == {0, 15}


@pytest.mark.parametrize("size", [(96, 72), (4, 3)])
@pytest.mark.parametrize("places", [scene.PLACES[:1], scene.PLACES[:1] * 2, scene.PLACES[:3]])
def test_with_nothing_to_match_points_lie_mid_range(cpu, places, size):
    def blank(camera, frame):
        return np.full((camera.height, camera.width, 3), 51, np.uint8)

    sequences = [
        replace(scene.fixed(p, range(2), size, blank), depth_range=(4, 10)) for p in places
    ]
    static = seed(sequences, [0]).static
    np.testing.assert_allclose(static.colors, 0.2, atol=1e-5)
    assert np.median(static.positions[:, 2]) == pytest.approx(7, rel=0.1)


def test_given_points_are_used_unless_they_float(cpu):
    xy = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    given = np.c_[xy, np.full(200, scene.WALL_Z), np.ones((200, 3))]
    given[:3, :3] = [0, 0, 2], [0.1, 0, 2], [np.nan, 0, 0]
    static = seed(RIG, points=given).static
    assert (static.colors == 1).all(1).sum() == 197
    assert np.median(seed(RIG[:1], points=given).static.positions[:, 2]) == pytest.approx(
        5, rel=0.1
    )


def test_ignored_pixels_give_no_points(cpu):
    def with_logo(camera, frame):
        image = np.dstack([scene.picture(camera, frame), np.full((72, 96), 255, np.uint8)])
        image[:18, :24] = 255, 255, 255, 0
        return image

    seeds = seed([scene.fixed(place, draw=with_logo) for place in scene.PLACES], alpha="ignore")
    assert seeds.static.colors[:, 2].max() < 0.75
    check_card(seeds.moving, 10)


def test_mattes_are_carved_near_each_centre_in_time(cpu):
    def ball(camera, frame):
        ray, offset = scene.rays(camera), [0.7 if frame >= 20 else -0.7, 0, 0] - camera.position
        miss = np.linalg.norm(np.cross(ray, offset), axis=2) / np.linalg.norm(ray, axis=2)
        return ((miss < 0.5)[..., None] * [255, 102, 0, 255]).astype(np.uint8)

    angles = 2.4 * np.arange(40)
    places = np.stack([4 * np.cos(angles), 2 * np.sin(3 * angles), 4 * np.sin(angles)], 1)
    sequence = scene.sequence_of(
        [scene.look_at(place, (0, 0, 0)) for place in places], range(40), ball
    )
    seeds = seed([sequence], [5, 35], alpha="matte")
    assert len(seeds.static) == 0
    for frame, x in (5, -0.7), (35, 0.7):
        radii = np.linalg.norm(
            seeds.moving.positions[seeds.moving.frames == frame] - [x, 0, 0], axis=1
        )
        assert len(radii) > 500 and 0.4 < np.median(radii) < 0.6 and radii.max() < 0.8
    np.testing.assert_allclose(np.median(seeds.moving.colors, 0), [1, 0.4, 0], atol=0.01)


def test_counts_follow_the_options(cpu):
    plain, dense = seed(RIG), seed(RIG, options=SeedOptions(density=2))
    assert len(dense.static) / len(plain.static) == pytest.approx(2, rel=0.15)
    assert len(dense.moving) > 1.4 * len(plain.moving)
    capped = seed(RIG, range(0, 21, 2), SeedOptions(max_points=500))
    assert 300 < len(capped.static) + len(capped.moving) <= 500
    assert len(set(capped.moving.frames)) == 11


def test_the_same_seed_gives_the_same_points(cpu):
    np.testing.assert_equal(astuple(seed(RIG)), astuple(seed(RIG)))


@pytest.mark.parametrize("field", [{"density": 0}, {"density": np.nan}, {"max_points": 5}])
def test_bad_options_are_named(cpu, field):
    with pytest.raises(TgsError, match="--seeding." + next(iter(field)).replace("_", "-")):
        seed(RIG, options=SeedOptions(**field))


def test_without_its_extra_sam2_is_skipped_aloud(cpu, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "transformers", None)
    check_card(seed(RIG, options=SeedOptions(sam2=True)).moving, 10)
    assert "`sam2` extra" in capsys.readouterr().err


def test_a_segmenter_widens_what_is_seeded(cpu, monkeypatch):
    def with_surroundings(image, boxes):
        segments = np.zeros((len(boxes), 72, 96), bool)
        for one, (left, top, right, bottom) in zip(segments, boxes, strict=True):
            one[top - 6 : bottom + 6, left - 6 : right + 6] = True
        return segments

    monkeypatch.setattr(segment, "load_sam2", lambda: with_surroundings)
    assert len(seed(RIG, options=SeedOptions(sam2=True)).moving) > 1.3 * len(seed(RIG).moving)
