"""Copies of the project and clean environments, for tests of what users and platforms install."""

import re
import shutil
import subprocess
import sys
from importlib.util import find_spec

from tests.support.apps import ROOT
from tests.support.needs import lacking

_OFFLINE = re.compile(r"error sending request|Network connectivity is disabled|dns error", re.IGNORECASE)


def project_files():
    """What git tracks or would track."""
    if not (shutil.which("git") and (ROOT / ".git").exists()):
        lacking("a git checkout")
    listed = subprocess.check_output(["git", "ls-files", "-zco", "--exclude-standard"], cwd=ROOT, text=True)
    return [name for name in listed.split("\0") if (ROOT / name).is_file()]


def space_files():
    package = {name for name in project_files() if name.startswith("chatbot/")}
    return {"README.md", "app.py", "requirements.txt", *package}


def copy_project(folder):
    for name in project_files():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    return folder


def uv(*arguments):
    """It resolves as pip does, and fills an environment from its cache in a second."""
    if not find_spec("uv"):
        lacking("uv")
    done = subprocess.run([sys.executable, "-m", "uv", *arguments], capture_output=True, text=True)
    if done.returncode and _OFFLINE.search(done.stderr):
        lacking("a package index")
    assert done.returncode == 0, done.stderr


def new_environment(folder, python=sys.executable):
    uv("venv", "--python", python, folder)
    return folder / "bin" / "python"
