import numpy as np
import pytest
import torch

from tests.reference import stereo as reference
from tests.seeding import scene
from tgs.backend.buffer import Buffer
from tgs.kernels import stereo as kernels
from tgs.seeding import stereo
from tgs.seeding.views import Views, on_device, tensor


def wall_and_card():
    cameras = [scene.look_at((*place, 0)) for place in scene.PLACES]
    images = np.stack([scene.picture(camera, 10) for camera in cameras])
    return Views(cameras, 96, 72), images


@pytest.mark.parametrize("max_violations", [0, 2])
def test_costs_match_the_reference(backend, max_violations):
    views, images = wall_and_card()
    rng = np.random.default_rng(0)
    cells = np.array([(0, 0, 0), (5, 23, 31), *rng.integers((6, 24, 32), size=(10, 3))])
    depths = 1 / np.linspace(0.05, 1.4, 19)
    limits = np.tile([0, 100.0], (len(cells), 1))
    limits[5] = 2, 6
    free_depth = rng.uniform(0, 6, images.shape[:3])
    costs = Buffer.of(torch.ones(len(cells), len(depths)))
    inputs = stereo.arrays(tensor(cells).int(), tensor(limits), tensor(np.tile(1 / depths, (6, 1))))
    inputs += stereo.match_tables(views, on_device(images))
    inputs += stereo.arrays(tensor(free_depth).flatten())
    kernels.match_patches(*inputs, max_violations, costs.array)

    fixed = views.cameras, images / 255, free_depth, max_violations
    expected = np.array([[reference.cost(*fixed, cell, z) for z in depths] for cell in cells])
    expected[5, (depths < 2) | (depths > 6)] = 1
    error = np.abs(costs.read().cpu().numpy() - expected)
    assert expected.min() < 0.1
    # In float32 a sample may round to the other half pixel.
    assert np.quantile(error, 0.97) < 1e-4 and error.max() < 0.05


@pytest.mark.parametrize("shape", [(2, 5, 7), (1, 1, 1)])
def test_aggregation_matches_the_reference(backend, shape):
    rng = np.random.default_rng(0)
    wanted = rng.uniform(size=shape) < 0.8
    costs = rng.uniform(size=(wanted.sum(), 9))
    totals = stereo.aggregate(tensor(wanted).bool(), Buffer.of(tensor(costs))).read()
    np.testing.assert_allclose(totals.cpu(), reference.aggregate(wanted, costs), atol=1e-5)


def test_the_chosen_plane_is_the_lowest_point_of_a_parabola(backend):
    totals = (torch.arange(9) - torch.tensor([[3.3], [-1], [8]])) ** 2
    costs, chosen = torch.linspace(0.2, 1, 9).repeat(3, 1), Buffer.empty(3, 3)
    kernels.choose_planes(*stereo.arrays(costs, totals), chosen.array)
    expected = [[3.3, 0.5, 0.55], [0, 0.2, 0.55], [8, 1, 0.55]]
    np.testing.assert_allclose(chosen.read().cpu(), expected, atol=1e-5)


def test_checks_between_views_match_the_reference(backend):
    views, _ = wall_and_card()
    rng = np.random.default_rng(0)
    depth, penalty = rng.uniform(3, 6, (6, 24, 32)), rng.uniform(0, 1, (6, 24, 32))
    depth[rng.uniform(size=depth.shape) < 0.3] = np.nan
    cells, points = stereo.cell_points(views, tensor(depth))
    counts = stereo.count_views(views, points, tensor(depth), 0.1).T
    best = stereo.best_views(views, tensor(depth), tensor(penalty), tensor(0 * penalty + 0.1))
    assert (best.cpu()[np.isnan(depth)] == -1).all()
    for i in range(0, len(points), 53):
        point = points[i].tolist()
        assert tuple(counts[i]) == reference.count_views(views.cameras, depth, point, 0.1)
        assert best[cells][i] == reference.best_view(views.cameras, depth, penalty, point, 0.1)


def test_batches_do_not_change_a_sweep(cpu, monkeypatch):
    views, images = wall_and_card()
    planes = stereo.planes_between(views, torch.full([6], 2.0), torch.full([6], 8.0))
    limits = torch.zeros(6, 24, 32, 2)
    limits[1:, 4:, :, 1] = 100
    whole, _ = stereo.sweep(views, on_device(images), limits, planes)
    monkeypatch.setattr(stereo, "MAX_COSTS", 1)
    parts, _ = stereo.sweep(views, on_device(images), limits, planes)
    np.testing.assert_array_equal(whole, parts)
    assert whole[0].isnan().all() and whole[:, :4].isnan().all()
    assert whole[1:].nanmedian() == pytest.approx(scene.WALL_Z, rel=0.03)


def test_a_depth_that_no_other_view_shares_is_dropped(cpu):
    views, _ = wall_and_card()
    depth = stereo.at_cells(tensor(np.stack([5 / scene.rays(c)[..., 2] for c in views.cameras])))
    depth[0, 12, 16] = 3
    kept = stereo.consistent(views, depth, stereo.TOLERANCE)[0, 8:16, 10:22]
    assert kept.isnan().nonzero().tolist() == [[4, 6]]
