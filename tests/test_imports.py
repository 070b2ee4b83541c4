import subprocess
import sys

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


def test_the_command_line_loads_no_jax_until_it_works():
    assert python("import sys, jaxvq.cli; print('jax' in sys.modules)").strip() == "False"


def test_every_public_name_resolves():
    assert all(getattr(jaxvq, name) is not None for name in jaxvq.__all__)
    with pytest.raises(AttributeError):
        jaxvq.quantise  # noqa: B018
