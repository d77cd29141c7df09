"""Installed outside the checkout, from a wheel or a git URL, `chatbot` runs the main job and deploys."""

import subprocess

import pytest

from tests.support.apps import App, new_id
from tests.support.hub import Hub
from tests.support.installs import copy_project, new_environment, space_files, uv
from tests.support.people import client
from tests.support.standin import DEFAULT_TEXT

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = copy_project(tmp_path_factory.mktemp("source"))
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for step in (["init"], ["add", "."], ["commit", "--no-verify", "-m", "Copy"]):
        subprocess.run([*git, *step], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Shared, so that the dependencies are installed and compiled once."""
    return new_environment(tmp_path_factory.mktemp("environment"))


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_copy_is_complete(way, source, python, server, tmp_path):
    wanted = f"git+{source.as_uri()}"
    if way == "wheel":
        uv("build", "--python", python, "--out-dir", tmp_path, source)  # by way of the source archive
        (wanted,) = tmp_path.glob("*.whl")
    uv("pip", "uninstall", "--python", python, "metered-chatbot")
    uv("pip", "install", "--python", python, wanted)
    command = [python.with_name("chatbot")]

    with App(tmp_path, server, command) as app, client(app) as http:
        page = http.get("/")
        assert page.status_code == 200
        assert "meteredChat" in page.text
        assert app.call("chat", "你好", new_id())["answer"] == DEFAULT_TEXT
    assert "Traceback" not in app.log

    # What it deploys is what was packaged: every template, script, sentence and migration.
    with Hub() as hub:
        done = hub.deploy(tmp_path, command=command)
    assert done.returncode == 0, done.stderr
    staged = {name: (source / name).read_bytes() for name in set(hub.files) - {".gitattributes"}}
    assert set(staged) == space_files()
    assert hub.files == staged | {".gitattributes": b""}
