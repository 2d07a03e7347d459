"""Set dotkit up in .venv beside this file, then run it. Needs only Python 3.14 and pip.

python start.py lab      open JupyterLab on the notebooks (or give any other dotkit command)
python start.py test     run the tests (further arguments go to pytest)
python start.py docs     build the manual into docs/_build/html
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
# The newest Python for which every library has a wheel.
VERSION = (ROOT / ".python-version").read_text("utf-8").strip()
# Each needs the extra of the same name.
DEVELOPER_COMMANDS = {
    "test": ["pytest", "-n", "auto"],
    "docs": ["sphinx", "--fail-on-warning", "docs", "docs/_build/html"],
}


def install_package(extras: str) -> None:
    """Install dotkit, unless it was installed here from the same pyproject.toml."""
    install_stamp = ENVIRONMENT / f"installed{extras}.txt"
    expected_stamp = bytes(ROOT) + (ROOT / "pyproject.toml").read_bytes()
    if PYTHON.exists() and install_stamp.exists() and install_stamp.read_bytes() == expected_stamp:
        return
    print(f"Installing dotkit in {ENVIRONMENT}. The first time takes a few minutes.", flush=True)
    if not PYTHON.exists():
        base = shutil.which(f"python{VERSION}") or sys.executable
        # This Python's pip fills the environment, since some systems ship venv without ensurepip.
        subprocess.run([base, "-m", "venv", "--without-pip", ENVIRONMENT], cwd=ROOT, check=True)
    pip = [sys.executable, "-m", "pip", "--python", str(PYTHON)]
    if subprocess.call([*pip, "install", "--quiet", "pip", "-e", f".{extras}"], cwd=ROOT):
        sys.exit(
            "The installation failed; pip's message above says why. If it asks for another Python "
            f"or tried to compile a package, delete {ENVIRONMENT} and use Python {VERSION}."
        )
    install_stamp.write_bytes(expected_stamp)


def main(arguments: list[str]) -> int:
    if not arguments:
        sys.exit(__doc__)
    command = DEVELOPER_COMMANDS.get(arguments[0])
    install_package(f"[{arguments[0]}]" if command else "")
    working_directory = ROOT if command else None
    command = [*command, *arguments[1:]] if command else ["dotkit", *arguments]
    path = os.pathsep.join([str(PYTHON.parent), os.environ.get("PATH", "")])
    process = subprocess.Popen(
        [PYTHON, "-m", *command], cwd=working_directory, env={**os.environ, "PATH": path}
    )
    while True:
        try:
            return process.wait()
        except KeyboardInterrupt:
            continue  # The child has had the interrupt too, and decides what it means.


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
