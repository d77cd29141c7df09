// Joins the page's plain controls to the server, which draws everything.
window.meteredChat = (() => {
  const POLL_DELAY = 700;
  const NUDGE_DELAY = 3000;
  const GIVE_UP_DELAY = 60_000;
  const VISITOR_KEY = "metered-chat-visitor";
  const $ = (selector) => document.querySelector(selector);
  const randomId = () => Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");

  const zone = () => `${-new Date().getTimezoneOffset()} ${Intl.DateTimeFormat().resolvedOptions().timeZone}`;

  let trigger;
  let state = {};
  let markReady;
  const ready = new Promise((resolve) => (markReady = resolve));
  const listeners = { state: [], draft: [], priced: [], panel: [], sending: [], acting: [] };
  const tell = (event, ...values) => listeners[event].map((listener) => listener(...values));
  const local = {};

  // What this browser tab keeps across a reload.
  const kept = {
    get: (name) => JSON.parse(sessionStorage.getItem(`metered-chat.${name}`)),
    set(name, value) {
      try {
        sessionStorage.setItem(`metered-chat.${name}`, JSON.stringify(value));
      } catch {} // past the browser's quota; the text is still on the page
    },
  };

  // Made before any tab asks the server, so that tabs opened together in a new browser are one visitor.
  if (!localStorage.getItem(VISITOR_KEY)) localStorage.setItem(VISITOR_KEY, randomId());

  // Actions go one at a time, each once the last is drawn, so a setting is saved before the send that follows it.
  let last = { done: ready };
  let awaited = null;
  let seen = null; // the last question on show, as of the actions that wait
  function act(action, value, field) {
    const key = JSON.stringify([action, value]);
    if (key === last.key && action !== "redraw") return last.done;
    if (!last.key) seen = state.seen;
    const mine = (last = { key, done: last.done.then(() => perform({ action, value, field, seen, id: randomId() })) });
    mine.done.then(() => (mine.key = null));
    return mine.done;
  }

  // Resolves to whether the server took it.
  function perform(asked) {
    return new Promise((resolve) => {
      // Gradio misses an answer that comes just as its stream closes; any later event collects it.
      const nudges = setInterval(catchUp, NUDGE_DELAY);
      const deadline = setTimeout(() => awaited.end(false), GIVE_UP_DELAY);
      const end = (taken) => {
        clearInterval(nudges);
        clearTimeout(deadline);
        awaited = null;
        if (taken) seen = state.seen;
        resolve(taken);
      };
      awaited = { id: asked.id, end };
      trigger("submit", asked);
    });
  }

  let pollTimer;
  function catchUp() {
    clearTimeout(pollTimer);
    if (state.session) trigger("submit", { action: "catch_up" });
  }
  // Shown, a tab learns what the others did. Hidden, it gives up its connection.
  document.addEventListener("visibilitychange", () => (!document.hidden || state.busy) && catchUp());
  addEventListener("focus", catchUp);

  async function post(route, body, query = "", session = null) {
    await ready;
    const headers = { "X-Session": session ?? state.session, "X-Visitor": state.visitor, "Accept-Language": state.language };
    const options = { method: "POST", headers, body: body instanceof Blob ? body : JSON.stringify(body) };
    const response = await fetch(`page/${route}${query}`, options).catch(() => null);
    if (response?.ok) return response;
    throw new Error(await reasonOf(response));
  }

  async function reasonOf(response) {
    return (await response?.json().catch(() => null))?.detail ?? state.offline;
  }

  async function download(response, name) {
    const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(await response.blob()), download: name });
    link.click();
    setTimeout(URL.revokeObjectURL, 60_000, link.href);
  }

  // A notice of our own, for what the server could not draw. The next action removes it.
  function notify(sentence, kind = "mc-notice") {
    $("#file-notice")?.remove();
    if (!sentence) return;
    const notice = Object.assign(document.createElement("div"), { id: "file-notice", className: kind, role: "alert" });
    notice.textContent = sentence;
    $("#composer").before(notice);
  }

  async function run(action, value, control) {
    notify("");
    tell("acting", action, value, control);
    try {
      await (Object.hasOwn(local, action) ? local[action](value, control) : act(action, value));
    } catch (error) {
      notify(error.message);
    }
  }

  // With a keyboard, a control that is redrawn away must leave the focus somewhere near.
  let focusWatcher;
  function keepFocus(control) {
    const inPanel = control.closest("#panel");
    focusWatcher?.disconnect();
    focusWatcher = new MutationObserver(() => {
      if (document.activeElement === control) return;
      focusWatcher.disconnect();
      if (document.activeElement === document.body && !control.isConnected) (inPanel ? $("#panel [role=tabpanel]") : gradioParts.messageBox()).focus();
    });
    focusWatcher.observe($("#layout"), { childList: true, subtree: true });
  }

  document.addEventListener("click", ({ target, detail }) => {
    const control = target.closest("[data-act], #chat button[class*=mc-do-]");
    if (!control) return;
    const [, action = control.dataset.act, value = control.dataset.value] = /mc-do-(\w+)-(\d+)/.exec(control.className) ?? [];
    // The second click of a double one would land on whatever has taken the control's place. Arrows are for stepping.
    if (detail > 1 && !control.matches(".mc-previous_version, .mc-next_version")) return;
    if (!detail) keepFocus(control);
    run(action, value, control);
  });

  let newest = 0;
  function follow(now) {
    // Two events' frames can cross on the way. Another server's clock may also be behind, so ask only once.
    const overtaken = Number(now.epoch) < newest;
    newest = overtaken ? 0 : Number(now.epoch);
    if (overtaken) return catchUp();
    const before = state;
    state = now;
    markReady();
    document.documentElement.lang = now.language;
    document.body.classList.toggle("mc-running", Boolean(now.running));
    if (now.language !== (before.language ?? "en")) trigger("select", { language: now.language });
    kept.set("place", { session: now.session, editing: Number(now.editing) || null });
    clearTimeout(pollTimer);
    if (now.behind && !document.hidden) pollTimer = setTimeout(catchUp, POLL_DELAY);
    tell("state", now, before);
    if (awaited && now.done === awaited.id) awaited.end(!now.refused);
  }

  return {
    $,
    act,
    catchUp,
    download,
    kept,
    notify,
    post,
    randomId,
    ready,
    run,
    tell,
    state: () => state,
    // A `data-act` that the browser handles by itself. What it throws is shown.
    local: (action, handler) => (local[action] = handler),
    // A send waits for the promises that the listeners to "sending" return.
    on: (event, listener) => listeners[event].push(listener),
    // Not in line with the other actions: nothing may hold it up.
    stop: () => trigger("submit", { action: "stop" }),

    connect(element, gradioTrigger, watch) {
      trigger = gradioTrigger;
      const read = () => element.firstElementChild && follow({ ...element.firstElementChild.dataset });
      watch("value", read);
      read();
    },

    // All tabs share what the browser keeps, but a reload should bring back this tab's own session.
    resumed: (shared) => ({ visitor: localStorage.getItem(VISITOR_KEY), ...shared, ...kept.get("place"), hidden: document.hidden, zone: zone() }),

    // The server would not take an event.
    async turnedAway(response) {
      notify(await reasonOf(response));
      awaited?.end(false);
      if (state.behind) pollTimer = setTimeout(catchUp, NUDGE_DELAY);
    },
  };
})();
