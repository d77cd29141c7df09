"""Visitors come back the moment a restarted app listens, so its first page may be slow."""

import sys

import httpx
import pytest

from tests.support.apps import ROOT, App

SLOW_FIRST_PAGE = f"""
import httpx, runpy
def head(*_, **__):
    raise httpx.ReadTimeout("The app is busy.")
httpx.head = head
runpy.run_path({str(ROOT / "app.py")!r}, run_name="__main__")
"""


@pytest.mark.slow
def test_the_app_stays_up_when_gradios_own_visit_times_out(tmp_path, server):
    with App(tmp_path, server, [sys.executable, "-c", SLOW_FIRST_PAGE]) as app:
        assert httpx.get(f"{app.url}/health", trust_env=False, timeout=60).status_code == 200
