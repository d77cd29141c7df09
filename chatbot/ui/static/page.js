// Joins the page's plain controls to the server. The server draws everything; this holds only the draft.
window.meteredChat = (() => {
  const DRAFT_DELAY = 120;
  const SEARCH_DELAY = 250;
  const REPEAT_DELAY = 2000;
  const DRAFT_KEY = "metered-chat-draft";
  const SESSION_KEY = "metered-chat-session";
  const $ = (selector) => document.querySelector(selector);
  const box = gradioParts.messageBox;

  let trigger;
  let state = {};
  let sent = null; // the text of the last send, until the server has stored it
  let setAside = ""; // the draft, while an earlier message is being edited
  let sentAt = -Infinity;
  let request = "";
  let markReady;
  const ready = new Promise((resolve) => (markReady = resolve));

  const listeners = { state: [], draft: [], priced: [], panel: [], sending: [] };
  const tell = (event, ...values) => listeners[event].map((listener) => listener(...values));

  const act = (action, value) => trigger("submit", { action, value });

  function setBox(text) {
    box().value = text;
    box().dispatchEvent(new Event("input", { bubbles: true }));
  }

  function warn(sentence) {
    $("#draft-cost .mc-warning").textContent = sentence;
  }

  async function post(route, body, query = "", session = null) {
    await ready;
    const headers = { "X-Session": session ?? state.session, "X-Visitor": state.visitor, "Accept-Language": state.language };
    const options = { method: "POST", headers, body: body instanceof Blob ? body : JSON.stringify(body) };
    const response = await fetch(`page/${route}${query}`, options).catch(() => null);
    if (response?.ok) return response;
    const refusal = await response?.json().catch(() => null);
    throw new Error(refusal?.detail ?? state.offline);
  }

  // One count at a time, and always one more for the last keystroke.
  let draftTimer;
  let counting = false;
  let stale = false;
  function countSoon() {
    clearTimeout(draftTimer);
    draftTimer = setTimeout(count, DRAFT_DELAY);
  }
  async function count() {
    stale = counting;
    if (counting) return;
    counting = true;
    try {
      const typed = { text: box().value, replaces: Number(state.editing) || null };
      const draft = await (await post("draft", typed)).json();
      const line = $("#draft-cost [data-tokens]");
      line.dataset.tokens = draft.tokens;
      line.textContent = draft.line;
      warn(draft.warning);
      tell("priced", draft);
      request = $(".mc-request") ? (await (await post("request", typed)).json()).text : "";
      showRequest();
    } catch (error) {
      warn(error.message);
    }
    counting = false;
    if (stale) count();
  }

  function showRequest() {
    const place = $(".mc-request");
    if (place && place.textContent !== request) place.textContent = request;
  }

  // A notice of our own, for what goes through `post`. The next action removes it.
  function notify(sentence, kind = "mc-notice") {
    $("#file-notice")?.remove();
    if (!sentence) return;
    const notice = Object.assign(document.createElement("div"), { id: "file-notice", className: kind, role: "alert" });
    notice.textContent = sentence;
    $("#composer").before(notice);
  }

  async function copy(id, button) {
    const { text } = await (await post("message", { id: Number(id) })).json();
    await writeClipboard(text);
    button.classList.add("mc-done");
    setTimeout(() => button.classList.remove("mc-done"), 1200);
  }

  const local = { copy, thinking: () => act("thinking", state.thinking !== "on") };

  function valueOf(field) {
    return [field.name, field.type === "checkbox" ? field.checked : field.value];
  }

  function submit(form) {
    act(form.dataset.submit, Object.fromEntries([...form.querySelectorAll("[name]")].map(valueOf)));
  }

  let searchTimer;
  document.addEventListener("input", ({ target }) => {
    if (target === box()) {
      countSoon();
      tell("draft", target.value);
    }
    if (target.form?.matches("[data-live]")) {
      clearTimeout(searchTimer);
      searchTimer = setTimeout(submit, SEARCH_DELAY, target.form);
    }
  });
  document.addEventListener("change", ({ target }) => {
    if (target.form?.matches("[data-each]")) act(target.form.dataset.submit, Object.fromEntries([valueOf(target)]));
  });
  document.addEventListener("submit", (event) => {
    if (!event.target.dataset.submit) return;
    event.preventDefault();
    submit(event.target);
  });
  document.addEventListener("click", async ({ target }) => {
    const control = target.closest("[data-act], #chat button[class*=mc-do-]");
    if (!control) return;
    const [, action = control.dataset.act, value = control.dataset.value] = /mc-do-(\w+)-(\d+)/.exec(control.className) ?? [];
    notify("");
    if (action === "earlier") meteredChat.keepPlace();
    if (action === "retry") meteredChat.toNewest();
    if (!(action in local)) return act(action, value);
    try {
      await local[action](value, control);
    } catch (error) {
      notify(error.message);
    }
  });

  // A double Enter or click would send the text twice, or land on Stop as it takes the place of Send.
  function dropRepeat(event) {
    const sends = event.key === "Enter" ? event.target === box() && !event.shiftKey : !event.key && event.target.closest("#send");
    const pending = sent === box()?.value && performance.now() - sentAt < REPEAT_DELAY;
    if ((sends && pending) || (event.detail > 1 && event.target.closest("#send, #stop"))) {
      event.preventDefault();
      event.stopPropagation();
    } else if (sends) {
      [sent, sentAt] = [box().value, performance.now()]; // Gradio calls `sending` only a screen frame later
    }
  }
  for (const name of ["keypress", "click"]) document.addEventListener(name, dropRepeat, true);

  // Gradio reloads the page by itself once a lost server is back.
  addEventListener("pagehide", () => box()?.value && sessionStorage.setItem(DRAFT_KEY, box().value));

  function follow(now) {
    const before = state;
    state = now;
    sentAt = -Infinity;
    markReady();
    document.body.classList.toggle("mc-running", Boolean(now.running));
    $("#thinking").hidden = !now.thinking;
    $("#thinking").ariaChecked = now.thinking === "on";
    if (now.language !== (before.language ?? "en")) trigger("select", { language: now.language });
    if (now.language !== before.language) {
      document.documentElement.lang = now.language;
      $(".mc-attach").textContent = now.attach;
      $("#thinking").textContent = now.think;
    }
    if (now.session !== before.session) {
      sessionStorage[SESSION_KEY] = now.session;
      meteredChat.toNewest();
    }

    // The box is emptied only once the message is stored, so a refusal or a lost connection loses nothing.
    const accepted = now.accepted && now.accepted !== before.accepted;
    if (accepted && sent !== null && box().value.startsWith(sent)) setBox(box().value.slice(sent.length));
    if (accepted) sent = null;
    if (before.editing && !now.editing) {
      setBox(setAside + (accepted ? box().value : ""));
      setAside = "";
    }
    if (now.restore && now.restore !== before.restore) {
      if (now.editing && !before.editing) setAside = box().value;
      setBox(now.editing ? now.restoreText : [now.restoreText, box().value].filter(Boolean).join("\n"));
      box().focus();
    }
    const keys = ["session", "revision", "language", "editing", "running"];
    if (!now.running && keys.some((key) => now[key] !== before[key])) countSoon();
    if (!before.session && sessionStorage[DRAFT_KEY]) {
      setBox(sessionStorage[DRAFT_KEY] + box().value);
      sessionStorage.removeItem(DRAFT_KEY);
    }
    tell("state", now, before);
  }

  return {
    act,
    post,
    notify,
    ready,
    recount: countSoon,
    state: () => state,
    // A `data-act` that the browser handles by itself. What it throws is shown.
    local: (action, handler) => (local[action] = handler),
    // A send waits for the promises that the listeners to "sending" return.
    on: (event, listener) => listeners[event].push(listener),

    connect(element, gradioTrigger, watch) {
      trigger = gradioTrigger;
      const read = () => element.firstElementChild && follow({ ...element.firstElementChild.dataset });
      watch("value", read);
      read();
    },

    // Gradio patches the panel in place, so a field that was typed in would keep its old value.
    watchPanel(element, watch) {
      const keys = new WeakMap();
      let opened = "usage";
      let refused = false;
      watch("value", () => {
        const { panel } = element.querySelector("[data-panel]").dataset;
        const refusal = element.querySelector(".mc-notice");
        // On a phone the panel lies below the first screen.
        if (panel !== opened) element.scrollIntoView({ block: "nearest" });
        refusal?.scrollIntoView({ block: "nearest" });
        opened = panel;
        if ($(".mc-request")) countSoon();
        showRequest();
        // A refused text stays to be mended; a refused choice goes back.
        for (const option of refusal ? element.querySelectorAll("option") : []) option.selected = option.defaultSelected;
        for (const form of element.querySelectorAll("form")) {
          const forgiven = refused && !refusal && form.matches("[data-each]");
          if (keys.get(form) === form.dataset.key && !forgiven) continue;
          const typing = keys.has(form) && form.matches("[data-each]") && form.contains(document.activeElement);
          const field = typing && document.activeElement.matches("[inputmode], textarea") && document.activeElement;
          const typed = field && field.value;
          keys.set(form, form.dataset.key);
          form.reset();
          if (field) field.value = typed;
          form.querySelector("[data-focus]")?.select();
        }
        refused = Boolean(refusal);
        for (const time of element.querySelectorAll("time")) {
          const style = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" };
          time.textContent = new Date(time.dateTime).toLocaleString(state.language, style);
        }
        tell("panel", panel, element);
      });
    },

    // All tabs share what the browser keeps, but a reload should bring back this tab's own session.
    resumed: (kept) => ({ ...kept, session: sessionStorage[SESSION_KEY] ?? kept?.session }),

    async sending(text) {
      sent = text;
      await Promise.all(tell("sending"));
      notify("");
      meteredChat.toNewest();
      return text;
    },
  };
})();
