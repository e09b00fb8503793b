"""Unpack Debian's packages into a folder, for any release and architecture, without installing them."""

import subprocess
from pathlib import Path

KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


class Archive:
    """One release of Debian, read through an apt state of its own in `state`. It needs no privileges."""

    def __init__(self, state: Path, release: str, architecture: str) -> None:
        self._state = state = state.resolve() / f"{release}-{architecture}"
        for folder in ("lists/partial", "archives/partial", "empty"):
            (state / folder).mkdir(parents=True, exist_ok=True)
        # With nothing recorded as installed, apt resolves every dependency.
        (state / "status").touch()
        entry = f"[signed-by={KEYRING}] {_mirror()} {release} main\n"
        (state / "sources.list").write_text(f"deb {entry}deb-src {entry}")
        self._settings = {
            "Dir::State": state,
            "Dir::State::status": state / "status",
            "Dir::Cache": state,
            "Dir::Etc::SourceList": state / "sources.list",
            "Dir::Etc::SourceParts": state / "empty",
            "APT::Architecture": architecture,
            "APT::Architectures::": architecture,
            "APT::Install-Recommends": "false",
            "Acquire::Languages": "none",
            "Debug::NoLocking": "true",
        }
        self._apt("update")

    def unpack(self, root: Path, *packages: str, dependencies: bool = True) -> None:
        archives = self._state / "archives"
        if dependencies:
            self._apt("install", "--download-only", "--yes", *packages)
        else:
            self._apt("download", *packages, folder=archives)
        root.mkdir(parents=True, exist_ok=True)
        for package in archives.glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", package, root], check=True)
            package.unlink()

    def unpack_source(self, folder: Path, package: str) -> None:
        """Unpack the upstream source of `package`, without Debian's patches."""
        self._apt("source", "--download-only", package, folder=self._state)
        (tarball,) = self._state.glob(f"{package}_*.orig.tar.*[!c]")
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(["tar", "-xf", tarball, "--strip-components=1", "-C", folder], check=True)

    def _apt(self, *arguments: str, folder: Path | None = None) -> None:
        options = [f"--option={name}={value}" for name, value in self._settings.items()]
        subprocess.run(["apt-get", "-qq", *options, *arguments], check=True, cwd=folder)


def _mirror() -> str:
    """Return the address from which this machine gets Debian's main archive."""
    command = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian", "Component: main"]
    addresses = subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()
    if not addresses:
        raise SystemExit("apt knows no Debian mirror. This needs Debian, after `apt-get update`.")
    return addresses[0]
