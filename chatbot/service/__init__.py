"""One method for each use case, in a file for each area. Page, HTTP API, chain and commands call only these.

Every check lives in the parts below, never in the UI.
"""

from chatbot.service.app import AppInfo, Service

__all__ = ["AppInfo", "Service"]
