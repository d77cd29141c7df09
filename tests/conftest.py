import gc
import os
import shutil
import sys

import hypothesis
import pytest

from chatbot.models.catalogue import Catalogue
from chatbot.models.catalogue_file import Host
from chatbot.tokens import sources
from chatbot.turns import pacing
from tests.support.apps import clean_environment
from tests.support.chats import Chats
from tests.support.clocks import keep_within_one_day
from tests.support.needs import lacking
from tests.support.standin import StandIn

# As in the app, with the freeze below. Collecting garbage would take a quarter of the quick tests' time.
gc.set_threshold(20_000, 40, 3)
hypothesis.settings.register_profile(
    "repeatable",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("repeatable")


def pytest_configure():
    """Only the live test may reach a model service, or the host of OpenAI's vocabularies."""
    catalogue = Catalogue()

    def refuse(event, given):
        name = str(given[0]) if event == "socket.getaddrinfo" else ""
        if name and (name.startswith("openaipublic.") or catalogue.host(f"//{name}") != Host()):
            raise OSError(f"a test tried to reach {name}")

    if not os.environ.get("CHATBOT_LIVE_TEST"):
        sys.addaudithook(refuse)


@pytest.fixture(autouse=True)
def _no_settings_from_outside(monkeypatch, tmp_path):
    """Neither the developer's key nor their `.env` or history or saved servers reach a test."""
    for name in set(os.environ) - set(clean_environment()):
        monkeypatch.delenv(name)
    monkeypatch.setenv("CHATBOT_DATABASE_URL", f"sqlite:///{tmp_path / 'chat.db'}")
    monkeypatch.setenv("CHATBOT_RECALL_BY_MEANING", "false")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "user-data"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _no_vocabulary_from_the_hub(monkeypatch):
    """Counts would depend on the hub's cache, and change in mid-test as a download lands."""
    on_disk = sources.on_disk
    monkeypatch.setattr(
        sources, "on_disk", lambda source: None if source.startswith("Qwen/") else on_disk(source)
    )
    monkeypatch.setattr(sources, "fetch", lambda source: None)


@pytest.fixture(autouse=True)
def _no_rush_by_speed(monkeypatch):
    """On a fast machine, a test's few turns at once would be taken for a crowd's, and be drawn late."""
    monkeypatch.setattr(pacing, "RUSH_SECONDS", 0)


@pytest.fixture(autouse=True)
def _no_midnight(request):
    keep_within_one_day(300 if request.node.get_closest_marker("slow") else 60)


@pytest.fixture
def server():
    with StandIn() as stand_in:
        yield stand_in


@pytest.fixture
def chats(server):
    """Opens services on the test's database and stand-in: `chats(context_window_tokens=4096)`."""
    with Chats(server) as opened:
        yield opened


# Not for the whole run: Playwright keeps an event loop running, which `asyncio.run` would trip over.
@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not path:
        lacking("Chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


def pytest_collection_finish():
    gc.freeze()


def pytest_collection_modifyitems(items):
    """A browser or a database server makes a test slow. Other slow ones are marked where they stand."""
    for item in items:
        database = getattr(item, "callspec", None) and item.callspec.params.get("database_url")
        if "browser" in item.fixturenames or database not in (None, "sqlite"):
            item.add_marker(pytest.mark.slow)
