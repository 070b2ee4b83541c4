import itertools
import math

import numpy as np
import pytest

from jaxvq.codec import Multisets, plan


def test_ranks_count_the_multisets_in_colexicographic_order(rng):
    every = sorted(itertools.combinations_with_replacement(range(9), 4), key=lambda e: e[::-1])
    layout = Multisets(9, 4, 2)
    packed = layout.pack(rng.permuted(every, axis=1))
    assert [int.from_bytes(row, "little") for row in packed.tolist()] == list(range(len(every)))
    np.testing.assert_array_equal(layout.unpack(packed), every)


@pytest.mark.parametrize("n_bytes, n_events", [(1, 1), (3, 3), (4, 4), (8, 8), (8, 16)])
def test_the_bytes_are_full_and_every_rank_comes_back(rng, n_bytes, n_events):
    layout = Multisets.filling(n_bytes, n_events)
    size = math.comb(layout.n_codes + n_events - 1, n_events)
    assert size <= 256**n_bytes < math.comb(layout.n_codes + n_events, n_events)
    events = np.sort(rng.integers(layout.n_codes, size=(500, n_events)))
    events[0], events[1] = 0, layout.n_codes - 1
    packed = layout.pack(events)
    assert packed.shape == (500, n_bytes)
    assert int.from_bytes(packed[1].tobytes(), "little") == size - 1
    np.testing.assert_array_equal(layout.unpack(packed), events)


def test_a_rank_past_the_last_is_refused():
    with pytest.raises(ValueError, match="another codec"):
        Multisets(9, 4, 2).unpack(np.array([math.comb(12, 4)], "<u2")[None].view(np.uint8))


def test_plans_spend_every_byte_and_give_few_rows_few_codes():
    for n_bytes, n_rows in itertools.product(range(1, 33), [1, 2000, 10**6]):
        stages = plan(n_bytes, n_rows)
        assert sum(stage.n_bytes for stage in stages) == n_bytes
        assert all(0.8 * 256**s.n_bytes < s.size <= 256**s.n_bytes for s in stages)
    assert plan(4, 10**6) == (Multisets(565, 4, 4),)
    assert plan(4, 300)[0].n_codes <= 150
