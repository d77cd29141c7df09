"""The files of a Space: only what the allow-list names, and only plain text that holds no secret."""

from collections.abc import Collection
from importlib import metadata
from pathlib import Path

from chatbot.errors import SetupError

CATALOGUE = "catalogue.toml"  # the owner's own, when they have one
_DISTRIBUTION = "metered-chatbot"
_BESIDE = ("README.md", "app.py", "requirements.txt")
_INSIDE = (
    "**/*.py",
    "locales/*.toml",
    "models/catalogue.toml",
    "models/prices.json",
    "ui/**/*.css",
    "ui/**/*.js",
    "ui/static/*.svg",
    "ui/templates/*.html",
)


def stage(catalogue: Path | None, secrets: Collection[str]) -> tuple[dict[str, bytes], list[str]]:
    """The contents by path in the Space, and the allowed names that turned out to be something else."""
    package = Path(__file__).resolve().parents[2]
    sources = _beside(package.parent)
    for path in sorted(path for pattern in _INSIDE for path in package.glob(pattern)):
        name = path.relative_to(package.parent).as_posix()
        if "/." not in name:
            sources[name] = path
    if catalogue:
        sources[CATALOGUE] = catalogue.resolve()

    staged, left_out = {}, []
    for name, path in sources.items():
        if path.is_file() and path.resolve() == path and b"\0" not in (content := path.read_bytes()):
            if any(secret.encode() in content for secret in secrets):
                raise SetupError(f"{path} holds one of your keys or passwords; take it out and deploy again.")
            staged[name] = content
        elif "/" in name:
            left_out.append(name)
        else:
            raise SetupError(f"{path} is missing, a link or not text, and the Space needs it.")
    return staged, left_out


def _beside(root: Path) -> dict[str, Path]:
    """In a checkout they lie beside the package. A wheel carries them as data files."""
    for installed in metadata.distributions(name=_DISTRIBUTION, path=[str(root)]):
        carried = {
            file.name: Path(file.locate()).resolve()
            for file in installed.files or ()
            if file.parent.name == _DISTRIBUTION and file.name in _BESIDE
        }
        if len(carried) == len(_BESIDE):
            return carried
    return {name: root / name for name in _BESIDE}
