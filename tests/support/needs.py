"""A missing browser, database server or model skips a test for a user and fails it in CI."""

import os

import pytest


def lacking(what):
    if os.environ.get("CI"):
        pytest.fail(f"CI must provide {what}")
    pytest.skip(f"needs {what}")
