"""The owner and their visitors, against a running app."""

import subprocess

import httpx


def command(app, *arguments):
    """Run `chatbot ...` with the app's settings."""
    return subprocess.run(
        [*app.command, *arguments], cwd=app.folder, env=app.environment, capture_output=True, encoding="utf-8"
    )


def invite(app, *arguments):
    """The links by name."""
    done = command(app, "invite", *arguments)
    assert done.returncode == 0, done.stderr
    return dict(line.split("\t") for line in done.stdout.splitlines())


def showing(link):
    """The headers of someone who has opened this link."""
    return {"X-Pass": link.partition("#")[2]}


def client(app, headers=None):
    # The app closes a connection that has been idle for as long as httpx would keep it.
    limits = httpx.Limits(keepalive_expiry=1)
    return httpx.Client(base_url=app.url, headers=headers, timeout=60, limits=limits, trust_env=False)


class Owner:
    """Signs in with the owner's password."""

    def __init__(self, app, password):
        self.app = app
        with client(app) as http:
            self.headers = {"X-Pass": http.post("/owner/login", json={"password": password}).json()["pass"]}

    def view(self, monthly=True):
        with client(self.app, self.headers) as http:
            return http.post("/owner/view", json={"monthly": monthly}).raise_for_status().json()["html"]

    def act(self, action, whom="", typed=""):
        given = {"action": action, "whom": whom, "typed": typed, "address": self.app.url}
        with client(self.app, self.headers) as http:
            return http.post("/owner/act", json=given)

    def link_for(self, name, daily="", action="invite"):
        said = self.act(action, name, daily).raise_for_status().json()["links"]
        return said.partition("\t")[2].partition("<")[0]

    def id_of(self, name):
        before = self.view().partition(f"<bdi>{name}</bdi>")[0]
        return before.rpartition('data-person="')[2].partition('"')[0]
