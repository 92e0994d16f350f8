"""The import hook of ATTNJIT_PATCH=1, and what is said at the end."""

import json
import re
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from node import BOLTZ, MODULES, Node, closing_line, eventually

SOURCE = Path(__file__).resolve().parents[2] / "python"
BLOCK = {"ATTNJIT_ON_MISS": "block"}


@pytest.fixture
def node(cli):
    return Node(cli)


@pytest.fixture
def installed(node):
    """Runs code in a Python that has the package as the wheel lays it out."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", node.folder / "env"], check=True)
    (site,) = node.folder.glob("env/lib/python*/site-packages")
    (site / "attnjit").symlink_to(node.build / "python/attnjit")
    shutil.copy(SOURCE / "attnjit.pth", site)
    shutil.copy(SOURCE / "attnjit/_startup/_attnjit_hook.py", site)

    def run(code, **variables):
        command = [node.folder / "env/bin/python", node.script(code)[1]]
        environment = node.cli.env | variables
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)

    run.python = node.folder / "env/bin/python"
    return run


@pytest.mark.parametrize(("model", "module"), [(m, x) for m in MODULES for x in MODULES[m]])
def test_a_model_is_patched_once_when_it_has_been_imported(node, model, module):
    code = f"import {model}\nprint(patches)\nimport {module}, {', '.join(MODULES[model])}\n"
    assert node.run(code + "print(patches)").stdout == f"[]\n[('{model}', None, False)]\n"


def test_the_hook_knows_every_model(node):
    code = "import attnjit._models as m, _attnjit_hook as h; assert {*m.PACKAGES} == {*h.PACKAGES}"
    node.run(code)


def test_a_model_that_imports_another_is_patched_after_both(node):
    outer = "import stand_in\nfrom . import boltz1\nassert not stand_in.patches\n"
    node.write("site/boltz/model/models/boltz2.py", outer)
    code = BOLTZ + "print(len(patches), type(boltz.model.models.boltz2.__loader__).__name__)"
    assert node.run(code).stdout == "1 SourceFileLoader\n"


def test_the_options_reach_the_patch(node):
    result = node.run(
        BOLTZ + "print(patches); predict()", "--verify", "--precision", "bf16", status=1
    )
    assert result.stdout == "[('boltz', 'bf16', True)]\n"
    assert "error: attnjit verified no layer" in result.stderr


def test_a_models_defaults_are_set_before_its_import_and_yield_to_the_users(node):
    code = "import protenix; print(protenix.LAYERNORM_TYPE)"
    assert node.run(code).stdout == "torch\n"
    assert node.run(code, env={"LAYERNORM_TYPE": "mine"}).stdout == "mine\n"


def test_a_patch_that_fails_is_one_warning_and_the_job_goes_on(node):
    result = node.run(BOLTZ + "import boltz.model.models.boltz1; print('done')", env={"BROKEN": 1})
    assert result.stdout == "done\n"
    assert result.stderr.count("attnjit left boltz as it is: ImportError: its layers have") == 1


def test_a_program_with_no_model_loads_nothing_of_the_package(node):
    result = node.run("import sys; print('attnjit' in sys.modules)")
    assert result.stdout == "False\n"
    assert re.fullmatch(
        r"warning: no call reached attnjit: no process imported .*\n", result.stderr
    )


def test_a_model_that_makes_no_call_is_warned_of_with_the_reasons(node):
    lines = node.run(BOLTZ + "keep('Trimul', 'version 9 is unknown')").stderr.splitlines()
    assert lines[0].startswith("warning: no call reached attnjit")
    assert lines[1].startswith("attnjit: replaced no layer; kept Trimul (version 9 is unknown); 0")


def test_a_program_installed_without_the_package_says_so_or_uses_the_jobs(node, installed):
    (node.folder / "prefix/bin").mkdir(parents=True)
    node.cli.program = shutil.copy(node.cli.program, node.folder / "prefix/bin")
    assert "installed without its Python package" in node.cli("run", "--", "true").stderr
    result = node.cli("run", "--", installed.python, node.script(BOLTZ + "predict(2)")[1])
    assert "; 2 calls" in closing_line(result.stderr)


def test_the_closing_line_is_all_that_a_good_run_adds(node):
    code = "predict(3); keep('A', 'odd'); keep('B', 'odd'); keep('C', 'e\\x1b[2J\\udcff')\n"
    code += "import attnjit; print(attnjit.counters().compiles)"
    result = node.run("load_runtime();" + code, env=BLOCK)
    assert re.fullmatch(
        r"attnjit: replaced Attention in 3 calls; kept A, B \(odd\); kept C \(e\\x1b\[2J\?\);"
        rf" 3 calls, 0 on generic kernels, {int(result.stdout)} compiles?, \d+\.\d s waited\n",
        result.stderr,
    )


def test_a_part_that_is_both_replaced_and_kept_has_both_counts(node):
    code = "predict(3); keep('Attention', 'odd', 2); keep('Attention', 'rare', 1)\n"
    code += "predict(1, 'trimul'); keep('trimul', 'wrapped')"
    assert closing_line(node.run(BOLTZ + code).stderr).startswith(
        "attnjit: replaced Attention in 3 calls, trimul in 1 call;"
        " kept Attention in 3 calls (odd, and 1 other reason);"
        " kept trimul in uncounted calls (wrapped); 4 calls"
    )


def test_a_job_that_keeps_every_call_gets_one_line_with_the_reason(node):
    (line,) = node.run(BOLTZ + "keep('trimul', 'GPU 0 is sm_70', 8)").stderr.splitlines()
    assert line.startswith("attnjit: replaced no layer; kept trimul in 8 calls (GPU 0 is sm_70); 0")


def test_the_report_has_each_parts_calls_reasons_and_checks(node):
    code = "predict(3, 'trimul'); keep('trimul', 'odd', 2); check('trimul', float('inf'))"
    node.run(BOLTZ + code, "--report", node.folder / "report.json", status=1)
    report = json.loads((node.folder / "report.json").read_text())
    assert {"attnjit", "python"} <= set(report["versions"]) and report["calls"] == 3
    check = dict(call="[7]", error=None, bound=5e-3, seconds=0.0004, stock_seconds=0.0021)
    assert report["parts"] == {
        "trimul": dict(replaced=3, kept=2, reasons={"odd": 2}, checks=[check], races=[])
    }


def test_strict_fails_a_job_that_swallows_exceptions(node):
    code = "try: keep('trimul', 'odd', 1)\nexcept Exception: print('went on')\n"
    code += "finally: import os; os._exit(0)"
    result = node.run(BOLTZ + code, "--strict", status=1)
    assert not result.stdout and result.stderr.count("keep the model's own trimul: odd") == 1


def test_verify_sees_a_check_of_a_process_that_ends_abruptly(node):
    code = "predict(); check('trimul', 1); import os; os._exit(0)"
    assert "FAILED trimul" in node.run(BOLTZ + code, "--verify", status=1).stderr


def test_verify_fails_if_a_process_cannot_post_its_results(node):
    code = """
        import os, pathlib
        predict(); check('trimul', 0)
        pathlib.Path(os.environ['_ATTNJIT_MAILBOX'], 'report.draft').mkdir()
        check('attention', 0)
    """
    assert "lost" in node.run(BOLTZ + textwrap.dedent(code), "--verify", status=1).stderr


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_the_closing_line_sums_over_the_children(node, method):
    code = f"""
        import multiprocessing
        {BOLTZ}
        def rank(index):
            assert patches
            predict(10 + index, f"Layer{{index}}")
        if __name__ == "__main__":
            predict(100)
            context = multiprocessing.get_context("{method}")
            for index in range(2):
                child = context.Process(target=rank, args=[index])
                child.start()
                child.join()
    """
    (line,) = node.run(code).stderr.splitlines()
    assert "; 121 calls" in line
    assert set(re.findall(r"Attention|Layer\d", line)) == {"Attention", "Layer0", "Layer1"}


def test_the_closing_line_sums_over_programs_that_run_at_once(node):
    script = node.script(BOLTZ + "predict(5)")
    result = node.cli(
        "run", "--", "sh", "-c", 'for i in 1 2 3 4; do "$@" & done; wait', "-", *script
    )
    assert "; 20 calls" in closing_line(result.stderr)


def test_a_job_that_is_killed_still_has_its_closing_line(node):
    with node.running("--", *node.script(BOLTZ + "predict(7); wait_to_be_released()")) as run:
        reports = lambda: node.folder.glob("tmp/*/report.json")  # noqa: E731
        eventually(lambda: any("7 calls" in report.read_text() for report in reports()))
        run.terminate()
        assert "; 7 calls" in closing_line(run.communicate()[1])
        assert run.returncode == -signal.SIGTERM


@pytest.mark.parametrize(
    ("error", "ending", "line", "status"),
    [
        ("5e-3", "", "ok Trimul [7]: error 5.0e-03", 0),
        ("6e-3", "", "FAILED Trimul [7]: error 6.0e-03", 1),
        ("float('nan')", "", "FAILED Trimul [7]: error nan", 1),
        ("1", "raise SystemExit(7)", "FAILED Trimul [7]: error 1.0e+00", 7),
    ],
)
def test_verify_prints_each_check_and_fails_past_the_bound(node, error, ending, line, status):
    code = BOLTZ + f"predict(); check('Trimul', {error}); check('Attention', 0)\n{ending}"
    lines = node.run(code, "--verify", status=status).stderr.splitlines()
    assert lines[0] == f"attnjit: {line}, bound 5.0e-03; 0.40 ms, the model's own 2.10 ms"
    assert lines[1].startswith("attnjit: ok Attention")
    assert len(lines) == 3


@pytest.mark.parametrize("off", [{}, {"ATTNJIT_PATCH": ""}, {"ATTNJIT_PATCH": "0"}])
def test_without_the_variable_an_installed_package_does_nothing(installed, off):
    code = "import sys; print([name for name in sys.modules if 'attnjit' in name])\n"
    result = installed(code + BOLTZ + "predict(); print(patches)", **off)
    assert (result.stdout, result.stderr) == ("[]\n[]\n", "")


def test_the_variable_alone_patches_and_gives_the_closing_line(installed):
    code = BOLTZ + "print(patches); predict(2); check('Attention', 0)"
    result = installed(code, ATTNJIT_PATCH="1", ATTNJIT_PRECISION="tf32", ATTNJIT_VERIFY="1")
    assert result.stdout == "[('boltz', 'tf32', True)]\n"
    check, closing = result.stderr.splitlines()
    assert check.startswith("attnjit: ok Attention")
    assert closing.startswith("attnjit: replaced Attention in 2 calls; 2 calls")


def test_with_the_variable_alone_a_process_with_no_call_is_silent(installed, node):
    assert installed(BOLTZ, ATTNJIT_PATCH="1").stderr == ""
    assert not node.cli.cache_dir.exists()
