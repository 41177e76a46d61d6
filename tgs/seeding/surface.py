"""From the depth maps of many views to one evenly spread set of points.

Every view is sampled on a lattice. Each sample falls into a bin of the lattice of the view that
sees its surface in most detail, and a bin gives one point, so duplicates merge and no gap opens.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from tgs.kernels.stereo import CELL
from tgs.seeding.points import Points, make_points
from tgs.seeding.stereo import TOLERANCE
from tgs.seeding.views import Views

LAYER = 0.25  # the thickness of a bin, in the logarithm of depth
OVERLAP = 1.5  # roughly, points for each sample whose own view is its best


@dataclass(frozen=True, eq=False)
class Surface:
    """Depth maps of one instant, and what else is known of each cell."""

    views: Views
    images: Tensor  # uint8 [views, H, W, 3]
    depth: Tensor  # [views, rows, columns]
    best_view: Tensor  # the view that sees each cell's surface best, or -1 to leave the cell out
    weight: Tensor  # how far each cell is trusted

    def stride_for(self, count: float) -> float:
        """The distance in pixels between samples that gives about that many points."""
        view = torch.arange(len(self.views), device=self.depth.device)[:, None, None]
        return CELL * (OVERLAP * max(int((self.best_view == view).sum()), 1) / max(count, 1)) ** 0.5

    def sample(self, stride: float, frame: float = 0) -> Points:
        """Points `stride` pixels apart in their best views, each averaged over all views."""
        views = self.views
        cells, positions, colors = self._lattice(stride)
        best_view = self.best_view[cells]
        pixels, z = views.project_into(best_view, positions)
        layer = (z.log() / LAYER).floor()  # keeps the two sides of an edge apart
        digits = torch.cat([best_view[:, None], pixels / stride, layer[:, None]], 1).long() % 2**15
        keys = (digits << digits.new_tensor([45, 15, 30, 0])).sum(1)
        bins, bin_of = keys.unique(return_inverse=True)

        spacing = (stride * z / views.focal[best_view])[:, None]
        weight = self.weight[cells][:, None]
        terms = weight * torch.cat([positions, colors, spacing, torch.ones_like(weight)], 1)
        sums = terms.new_zeros(len(bins), terms.shape[1]).index_add_(0, bin_of, terms)
        positions, colors, spacing = (sums[:, :-1] / sums[:, -1:]).split(3, 1)
        return make_points(positions, colors.clamp(0, 1), spacing[:, 0], frame)

    def _lattice(self, stride: float) -> tuple[tuple[Tensor, ...], Tensor, Tensor]:
        """The cells, points and colours at every `stride` pixels of every view."""
        counts = [max(1, round(length / stride)) for length in self.views.size]
        u, v = (
            (torch.arange(count, device=self.depth.device) + 0.5) * (length / count)
            for length, count in zip(self.views.size, counts, strict=True)
        )
        rows, columns = (v / CELL).long(), (u / CELL).long()
        view, i, j = (self.best_view >= 0)[:, rows][:, :, columns].nonzero(as_tuple=True)
        cells = view, rows[i], columns[j]
        # Follow slanted surfaces between the cells' centres, but do not bridge an edge.
        smooth = functional.interpolate(self.depth[None], counts[::-1], mode="bilinear")[0]
        z, z_cell = smooth[view, i, j], self.depth[cells]
        z = z.where((z / z_cell - 1).abs() < TOLERANCE, z_cell)
        positions = self.views.lift(view, torch.stack([u[j], v[i]], 1), z)
        return cells, positions, self.images[view, v[i].long(), u[j].long()] / 255
