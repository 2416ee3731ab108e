"""Writes the archive for the present platform, and its krew manifest, into the folder given."""

import hashlib
import platform
import sys
import tarfile
import tempfile
from pathlib import Path

import PyInstaller.__main__
import yaml

from kchurn import __version__

PROGRAM = "kubectl-churn"
SYSTEM = platform.system().lower()
GO_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}  # krew uses Go's names
ARCHITECTURE = GO_ARCHITECTURES.get(platform.machine(), platform.machine())

# These import modules by name as they run, which PyInstaller cannot follow.
LAZY_PACKAGES = ("kchurn", "textual", "rich", "ijson", "kubernetes.config")
# Libraries import these if they are there, and kchurn never needs them.
UNUSED_MODULES = ("readline", "tkinter", "setuptools")

DESCRIPTION = """\
Watches every resource, and names the object that churns, the field, the
writer, the cost and the fix. It only reads.
"""
CAVEATS = """\
To try it with no cluster:
  kubectl churn --demo
For completion under kubectl, and for the name kchurn:
  cd "${KREW_ROOT:-$HOME/.krew}/bin"
  ln -s kubectl-churn kubectl_complete-churn
  ln -s kubectl-churn kchurn
"""


def freeze(work: Path) -> Path:
    """A folder rather than one file, which would unpack itself at every start."""
    PyInstaller.__main__.run(
        [
            str(Path(__file__).with_name("launcher.py")),
            "--onedir",
            "--log-level=WARN",
            f"--name={PROGRAM}",
            f"--specpath={work}",
            f"--workpath={work / 'build'}",
            f"--distpath={work}",
            "--collect-data=kchurn",
            "--recursive-copy-metadata=kchurn",  # the libraries' versions and licences
            *(f"--collect-submodules={name}" for name in LAZY_PACKAGES),
            *(f"--exclude-module={name}" for name in UNUSED_MODULES),
        ]
    )
    return work / PROGRAM


def pack(folder: Path, archive: Path) -> None:
    # Links become copies, since krew refuses an archive that holds any.
    with tarfile.open(archive, "w:gz", dereference=True) as packed:
        for path in sorted(folder.iterdir()):
            packed.add(path, path.name, filter=_without_builder)


def _without_builder(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    """Leaves out who built it, and in which folder."""
    if member.name.endswith("/direct_url.json"):
        return None
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def manifest(archive: Path) -> dict[str, object]:
    build = {
        "selector": {"matchLabels": {"os": SYSTEM, "arch": ARCHITECTURE}},
        "uri": archive.name,  # krew requires one, and reads --archive in its place
        "sha256": hashlib.sha256(archive.read_bytes()).hexdigest(),
        "bin": PROGRAM,
    }
    return {
        "apiVersion": "krew.googlecontainertools.github.com/v1alpha2",
        "kind": "Plugin",
        "metadata": {"name": "churn"},
        "spec": {
            "version": f"v{__version__}",
            "shortDescription": "Find what churns in a cluster, and who writes it",
            "description": DESCRIPTION,
            "caveats": CAVEATS,
            "platforms": [build],
        },
    }


def main(output: Path) -> None:
    output.mkdir(parents=True, exist_ok=True)
    archive = output / f"{PROGRAM}-{SYSTEM}-{ARCHITECTURE}.tar.gz"
    with tempfile.TemporaryDirectory() as work:
        pack(freeze(Path(work)), archive)
    described = output / "churn.yaml"
    described.write_text(yaml.safe_dump(manifest(archive), sort_keys=False))
    print(f"To install it: kubectl krew install --manifest={described} --archive={archive}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
