"""One Gaussian's mathematics, run on the lanes of SIMD vectors."""

import pytest
import torch

from tgs.kernels.core.launch import Launch, simd
from tgs.kernels.core.runtime import LANES, LanesArray, Static, ti
from tgs.kernels.core.vectorize import vectorized


@simd
@ti.kernel
def tabulate(function: Static, values: LanesArray):
    for i in range(values.shape[0]):
        inputs = [values[i, j] for j in ti.static(range(4))]
        for j, output in ti.static(enumerate(vectorized(function, *inputs))):
            values[i, j] = output


def elementary(a, b, c, d):
    return ti.exp(a), ti.log(b), ti.sin(c), ti.cos(d)


def branching(a, b, c, d):
    return (a if a > b else b), b, c, d


def test_the_elementary_functions_are_right_over_their_whole_range(cpu):
    x = torch.linspace(-80, 80, 1001 * LANES).view(-1, LANES)
    inputs = torch.stack([x, x.exp(), x / 8, x / 8], 1)
    found = inputs.clone()
    Launch(tabulate, elementary, found)()
    a, b, c, d = inputs.double().unbind(1)
    assert ((found[:, 0] / a.exp() - 1).abs() < 4e-7 * (1 + a.abs())).all()
    assert ((found[:, 1] - b.log()).abs() < 2e-7 * (1 + a.abs())).all()
    assert (found[:, 2:] - torch.stack([c.sin(), d.cos()], 1)).abs().max() < 2e-6


def test_a_branch_on_a_value_is_refused(cpu):
    with pytest.raises(Exception, match="cannot branch apart"):
        Launch(tabulate, branching, torch.zeros(1, 4, LANES))()
