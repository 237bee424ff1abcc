"""The choice between the kernels' variants."""

import os
import subprocess
import sys

import ampcore
from ampcore import _native

SOLVE = """
import sys, ampcore
from ampcore import channels, priors
fit = ampcore.gamp([[2.0]], [4.0], priors.Gaussian(0, 1), channels.AWGN(4), tol=1e-9)
print(round(fit.x[0], 5), *sorted(name for name in sys.modules if "._native." in name))
"""


def run_with(variant):
    environment = {**os.environ, "AMPCORE_INSTRUCTION_SET": variant}
    command = [sys.executable, "-P", "-c", SOLVE]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def test_the_environment_chooses_the_variant():
    answer, *loaded = run_with("baseline").stdout.split()
    assert answer == "1.0"
    assert "ampcore._native.messages_baseline" in loaded
    assert not [name for name in loaded if "avx" in name]


def test_an_unknown_variant_is_refused():
    assert "ValueError: AMPCORE_INSTRUCTION_SET is 'mmx'" in run_with("mmx").stderr


def test_the_default_is_the_fastest_variant(monkeypatch, capsys):
    monkeypatch.delenv("AMPCORE_INSTRUCTION_SET", raising=False)
    ampcore.show_config()
    available = _native.available_instruction_sets()
    assert available[0] == "baseline"
    assert f"instruction set: {available[-1]}" in capsys.readouterr().out


def test_the_fixture_switches_the_kernels(instruction_set):
    assert _native.formulas.__name__.endswith(instruction_set)
    assert _native.messages.__name__.endswith(instruction_set)
