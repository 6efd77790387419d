"""Real Hermes releases, each in an environment of its own. Run this file to install the missing ones.

INTEROP_RELEASES may name existing environments, as in `/opt/hermes-{version}`.
"""

import os
import subprocess
import sys
from pathlib import Path

VERSIONS = ("0.13.0", "0.17.0", "0.19.0")
_PATTERN = os.environ.get("INTEROP_RELEASES") or str(Path(__file__).resolve().parents[2] / ".cache/hermes/{version}")


def programs_of(version):
    return Path(_PATTERN.replace("{version}", version)).absolute() / "bin"


def is_installed(version):
    return (programs_of(version) / "hermes").exists()


def install(version):
    programs = programs_of(version)
    subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
    subprocess.run([programs / "python", "-m", "pip", "install", "-q", f"hermes-agent=={version}"], check=True)


if __name__ == "__main__":
    for version in VERSIONS:
        if not is_installed(version):
            print(f"Installing hermes-agent {version}", flush=True)
            install(version)
