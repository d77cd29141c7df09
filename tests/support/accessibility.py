"""What axe-core finds on a page, against WCAG 2.2 AA."""

from axe_playwright_python.sync_playwright import Axe

LEVELS = ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa", "wcag22aa"]


def faults(page, judged):
    """Adds to `judged` the markup whose contrast passed: axe skips text whose background it cannot tell."""
    report = Axe().run(page.tab, options={"runOnly": LEVELS}).response
    judged.update(
        node["html"] for rule in report["passes"] if rule["id"] == "color-contrast" for node in rule["nodes"]
    )
    return {
        f"{fault['id']}: {node['html']}: {node['failureSummary']}"
        for fault in report["violations"]
        for node in fault["nodes"]
    }
