"""Unpacks Debian's ROCm libraries, which are newer than conda-forge's, and runs programs on them.

Nothing is installed. A release's folder has `lib`, with ROCm's own libraries and no headers, as in
a wheel; and `system`, with the glibc and LLVM that they need, which the host's are too old for.
"""

import fcntl
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LOADER = "ld-linux-x86-64.so.2"
LIBRARIES = "usr/lib/x86_64-linux-gnu"
BASE_SUITE = "forky"

# The suite that has each release, and its libraries' major version. The suites move, so no
# package version is pinned.
RELEASES = {"7.2": ("experimental", 7), "6.4": (BASE_SUITE, 6)}


class Unavailable(Exception):
    """The packages cannot be had on this machine."""


def _output(*command: object, cwd: Path | None = None) -> str:
    try:
        done = subprocess.run([*map(str, command)], cwd=cwd, capture_output=True, text=True)
    except FileNotFoundError:
        raise Unavailable(f"this machine has no {command[0]}") from None
    if done.returncode != 0:
        raise Unavailable(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout


class _Apt:
    """apt on the machine's own Debian mirror, with other suites and a private state."""

    def __init__(self, folder: Path, suites: list[str]) -> None:
        fields = "$(REPO_URI)", "Label: Debian", "Identifier: Packages"
        mirrors = _output("apt-get", "indextargets", "--format", *fields).split()
        if not mirrors:
            raise Unavailable("apt knows no Debian mirror; on Debian, run `apt-get update`")
        key = "signed-by=/usr/share/keyrings/debian-archive-keyring.gpg"
        lines = [f"deb [{key}] {mirrors[0]} {suite} main\n" for suite in dict.fromkeys(suites)]
        (folder / "sources.list").write_text("".join(lines))
        (folder / "lists/partial").mkdir(parents=True)
        (folder / "status").touch()
        self.folder = folder
        self.options = [
            f"-oDir::Etc::sourcelist={folder}/sources.list",
            "-oDir::Etc::sourceparts=-",
            f"-oDir::State::lists={folder}/lists",
            f"-oDir::State::status={folder}/status",
            f"-oDir::Cache={folder}",
        ]
        _output("apt-get", *self.options, "update", "--error-on=any")

    def libraries_needed(self, packages: list[str]) -> set[str]:
        shown = _output("apt-cache", *self.options, "show", "--no-all-versions", *packages)
        needs = ",".join(re.findall(r"^Depends: (.*)", shown, re.MULTILINE))
        names = {need.split()[0] for need in needs.split(",") if need}
        return {n for n in names if re.match("z?lib", n) and not n.endswith(("-dev", "-common"))}

    def unpack(self, packages: list[str], destination: Path, part: str = LIBRARIES) -> None:
        with tempfile.TemporaryDirectory(dir=self.folder) as name:
            work = Path(name)
            _output("apt-get", *self.options, "download", *packages, cwd=work)
            for package in work.glob("*.deb"):
                _output("dpkg-deb", "--extract", package, work)
            (work / part).rename(destination)


def _download(release: str, folder: Path) -> None:
    suite, major = RELEASES[release]
    names = [f"libamdhip64-{major}", f"libhiprtc{major}", f"libhiprtc-builtins{major}"]
    names += ["libamd-comgr3", "libhsa-runtime64-1"]
    with tempfile.TemporaryDirectory(dir=folder.parent) as name:
        work = Path(name)
        apt = _Apt(work, [BASE_SUITE, suite])
        newest = rocm = [f"{name}/{suite}" for name in names]
        system: list[str] = []
        while newest := sorted(apt.libraries_needed(newest) - {*names, *system}):
            system += newest
        (work / "tree").mkdir()
        apt.unpack(rocm, work / "tree/lib")
        apt.unpack(system, work / "tree/system")
        (work / "tree").rename(folder)


@dataclass
class Rocm:
    prefix: Path

    @classmethod
    def get(cls, release: str) -> "Rocm":
        """Downloads the release unless it is there. Raises Unavailable."""
        home = Path(os.environ.get("ATTNJIT_DEV_ROCM", ROOT / ".env/rocm")).resolve()
        home.mkdir(parents=True, exist_ok=True)
        with open(home / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (home / release).exists():
                _download(release, home / release)
        return cls(home / release)

    def headers(self) -> Path:
        """The release's `include` folder, outside the prefix. May download it."""
        folder = self.prefix.with_name(f"{self.prefix.name}-include")
        if not folder.exists():
            suite, _ = RELEASES[self.prefix.name]
            with tempfile.TemporaryDirectory(dir=folder.parent) as name:
                apt = _Apt(Path(name), [suite])
                apt.unpack([f"libamdhip64-dev/{suite}"], folder, "usr/include")
        return folder

    def wrap(self, program: Path, worker: Path, folder: Path) -> Path:
        """Writes scripts that start a program and its worker on this release, with its glibc.

        Gives the program's. attnjit looks for its worker beside the running file, which is the
        loader, so a copy of that goes beside the scripts.
        """
        (folder / "lib").mkdir(parents=True, exist_ok=True)
        shutil.copy(self.prefix / "system" / LOADER, folder)
        for binary in program, worker:
            # Their own search paths would bring in an older libstdc++, and ROCm 6.3.
            for name, path in re.findall(r"(\S+) => (/\S+)", _output("ldd", binary)):
                link = folder / "lib" / name
                if not link.exists() and not (self.prefix / "system" / name).exists():
                    link.symlink_to(path)
            search = f"{self.prefix}/system:{folder}/lib"
            command = [folder / LOADER, "--inhibit-rpath", "", "--library-path", search, binary]
            script = folder / binary.name
            script.write_text(
                "#!/bin/sh\n"
                f"export ATTNJIT_ROCM_PATH=${{ATTNJIT_ROCM_PATH-{shlex.quote(str(self.prefix))}}}\n"
                f'exec {shlex.join(map(str, command))} "$@"\n'
            )
            script.chmod(0o755)
        return folder / program.name
