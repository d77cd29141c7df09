"""Measures the app beside its peers. Tables go to standard output, and JSON to benchmarks/results/."""

import argparse
import asyncio
import json
import platform
import resource
import signal
import subprocess
import sys
import time
import traceback
from dataclasses import asdict
from importlib import import_module
from typing import Any

import psutil

from benchmarks.apps import HERE, RELEASE, versions
from benchmarks.model import Model
from benchmarks.report import Run

MEASURES = ["start", "browser", "network", "load", "draft", "memory", "jobs", "reports", "transfer", "spend"]
APPS = ["ours", "chainlit", "chatinterface", "recipe"]
WITH_PEERS = {"start", "browser", "network", "load", "memory"}
OPEN_FILES = 10_000  # a visitor takes three connections


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("measures", nargs="*", metavar="MEASURE", help=f"{', '.join(MEASURES)} (the default), or soak")
    add("--apps", default=",".join(APPS), help=f"default %(default)s; {RELEASE} is our first release")
    add("--open-webui", action="store_true", help="add Open WebUI, a large install")
    add("--quick", action="store_true", help="fewer repeats and smaller sizes")
    add("--brief", action="store_true", help="only the figures that have a target; in jobs, the quick ones")
    add("--only", default="", help="some turns (browser), ways in (load), languages (draft) or job names")
    add("--n", type=int, nargs="+", help="load: these numbers of visitors, with no search")
    add("--minutes", type=float, help="of the soak (default 10), or idle in network (default 2)")
    given = parser.parse_args()
    given.measures = given.measures or MEASURES
    given.apps = list(dict.fromkeys(given.apps.split(",") + ["openwebui"] * given.open_webui))
    if unknown := ({*given.measures} - {*MEASURES, "soak"}) | ({*given.apps} - {*APPS, "openwebui", RELEASE}):
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    return given


def setting(apps: list[str]) -> dict[str, Any]:
    def output(command: str) -> str:
        return subprocess.run(command, shell=True, cwd=HERE, capture_output=True, text=True).stdout.strip()

    processor = output("grep -m1 'model name' /proc/cpuinfo").partition(": ")[2] or platform.machine()
    memory = psutil.virtual_memory().total / 2**30
    return {
        "date": time.strftime("%Y-%m-%d %H:%M"),
        "hardware": f"{processor}, {psutil.cpu_count()} cores, {memory:.0f} GiB",
        "load average at the start": f"{psutil.getloadavg()[0]:.1f}",
        "system": f"{platform.system()}, Python {platform.python_version()}",
        "commit": output("git describe --always --dirty"),
        "command": " ".join(["python -m benchmarks", *sys.argv[1:]]),
        **{app: ", ".join(map(" ".join, versions(app).items())) for app in apps},
    }


def main() -> None:
    given = arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are ended too
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(OPEN_FILES, hard)), hard))
    facts = setting(given.apps if WITH_PEERS & {*given.measures} else ["ours"])
    print("# Benchmarks\n", *(f"- {name}: {value}" for name, value in facts.items()), sep="\n", flush=True)
    path = HERE / "results" / f"{time.strftime('%Y%m%d-%H%M%S')}-{'-'.join(given.measures)}.json"
    path.parent.mkdir(exist_ok=True)
    results: dict[str, Any] = {"setting": facts}
    failed = False
    for name in given.measures:
        began = time.monotonic()
        try:
            with Model() as model:
                run = Run(model, given.apps, given.quick, given.n, given.minutes, given.only, given.brief)
                tables = asyncio.run(import_module(f"benchmarks.{name}").measure(run))
        except Exception:  # the other measures are still worth their minutes
            traceback.print_exc()
            print(f"\n## {name}\n\nThis measure failed.")
            failed = True
            continue
        print("", *(f"{table.markdown()}\n" for table in tables), sep="\n", flush=True)
        print(f"{name} took {time.monotonic() - began:.0f} s", file=sys.stderr)
        results[name] = [asdict(table) for table in tables]
        path.write_text(json.dumps(results, indent=1))
        # A missed speed target is a figure to publish. A missed check of the soak is a fault.
        failed |= name == "soak" and not all(target.met for table in tables for target in table.targets)
    sys.exit(failed)


if __name__ == "__main__":
    main()
