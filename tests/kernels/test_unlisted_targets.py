"""AMD GPUs that the compiler knows and attnjit does not list."""

import pytest

CALL = "--heads", 2, "--head-dim", 16


@pytest.mark.parametrize(("unlisted", "wave_size"), [("gfx941", 64), ("gfx1010", 32)])
def test_an_unlisted_target_gets_the_vector_layer_and_one_warning(cli, unlisted, wave_size):
    result = cli("prewarm", *CALL, "--arch", f"{unlisted},{unlisted.upper()}")
    assert result.stderr.count(f"{unlisted} is not a listed target") == 1

    inspect = "inspect", *CALL, "--length", 76, "--generic", "--arch"
    vector = cli(*inspect, "gfx1030", "--source")
    assert vector.stderr == ""
    source = cli(*inspect, unlisted, "--source").stdout
    assert f"#define WAVE_SIZE {wave_size}" in source
    assert (source == vector.stdout) == (wave_size == 32)
    assembly = cli(*inspect, unlisted, "--asm").stdout
    assert "v_exp_f32" in assembly and "v_mfma" not in assembly


def test_a_target_that_the_compiler_does_not_know_fails_by_name(cli):
    assert "gfx1999" in cli("prewarm", *CALL, "--arch", "gfx1999", status=1).stderr.splitlines()[-1]


def test_a_users_own_kernel_gets_no_such_warning(cli):
    source = 'extern "C" __global__ void zero(int* out) { *out = 0; }'
    assert "listed" not in cli("compile", "-", "--arch", "gfx1010", input=source).stderr
