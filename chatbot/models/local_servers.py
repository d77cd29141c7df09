"""The programs that people run their own models with, and what each tells beyond /v1/models.

Every method blocks, and raises NoAnswer if the server does not answer it.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import urlencode

from chatbot.models.listing import ModelFacts, at, facts_of, flag, has, is_chat_name, size
from chatbot.models.probe import NoAnswer, Probe
from chatbot.records import JsonObject
from chatbot.tokens.vocabulary import Vocabulary, from_gguf

LOAD_SECONDS = 300
COUNT_SECONDS = 10
USUAL_WINDOW = 4096  # Ollama's and LM Studio's default on most computers

Rows = Mapping[str, JsonObject]  # from /v1/models
Models = dict[str, ModelFacts]


class Engine:
    name: str  # also that of its dialect
    counts = False

    def __init__(self, probe: Probe) -> None:
        self._probe = probe

    def models(self, rows: Rows, known: Models) -> Models:
        """Loads nothing. Raises NoAnswer too if the server is another program."""
        raise NotImplementedError

    def listed_as(self, model: str, models: Models) -> str:
        """The name in the list, for one that the server would also take."""
        return model

    def load(self, model: str, facts: ModelFacts) -> ModelFacts:
        """Have the model loaded, as a call would, since its window is settled only then."""
        return facts

    def count(self, model: str, request: JsonObject) -> int:
        """The input tokens of a request."""
        raise NotImplementedError

    def vocabulary(self, model: str) -> Vocabulary | None:
        return None

    def _list(self, path: str) -> list[JsonObject]:
        models = at(self._probe.ask(path), "models")
        if not isinstance(models, list):
            raise NoAnswer(200)
        return [each for each in models if isinstance(each, dict)]


class LlamaCpp(Engine):
    name = "llama.cpp"
    counts = True
    _router = False  # it starts a server for each model on demand

    def models(self, rows: Rows, known: Models) -> Models:
        props = self._probe.ask("/props")
        self._router = at(props, "role") == "router"
        if self._router:
            return {name: known.get(name, ModelFacts(live=False, own_hardware=True)) for name in rows}
        return dict.fromkeys(rows or ["default"], self._facts(props))

    def listed_as(self, model: str, models: Models) -> str:
        return model if self._router or model in models else next(iter(models))

    def load(self, model: str, facts: ModelFacts) -> ModelFacts:
        if not self._router:
            return facts
        return self._facts(self._probe.ask("/props", None, LOAD_SECONDS, urlencode({"model": model})))

    def count(self, model: str, request: JsonObject) -> int:
        prompt = self._probe.ask("/apply-template", {"model": model, **request}, COUNT_SECONDS)["prompt"]
        body = {"model": model, "content": prompt, "add_special": True, "parse_special": True}
        return len(self._probe.ask("/tokenize", body, COUNT_SECONDS)["tokens"])

    def _facts(self, props: Any) -> ModelFacts:
        window = size(at(props, "default_generation_settings", "n_ctx"))
        if not window:
            raise NoAnswer(200)
        template = str(props.get("chat_template"))
        return ModelFacts(
            window,
            tools=flag(at(props, "chat_template_caps", "supports_tools")),
            vision=flag(at(props, "modalities", "vision")),
            thinking="enable_thinking" in template,
            own_hardware=True,
            parallel=(size(props.get("total_slots")) or 1) > 1,
            version=f"{props.get('model_path')} {template}",
        )


class Ollama(Engine):
    name = "ollama"

    def models(self, rows: Rows, known: Models) -> Models:
        windows = self._windows()
        models = {}
        for name in rows:
            facts = known.get(name) or self._show(name)
            if facts:
                models[name] = replace(facts, window=windows[name], live=True) if name in windows else facts
        return models

    def listed_as(self, model: str, models: Models) -> str:
        return model if ":" in model or model in models else f"{model}:latest"

    def load(self, model: str, facts: ModelFacts) -> ModelFacts:
        facts = self._show(model) or facts
        if not facts.own_hardware:
            return facts
        # With no prompt this only loads. It also undoes a window that another client has asked for.
        with suppress(NoAnswer):
            self._probe.ask("/api/generate", {"model": model, "stream": False}, LOAD_SECONDS)
        return _loaded(facts, self._windows().get(model))

    def vocabulary(self, model: str) -> Vocabulary | None:
        return from_gguf(self._probe.ask("/api/show", {"model": model, "verbose": True}, 30)["model_info"])

    def _windows(self) -> dict[str, int]:
        loaded = ((each.get("name") or each.get("model"), each) for each in self._list("/api/ps"))
        return {str(name): window for name, each in loaded if (window := size(each.get("context_length")))}

    def _show(self, model: str) -> ModelFacts | None:
        """None for a model that cannot chat."""
        shown = None
        with suppress(NoAnswer):
            shown = self._probe.ask("/api/show", {"model": model})
        abilities, info = at(shown, "capabilities"), at(shown, "model_info")
        if has(abilities, "embedding") and not has(abilities, "completion"):
            return None
        # Ollama passes some models on to its own paid service, at their full window.
        remote = bool(at(shown, "remote_host")) or model.endswith(("-cloud", ":cloud"))
        return ModelFacts(
            size(at(info, f"{at(info, 'general.architecture')}.context_length")),
            live=remote,
            tools=has(abilities, "tools"),
            vision=has(abilities, "vision"),
            thinking=has(abilities, "thinking"),
            own_hardware=not remote,
            parallel=remote,
            version=str(at(shown, "modified_at")),
        )


class LmStudio(Engine):
    name = "lmstudio"

    def models(self, rows: Rows, known: Models) -> Models:
        listed = [each for each in self._list("/api/v1/models") if "loaded_instances" in each]
        if not listed:
            raise NoAnswer(200)
        models: dict[Any, ModelFacts] = {}
        for each in listed:
            facts = ModelFacts(
                size(each.get("max_context_length")),
                live=False,
                tools=at(each, "capabilities", "trained_for_tool_use") is True or None,  # others may manage
                vision=flag(at(each, "capabilities", "vision")),
                own_hardware=True,
                parallel=False,
            )
            instances = {
                at(instance, "id") or each.get("key"): _loaded(
                    facts, at(instance, "config", "context_length")
                )
                for instance in each["loaded_instances"] or ()
            }
            if each.get("type") != "embedding":
                models |= {each.get("key"): next(iter(instances.values()), facts), **instances}
        return {str(name): facts for name, facts in models.items() if is_chat_name(name)}

    def load(self, model: str, facts: ModelFacts) -> ModelFacts:
        if facts.live:
            return facts
        with suppress(NoAnswer):
            self._probe.ask("/api/v1/models/load", {"model": model}, LOAD_SECONDS)
        facts = self.models({}, {}).get(model, facts)
        return facts if facts.live else _loaded(facts, None)


class Vllm(Engine):
    name = "vllm"
    counts = True

    def models(self, rows: Rows, known: Models) -> Models:
        if not rows:
            raise NoAnswer(200)
        request = {"model": next(iter(rows)), "messages": [{"role": "user", "content": "a"}]}
        window = size(at(self._probe.ask("/tokenize", request), "max_model_len"))
        if not window:
            raise NoAnswer(200)
        return {
            name: replace(facts_of(row), window=window, own_hardware=True, version=str(row.get("root")))
            for name, row in rows.items()
        }

    def count(self, model: str, request: JsonObject) -> int:
        return int(self._probe.ask("/tokenize", {"model": model, **request}, COUNT_SECONDS)["count"])


ENGINES = (LlamaCpp, Ollama, LmStudio, Vllm)


def _loaded(facts: ModelFacts, window: Any) -> ModelFacts:
    """A window that the server still does not name is taken to be its default."""
    if size(window):
        return replace(facts, window=window, live=True)
    return replace(facts, window=min(facts.window or USUAL_WINDOW, USUAL_WINDOW), live=False)
