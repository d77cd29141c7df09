"""Process start to first page served."""

from contextlib import ExitStack
from statistics import median

from benchmarks.apps import RELEASE, running
from benchmarks.report import Run, Table

ROW = "Start to first page, s"


async def measure(run: Run) -> list[Table]:
    rounds = 2 if run.quick else 3
    table = Table(
        "Start",
        f"From starting the process until `GET /` has been answered: the median of {rounds} starts, with the "
        "apps taking turns. One start before those compiles the modules and makes the database.",
    )
    with ExitStack() as stack:
        servers = {}
        for app in run.apps:
            servers[app] = stack.enter_context(running(app, run.model))
            servers[app].kill()
        seconds: dict[str, list[float]] = {app: [] for app in servers}
        for _ in range(rounds):
            for app, server in servers.items():
                seconds[app].append(server.start().start_seconds)
                server.kill()
    for app, times in seconds.items():
        table.put(ROW, app, median(times))
    table.at_most(
        "At most a fifth slower than gr.ChatInterface", table.get(ROW), table.get(ROW, "chatinterface"), 1.2
    )
    table.at_most("No slower than the first release", table.get(ROW), table.get(ROW, RELEASE))
    return [table]
