"""Runs cache_actor, which stores and finds made-up entries as a job would."""

import ctypes
import resource
import subprocess

HIP = "HIP 6.3.42134"
OLD_HIP = "HIP 6.1.40091"
NVRTC = "NVRTC 13.0"


def start(cli, cache, *args, **env):
    command = [cli.program.with_name("cache_actor"), *map(str, args)]
    env = {**cli.env, "ATTNJIT_CACHE_DIR": str(cli.folder / cache), **env}
    return subprocess.Popen(command, env=env, cwd=cli.folder, stdout=subprocess.PIPE, text=True)


def act(cli, cache, *args, **env):
    process = start(cli, cache, *args, **env)
    words = process.communicate()[0].split()
    assert process.returncode == 0
    return words


def put(cli, count, first=0, target="gfx942", runtime=HIP, cache="cache"):
    act(cli, cache, "put", target, runtime, first, count)


def found(cli, count, target="gfx942", runtime=HIP, cache="cache"):
    return count - act(cli, cache, "find", target, runtime, 0, count).count("miss")


def platforms(cli, cache="cache"):
    stats = cli.json("cache", "stats", "--cache-dir", cache)
    return {(p["target"], p["runtime"]): p["entries"] for p in stats["platforms"]}


def obey_permissions():
    """For preexec_fn: takes from root the right to pass over a file's mode."""
    drop_from_bounding_set, override, read_search = 24, 1, 2
    for capability in (override, read_search):
        ctypes.CDLL(None).prctl(drop_from_bounding_set, capability, 0, 0, 0)


def file_limit(size):
    """Options for a run in which no file grows past `size`. SIGXFSZ stays ignored."""
    return {
        "preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size)),
        "restore_signals": False,
    }
