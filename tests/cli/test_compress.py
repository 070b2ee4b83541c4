import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics.pairwise import paired_cosine_distances

import jaxvq
from jaxvq import io
from jaxvq.codec import files


@pytest.fixture
def x(digits):
    return digits[:1500].astype(np.float32)


def test_a_round_trip_reports_the_true_size_and_error(command, x, monkeypatch):
    monkeypatch.setattr(files, "_BLOCK_ELEMENTS", 1)  # so that the rows come in three blocks
    np.column_stack([np.full(len(x), 64, "<i4"), x.view("<i4")]).tofile("x.fvecs")
    packing = command("compress x.fvecs --bits 32 -o x.jvq --json")
    assert packing.status == command("decompress x.jvq -o back.fvecs").status == 0
    said, size = json.loads(packing.out), Path("x.jvq").stat().st_size
    assert json.loads(command("decompress x.jvq -o back.npy --json").out) == said

    back = np.load("back.npy")
    np.testing.assert_array_equal(io.read_vectors("back.fvecs"), back)
    codec, codes = jaxvq.Codec.read("x.jvq")
    np.testing.assert_array_equal(codec.decode(codes), back)
    assert said["error"] == pytest.approx(np.sum((back - x) ** 2, dtype=float) / len(x))
    assert said["relative_error"] == pytest.approx(said["error"] / x.var(0).sum(), rel=1e-4)
    assert (said["bytes"], said["code_bytes"], said["ratio"]) == (size, 6000, x.nbytes / size)

    assert "ending in .npy or .fvecs" in command("decompress x.jvq -o back.csv").err
    Path("x.jvq").write_bytes(Path("x.jvq").read_bytes()[:-100])
    result = command("decompress x.jvq -o cut.npy")
    assert result.status == 2 and "x.jvq is truncated" in result.err
    assert not Path("cut.npy").exists()


@pytest.mark.parametrize(
    "line, message",
    [
        ("compress x.npy --bits 20 -o out", "multiple of 8"),
        ("compress x.npy -o x.npy", "overwrite an input"),
        ("compress x.npy -o out.npy", "End its name in .jvq"),
        ("compress x.npy -o out", "x.npy: row 10, column 3: the value is missing"),
        ("decompress x.npy -o out.npy", "not a file of compressed vectors"),
    ],
)
def test_bad_input_leaves_one_message_and_no_file(command, x, line, message):
    x[9, 2] = 0 if "--bits" in line else np.nan
    np.save("x.npy", x)
    result = command(line)
    assert result.status == 2 and message in result.err
    assert [path.name for path in Path().iterdir()] == ["x.npy"]


@pytest.mark.parametrize(
    "name, text, message",
    [("p.jsonl", '{"e": [1]}\n{"e": [2]}\n', "is JSON lines"), ("t.csv", "a\n1\n", "or Parquet")],
)
def test_another_format_is_refused_by_its_name(command, name, text, message):
    Path(name).write_text(text)
    assert message in command(f"compress {name} -o out.jvq").err


def test_parquet_is_compressed_by_a_metric_and_a_file_of_codes_states_no_error(command, x):
    pytest.importorskip("pyarrow")
    pd.DataFrame({"id": range(len(x)), "few": list(x[:, :3]), "e": list(x)}).to_parquet("x.parquet")
    assert "['few', 'e'] with --use" in command("compress x.parquet -o x.jvq").err
    assert command("compress x.parquet --use e --bits 32 --metric cosine -o x.jvq").status == 0
    codec, codes = jaxvq.Codec.read("x.jvq")
    assert paired_cosine_distances(codec.decode(codes), x).mean() < 0.1
    assert codec.metric == "cosine"
    codec.write_codes(codes[:100], "some.jvq")
    said = json.loads(command("decompress some.jvq -o back.npy --json").out)
    assert said["rows"] == 100 and "error" not in said
    np.testing.assert_array_equal(np.load("back.npy"), codec.decode(codes[:100]))
