import re
import subprocess
import sys
from pathlib import Path

import pytest

import jaxvq


def python(code):
    return subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout


def test_the_core_loads_nothing_heavy_and_changes_no_setting():
    printed = python(
        "import sys, jax, equinox, optax; before = dict(jax.config.values)\n"
        "import jaxvq, jaxvq.soft; jaxvq.nearest([[1.0]], [[0.0]])\n"
        "print({'sklearn', 'pandas', 'matplotlib'} & set(sys.modules))\n"
        "print({k for k, v in before.items() if jax.config.values[k] != v})"
    )
    assert printed.split() == ["set()", "set()"]


@pytest.mark.parametrize(
    ("name", "unneeded"),
    [("KMeans", "optax jaxvq.soft jaxvq.codec"), ("StochasticVQ", "jaxvq.codec")],
)
def test_an_estimator_loads_only_what_it_needs(name, unneeded):
    loaded = python(f"import sys; from jaxvq import {name}; print(*sys.modules)").split()
    others = "matplotlib flax sklearn.pipeline jaxvq.io jaxvq.nn jaxvq.storage jaxvq.estimators.som"
    assert not {*unneeded.split(), *others.split()} & {*loaded}


def test_a_new_process_saves_and_loads_estimators_that_it_has_not_imported(tmp_path):
    path = repr(str(tmp_path / "model.npz"))
    python(f"import jaxvq; jaxvq.save(jaxvq.KMeans(1).fit([[3.0]]), {path})")
    assert python(f"import jaxvq; print(jaxvq.load({path}).codebook_)").strip() == "[[3.]]"


def test_the_changelog_opens_with_this_version():
    changelog = (Path(__file__).parents[1] / "CHANGELOG.md").read_text("utf-8")
    assert re.findall(r"^## (.*)", changelog, re.MULTILINE)[0] == jaxvq.__version__


def test_the_command_line_loads_no_jax_until_it_works():
    assert python("import sys, jaxvq.cli; print('jax' in sys.modules)").strip() == "False"


def test_every_public_name_resolves():
    assert all(getattr(jaxvq, name) is not None for name in jaxvq.__all__)
    with pytest.raises(AttributeError):
        jaxvq.quantise  # noqa: B018
