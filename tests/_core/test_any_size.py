import os
import socket
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import jaxvq
from jaxvq import SOM, KMeans, NeuralGas, StochasticVQ
from jaxvq._core.ops import cpu, devices

FITS = """
import jax, jaxvq, numpy as np, optax
from jaxvq import hard, soft
rng = np.random.default_rng(0)
x, weight = rng.normal(size=(5003, 3)), rng.uniform(size=5003)
start = np.vstack([x[:6], [99, 99, 99]])
key = jax.random.key(0)
exact, smooth = (soft.Quantizer.init(x, 7, 3, kind, key=key) for kind in ("exact", "softmax"))
results = [
    jaxvq.KMeans(7, init=start, max_iter=9).fit(x, sample_weight=weight).codebook_,
    jaxvq.KMeans(7, init=start, max_iter=3).fit(x[:100]).codebook_,
    jaxvq.SOM((1, 7), n_epochs=4).fit(x).codebook_,
    hard.train_batch(hard.NeuralGasRule(), start, x, max_iter=3).prototypes,
    soft.alternate(exact, x, max_iter=3)[0].codebook,
    hard.kmeans_plus_plus(x, 7, key=key),
    hard.train_online(hard.KMeansRule(), start, x, 0.1, steps=50, key=key),
    soft.train(smooth, x, optax.sgd(0.1), steps=8, batch_size=250, key=key)[0].codebook,
    soft.train(smooth, x, optax.sgd(0.1), steps=4, key=key)[0].codebook,
]
"""


@pytest.fixture(scope="module")
def on_one_device():
    exec(FITS, names := {})
    return names["results"]


@pytest.mark.devices
def test_four_devices_give_the_result_of_one(on_one_device, tmp_path):
    script = f"""
import jax; jax.config.update("jax_num_cpu_devices", 4)
{FITS}
np.save("results.npy", results)
chunk = jaxvq._core.data.Dataset.of(x).placement.every_chunk()[0]
assert len(chunk.x.sharding.device_set) == 4
rows, mesh = jax.P("rows"), chunk.x.sharding.mesh
find = jax.shard_map(jaxvq.nearest, mesh=mesh, in_specs=(rows, jax.P()), out_specs=rows)
assert (jax.jit(find)(x[:400], x[:9])[0] == jaxvq.nearest(x[:400], x[:9])[0]).all()
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, timeout=300)
    np.testing.assert_allclose(np.load(tmp_path / "results.npy"), on_one_device, atol=1e-4)


def host_name_is_loopback():
    """gloo listens on whatever address the host's name has."""
    with open("/etc/hosts") as hosts:
        lines = [line.split("#")[0].split() for line in hosts]
    addresses = [line[0] for line in lines if socket.gethostname() in line[1:]]
    return bool(addresses) and all(a.startswith("127.") or a == "::1" for a in addresses)


@pytest.mark.devices
def test_two_processes_give_the_result_of_one(on_one_device, tmp_path):
    if sys.platform != "linux" or not host_name_is_loopback():
        pytest.skip("the processes would not stay on loopback")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    script = f"""
import os, sys, time, jax, pytest
jax.config.update("jax_cpu_collectives_implementation", "gloo")
jax.distributed.initialize(
    "{address}", 2, int(sys.argv[1]), coordinator_bind_address="{address}",
    cluster_detection_method="deactivate",
)
{FITS}
np.save(sys.argv[1], [*results, jaxvq.KMeans(7).fit(x).codebook_])
across = jax.NamedSharding(jax.make_mesh((2,), ("hosts",)), jax.P("hosts"))
spanning = jax.make_array_from_callback((400, 3), across, np.float32(x[:400]).__getitem__)
fits = [jaxvq.KMeans(7, init=start).fit(rows) for rows in (spanning, np.float32(x[:400]))]
assert (fits[0].labels_ == fits[1].labels_).all()
with pytest.raises(ValueError, match="different rows"):
    jaxvq.KMeans(7, init=start).fit(x + jax.process_index())
if jax.process_index() == 0:
    os.environ["JAXVQ_HOST_TIMEOUT"] = "1"
    with pytest.raises(TimeoutError, match="Every host must"):
        jaxvq.KMeans(7).fit(x)
    open("gave up", "w").close()
else:
    while not os.path.exists("gave up"):
        time.sleep(0.1)
os._exit(0)  # the first host's message is still on its way
"""
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    hosts = [
        subprocess.Popen([sys.executable, "-c", script, i], cwd=tmp_path, env=environment)
        for i in "01"
    ]
    try:
        assert [host.wait(timeout=300) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()
    first, second = (np.load(tmp_path / f"{i}.npy") for i in "01")
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose(first[:-1], on_one_device, atol=1e-4)


@pytest.mark.parametrize(
    "model",
    [
        KMeans(6),
        SOM((3, 3), method="online", n_epochs=1),
        NeuralGas(6, n_epochs=3),
        StochasticVQ(6, 3, max_iter=40),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_streamed_file_gives_the_in_memory_result(model, rng, tmp_path, monkeypatch):
    monkeypatch.setattr(cpu, "chunk_rows", lambda *_: 512)
    x = rng.integers(256, size=(9000, 3), dtype=np.uint8)
    np.hstack([np.tile(np.uint8([3, 0, 0, 0]), (len(x), 1)), x]).tofile(tmp_path / "x.bvecs")
    expected = model.set_params(random_state=0).fit(x).codebook_
    monkeypatch.setattr(devices, "_CPU_MEMORY", 0)
    np.testing.assert_array_equal(
        model.fit(jaxvq.io.read_vectors(tmp_path / "x.bvecs")).codebook_, expected
    )


@pytest.mark.slow
def test_counts_past_two_to_the_24_and_offsets_past_two_to_the_31(tmp_path):
    """The file is sparse, so it takes no room."""
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.uint8, (2**24 + 2**13 + 3, 128))
    x[-2:] = [[200], [202]]
    tracemalloc.start()
    model = KMeans(2, init=np.outer([0, 150], np.ones(128)), max_iter=1, tol=0).fit(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.counts_.tolist() == [len(x) - 2, 2] and peak < x.size / 4
    np.testing.assert_array_equal(model.cluster_centers_, np.outer([0, 201], np.ones(128)))


@pytest.mark.parametrize(
    ("shape", "n_codes", "message"),
    [
        ((2**31, 1), 2, "2,147,483,647 rows"),
        ((9, 2**16 + 1), 2, "65,536 features"),
        ((2**23 + 1, 1), 2**23 + 1, "8,388,608 codes"),
    ],
)
def test_past_the_limits_is_refused(shape, n_codes, message):
    with pytest.raises(ValueError, match=message):
        KMeans(n_codes).fit(np.broadcast_to(np.float32(0), shape))


def test_a_new_row_count_compiles_nothing(rng, compilations):
    for rows in (2000, 1500):
        compilations.clear()
        KMeans(8).fit(x := rng.normal(size=(rows, 5))).predict(x)
        SOM((5, 5)).fit(x).predict(x[:10])
    assert not compilations
