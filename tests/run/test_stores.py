"""`attnjit run` prewarms the store that its job uses, and a miss says how to fill it."""

import re
import resource
import subprocess

import pytest
from node import BOLTZ, COMPILE_OWN, Node, closing_line, eventually

NEVER = {"ATTNJIT_ON_MISS": "never"}


@pytest.fixture
def node(cli):
    return Node(cli)


def test_paths_mean_the_same_in_any_folder_of_the_job(cli):
    given = {
        "ATTNJIT_CACHE_DIR": ("kernels", "{}/kernels"),
        "ATTNJIT_RECORD": ("~/job.record", "{}/home/job.record"),
        "ATTNJIT_BUNDLES": ("a.bundle::~/b:/c", "{0}/a.bundle:{0}/home/b:/c"),
        "ATTNJIT_ROCM_PATH": ("rocm", "{}/rocm"),
        "ATTNJIT_CUDA_PATH": ("~", "{}/home"),
        "ATTNJIT_TOOLCHAIN_PATH": ("lib", "{}/lib"),
    }
    env = {name: value for name, (value, _) in given.items()} | {"HOME": cli.folder / "home"}
    seen = cli("run", "--", "printenv", *given, env=env).stdout.splitlines()
    assert seen == [absolute.format(cli.folder) for _, absolute in given.values()]


def test_a_tilde_in_an_option_is_the_home_folder(node):
    (node.folder / "home").mkdir()
    options = "--cache-dir=~/kernels", "--remote=~/shared", "--report=~/r.json"
    node.run("load_runtime(); predict()", *options, env={"HOME": node.folder / "home"})
    made = {path.name for path in (node.folder / "home").iterdir()}
    assert made == {"kernels", "shared", "r.json"}
    assert not (node.folder / "~").exists()


def test_a_job_whose_home_cannot_be_written_is_prewarmed_in_its_fallback_store(node):
    node.write("file", "")
    node.write("job.yaml", f"sequences: [{{protein: {{id: A, sequence: {'A' * 40}}}}}]")
    env = {"HOME": node.folder / "file/home", "ATTNJIT_CACHE_DIR": None, "XDG_CACHE_HOME": None}
    script = node.script(BOLTZ + "wait_to_be_released()")
    with node.running("--", *script, "predict", "job.yaml", env=env) as run:
        eventually(lambda: node.has_kernels("job.yaml", env=env))
        assert closing_line(node.release(run)).endswith(" kernels prewarmed")


def test_a_prewarm_with_nowhere_to_store_says_so(node):
    node.write("file", "")
    env = {"ATTNJIT_CACHE_DIR": "file/cache", "ATTNJIT_LOG": "info"}
    script = node.script(BOLTZ + "wait_to_be_released()")

    def limit():  # which leaves room for the mailbox's files, and not for a store
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    with node.cli.start("run", "--", *script, env=env, preexec_fn=limit) as run:
        try:
            next(line for line in run.stderr if "the prewarm failed" in line)
        finally:
            (node.folder / "released").touch()
        assert "warning: attnjit could not prewarm: found no folder" in run.stderr.read()


def test_the_prewarm_follows_a_cache_that_a_process_of_the_job_names(node):
    own = node.folder / "own"
    node.write("notice", f"boltz\0{node.folder}\0ATTNJIT_CACHE_DIR\0{own}\0\0")
    script = 'echo; read line; mv notice "$_ATTNJIT_MAILBOX/boltz.notice"; read line'
    with node.running("--", "sh", "-c", script, "boltz", stdin=subprocess.PIPE) as run:
        eventually(lambda: node.has_kernels("--preset=boltz"))  # from the command line
        print(file=run.stdin, flush=True)
        eventually(lambda: node.has_kernels("--preset=boltz", "--cache-dir", own))


def follow_advice(node, stderr):
    command = re.search(r"run: (attnjit prewarm .*)", stderr)[1]
    path = f"{node.cli.program.parent}:{node.cli.env['PATH']}"
    subprocess.run(
        command, shell=True, check=True, cwd=node.folder, env=node.cli.env | {"PATH": path}
    )


def test_a_miss_under_never_prints_a_command_that_makes_the_kernels(node):
    job = "load_runtime(); predict(length=41)", "--cache-dir=it's $(mine)"
    follow_advice(node, node.run(*job, env=NEVER, status=1).stderr)
    assert "1 call, 0 on generic kernels" in node.run(*job, env=NEVER).stderr


def test_a_users_own_kernel_that_misses_under_never_is_recorded_for_the_command(node):
    job = COMPILE_OWN + "load_runtime(); compile_own('1')"
    advice = node.run(job, env=NEVER, status=1).stderr
    assert "ATTNJIT_RECORD=job.record" in advice
    node.run(job, env=NEVER | {"ATTNJIT_RECORD": "job.record"}, status=1)
    follow_advice(node, advice)
    node.run(job, env=NEVER)
