import numpy as np
import pytest
import torch

from tools.cost_model import h100, release, sass
from tools.cost_model.work import walk_lists

LISTING = """
S2R R0, SR_TID.X
.L_x_0:
LD.E R2, desc[UR6][R0.64]
LD.E R3, desc[UR6][R8.64]
.L_x_1:
FADD R4, R4, R3
@P0 BRA `(.L_x_1)
ATOM.E.ADD.F32 P0, RZ, desc[UR6][R0.64], R2
@P0 BRA `(.L_x_3)
QSPC.E.S P0, RZ, [R0]
.L_x_2:
@!P0 BRA `(.L_x_2)
.L_x_3:
@P1 BRA `(.L_x_0)
EXIT
.L_x_4:
BRA `(.L_x_4)
"""


def test_a_listing_is_read_as_loops_without_the_code_that_never_runs():
    lines = LISTING.strip().splitlines()
    code = sass.loops_of("\n".join(x if x[0] == "." else f"/*0000*/ {x} ;" for x in lines))
    (outer,) = code.loops
    (inner,) = outer.loops
    assert code.instructions == ["S2R", "EXIT"]
    assert outer.instructions == ["LD", "LD", "ATOM", "BRA", "BRA"]
    assert inner.instructions == ["FADD", "BRA"]
    assert outer.accesses == 2  # the second load's address is the same for all threads
    assert inner.cycles < 100 and 1100 < outer.cycles < 1300  # it waits for memory twice


@pytest.mark.parametrize(
    ("threads", "registers", "shared", "blocks"),
    [(32, 56, 0, 32), (32, 72, 0, 28), (128, 236, 0, 2), (256, 32, 0, 8), (256, 32, 48 << 10, 4)],
)
def test_registers_and_shared_memory_limit_occupancy(threads, registers, shared, blocks):
    assert h100.resident_blocks(threads, registers, shared) == blocks


def test_a_long_block_costs_more_when_it_starts_last():
    cycles = np.array([4.0, 1, 1, 1, 1])
    assert h100.schedule(cycles, 8, 2) == (4, 0)
    assert h100.schedule(cycles[::-1], 8, 2) == (4, 2)


def test_patches_count_the_splats_that_touch_them_until_they_stop(cpu):
    dot, wall = [4.0, 2, 0, 2, 2, 0, 0, 0, 0, 1], [0.0, 0, 0, 1e-4, 1e-4, -0.1, 0, 0, 0, 2]
    beside, hidden = [12, *dot[1:]], [*dot[:-1], 3]
    work, is_reached = walk_lists(torch.tensor([hidden, dot, beside, *[wall] * 6]), 32, 32)
    assert work.lengths.tolist() == [9]
    assert work.visits.tolist() == [[6, *[4] * 7]]  # four walls leave less than 1e-4 of the light
    assert work.rounds.tolist() == [[5, *[4] * 7]]  # the dots are in different quarters
    assert is_reached[:3].tolist() == [False, True, True]


def test_the_model_is_within_a_tenth_of_the_measured_steps():
    for name, costs in release.costs().items():
        assert sum(c.ms for c in costs) == pytest.approx(release.MEASURED[name]["step"], rel=0.1)
