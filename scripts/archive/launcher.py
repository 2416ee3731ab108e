"""The program that PyInstaller freezes. It makes up for what freezing changes, so that the package need not know."""

import os
import runpy
import ssl
import sys
from pathlib import Path

# How kchurn has `sys.executable`, which is this program once frozen, run the screen's collector.
RUN_MODULE = ["-P", "-m"]

# Where Debian and Alpine, Red Hat, SUSE and macOS keep the authorities that the system trusts.
SYSTEM_AUTHORITIES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)


def restore_environment() -> None:
    """A login plugin must load the system's libraries, not the archive's, and may itself be frozen."""
    for name in list(os.environ):
        if name.startswith("_PYI_"):
            del os.environ[name]
    if sys.platform != "linux":
        return
    # The loader has read the path already, so this process still finds its own libraries.
    del os.environ["LD_LIBRARY_PATH"]
    if "LD_LIBRARY_PATH_ORIG" in os.environ:
        os.environ["LD_LIBRARY_PATH"] = os.environ.pop("LD_LIBRARY_PATH_ORIG")


def trust_this_system() -> None:
    """The archive's OpenSSL looks for authorities where the system that built it keeps them."""
    if ssl.get_default_verify_paths().cafile:
        return
    for path in SYSTEM_AUTHORITIES:
        if os.path.isfile(path):
            os.environ.setdefault("SSL_CERT_FILE", path)
            return


def main() -> None:
    restore_environment()
    trust_this_system()
    if sys.argv[1:3] == RUN_MODULE:
        del sys.argv[:3]
        runpy.run_module(sys.argv[0], run_name="__main__")
        return
    from kchurn import cli

    # One file stands for all of the package's commands, by the name of the link that it was run through.
    commands = {"kchurn": cli.main, "kubectl_complete-churn": cli.complete_main}
    commands.get(Path(sys.argv[0]).name, cli.plugin_main)()


if __name__ == "__main__":
    main()
