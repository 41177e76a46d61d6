import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tests.reference.stereo import project
from tests.seeding import scene
from tgs.data.capture import evenly
from tgs.data.decoding.median import temporal_median
from tgs.seeding import background, moving, segment
from tgs.seeding.views import Views, tensor


@given(arrays(np.uint8, st.tuples(st.integers(1, 15), st.just(4))))
def test_median_is_the_middle_of_the_sorted_images(images):
    np.testing.assert_array_equal(
        temporal_median(list(images)), np.sort(images, 0)[len(images) // 2]
    )


@given(st.integers(0, 500), st.integers(0, 50))
def test_evenly_chosen_indices_are_distinct_and_in_range(length, most):
    chosen = evenly(length, most)
    assert len(set(chosen) & set(range(length))) == len(chosen) == min(length, most)


@given(arrays(bool, (2, 5, 9)))
def test_filling_keeps_known_depths_and_stays_between_them(known):
    depth = torch.linspace(2, 6, 90).view(2, 5, 9).where(torch.from_numpy(known), torch.nan)
    filled = background.fill(depth, 4.0)
    np.testing.assert_allclose(filled[known], depth[known], rtol=1e-6)
    assert ((filled > 1.999) & (filled < 6.001)).all()


def test_a_hole_in_a_slanted_plane_is_filled_by_that_plane():
    plane = 1 / torch.linspace(0.2, 0.5, 40)[None, :, None].expand(1, 40, 50)
    depth = plane.clone()
    depth[:, 10:30, 15:35] = torch.nan
    np.testing.assert_allclose(background.fill(depth, 1.0), plane, rtol=0.03)


@pytest.mark.parametrize("seconds", [0.05, -0.05])
def test_flow_is_lifted_despite_one_wrong_view(backend, seconds):
    angles = np.arange(7) * 0.5
    cameras = [scene.look_at((4 * np.cos(a), 1, 4 * np.sin(a)), (0, 0, 0)) for a in angles]
    point, velocity = np.array([0.1, -0.2, 0.3]), np.array([2.0, -1.0, 3.0])
    before, depths = zip(*(project(camera, point) for camera in cameras), strict=True)
    flows = np.array([project(c, point + seconds * velocity)[0] for c in cameras]) - before
    flows[3] = 9, 9
    maps = [tensor(np.array(x)[:, None, None].repeat(24, 1).repeat(32, 2)) for x in (depths, flows)]
    found = moving.lift_flow(
        Views(cameras, 96, 72), tensor(point[None]), *maps, torch.full([7], seconds)
    )
    np.testing.assert_allclose(found[0], velocity, atol=0.05)


def test_segments_complete_movers_but_do_not_add_the_wall():
    mask, segments = np.zeros((50, 60), bool), np.zeros((2, 50, 60), bool)
    mask[10:20, 10:30] = mask[40:45, 40:50] = mask[0, 0] = True
    segments[0, 10:30, 10:30] = segments[1] = True

    def segmenter(image, boxes):
        assert boxes == [[10, 10, 30, 20], [40, 40, 50, 45]]
        return segments

    np.testing.assert_array_equal(segment.complete(mask, None, segmenter), mask | segments[0])
    assert not segment.complete(np.zeros_like(mask), None, segmenter).any()
