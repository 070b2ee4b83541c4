"""The codec's kernels and their twins, each against its definition."""

import itertools

import jax
import numpy as np
import pytest

from jaxvq._core.ops import Beam, Lookups, RecordLayout, Records, cpu, xla
from jaxvq._core.ops.cpu import loading
from jaxvq.codec import trellis
from jaxvq.codec.fields import pack_fields, unpack_fields
from jaxvq.codec.stage import quantise


@pytest.fixture(params=[*loading.BUILDS, "xla"])
def backend(request, use_build):
    if request.param == "xla":
        return xla
    use_build(request.param)
    return cpu


def test_fields_are_the_bits_of_one_little_endian_number():
    rng = np.random.default_rng(0)
    widths = rng.integers(1, 17, 41)
    values = rng.integers(0, 2 ** widths[:, None], (41, 9))
    packed = pack_fields(values, widths)
    for row, fields in zip(packed, values.T, strict=True):
        places = zip(fields, np.cumsum(widths) - widths, strict=True)
        assert int.from_bytes(row.tobytes(), "little") == sum(int(v) << int(p) for v, p in places)
    np.testing.assert_array_equal(unpack_fields(packed, widths), values)


@pytest.mark.parametrize(
    "queries, n_rows, bits, multiplies, is_masked",
    [
        (1, 20_003, [1, 2, 3, 4, 5, 8], False, False),
        (3, 131, [], True, True),
        (19, 5_003, [2, 6, 1], True, True),
        (70, 1_001, [3, 3], False, False),
    ],
)
def test_a_scan_keeps_the_least_scores(backend, queries, n_rows, bits, multiplies, is_masked):
    rng, widths = np.random.default_rng(0), np.array([5, 10, 10, 7, 1, 16])
    starts = rng.integers(0, 500, len(widths))
    values = rng.integers(0, 2 ** widths[:, None], (len(widths), n_rows))
    # Whole numbers add up exactly, and tie often.
    own = np.float32(rng.integers(1, 4, (n_rows, 1)))
    fields = np.hstack([own.view(np.uint8)[:, 1:], pack_fields(values, widths)]).T
    planes = rng.integers(0, 2**32, (3, n_rows), np.uint32)
    levels, steps = rng.integers(0, 128, 300, np.uint8), np.zeros((len(bits), 10), int)
    for step, n_bits in zip(steps, bits, strict=True):
        step[:] = n_bits, rng.integers(300 - 256), *np.sort(rng.permutation(24)[:8])
    weights = rng.integers(-127, 128, (queries, len(bits), 4), np.int8)
    unit, offset, base = np.float32(rng.integers(1, 3, (3, queries)))
    table = np.float32(rng.integers(-9, 9, (queries, 500 + 2**16)))
    mask = rng.random(n_rows) < np.linspace(-0.5, 1, n_rows) if is_masked else None

    named, products = table[:, starts[:, None] + values], np.zeros((queries, n_rows))
    for (n_bits, first, *slots), weight in zip(steps, weights.swapaxes(0, 1), strict=True):
        places = [(slot // 8, slot % 8 + 8 * np.arange(4)[:, None]) for slot in slots[:n_bits]]
        numbers = sum((planes[word] >> bit & 1) << b for b, (word, bit) in enumerate(places))
        products += np.int64(weight) @ levels[first + numbers]
    named[:, 0] *= unit[:, None] * products + offset[:, None] if bits else 1
    sums = named.sum(axis=1) + base[:, None]
    scores = sums * own.T if multiplies else sums + own.T
    scores = scores if mask is None else np.where(mask, scores, np.inf)

    layout = RecordLayout(widths, starts, steps, levels)
    lookups = Lookups(weights, unit, offset, table, base, multiplies)
    index, found = backend.scan(Records.of(fields, planes), mask, layout, lookups, 25)
    order = np.lexsort((index, found))[:, :25]
    expected = np.argsort(scores, kind="stable")[:, :25]
    np.testing.assert_array_equal(np.take_along_axis(index, order, 1), expected)
    np.testing.assert_array_equal(np.take_along_axis(found, order, 1), np.sort(scores)[:, :25])


def test_the_path_is_the_best_that_any_bytes_name(backend, monkeypatch):
    monkeypatch.setattr(trellis, "best_path", backend.best_path)
    rng, rates = np.random.default_rng(0), (3, 2, 2, *[1] * 9)
    levels = np.concatenate([np.sort(rng.normal(size=2 << rate)) for rate in rates])
    arrays = np.eye(12), np.geomspace(2, 1, 12), levels, np.ones(1)
    model = trellis.Trellis(rates, *map(np.float32, arrays))
    firsts = np.cumsum(model.counts) - model.counts

    def decode(packed):
        # A single gain takes no bits, and its field would start past these bytes.
        return model.values()[firsts + model.unpack(np.pad(packed, [(0, 0), (0, 1)]))[:-1].T]

    every = decode(np.arange(2**16, dtype="<u2")[:, None].view(np.uint8))
    x = rng.normal(size=(21, 12)).astype(np.float32)
    least = [np.sum((every - row) ** 2, axis=1).min() for row in x]
    np.testing.assert_allclose(np.sum((decode(model.encode(x)) - x) ** 2, 1), least, rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_terms_add_up_to_the_last_bit(backend, dtype):
    rng = np.random.default_rng(0)
    terms, start, origin = (rng.normal(size=s) for s in [(30, 45), (700, 45), 45])
    events, out = rng.integers(0, 30, (5, 700)), np.empty((700, 45), dtype)
    for first in start, None:
        backend.add_terms(events, terms, first, np.float64(0.3), origin, out)
        total = sum(terms[events], 0 if first is None else first)
        np.testing.assert_array_equal(out, (total * 0.3 + origin).astype(dtype))


@pytest.mark.parametrize(
    "n_codes, n_events, beam", [(70, 4, 1), (70, 3, 5), (130, 3, 20), (2, 5, 2)]
)
def test_the_beam_holds_the_best_distinct_multisets(n_codes, n_events, beam):
    rng = np.random.default_rng(0)
    x, codebook = (rng.normal(size=(n, 7)).astype(np.float32) for n in (53, n_codes))
    events = jax.device_get(quantise(x, codebook, n_events, beam)[0])
    if cpu.build():
        for dtype in np.float32, np.float64:
            direct = Beam(dtype(codebook) / n_events)(x, n_events, beam)
            np.testing.assert_array_equal(np.sort(direct), np.sort(events))
    for row, found in zip(np.float64(x), events, strict=True):
        kept = [()]
        for _ in range(n_events):
            grown = list(
                {tuple(sorted((*k, y))) for k, y in itertools.product(kept, range(n_codes))}
            )
            errors = np.sum((row - codebook[grown].sum(axis=1) / n_events) ** 2, axis=1)
            kept = [grown[i] for i in np.argsort(errors)[:beam]]
        assert tuple(sorted(found)) == kept[0]
