// Joins the page's plain controls to the server. The server draws everything; this holds only the draft.
window.meteredChat = (() => {
  const DRAFT_DELAY = 120;
  const SEARCH_DELAY = 250;
  const EXTENSIONS = { json: "json", markdown: "md", csv: "csv" };
  const $ = (selector) => document.querySelector(selector);
  const box = () => $("#message textarea");

  let trigger;
  let state = {};
  let sent = null; // the text of the last send, until the server has stored it
  let setAside = ""; // the draft, while an earlier message is being edited
  let markReady;
  const ready = new Promise((resolve) => (markReady = resolve));

  const act = (action, value) => trigger("submit", { action, value });

  function setBox(text) {
    box().value = text;
    box().dispatchEvent(new Event("input", { bubbles: true }));
  }

  function warn(sentence) {
    $("#draft-cost .mc-warning").textContent = sentence;
  }

  async function post(route, body, query = "") {
    await ready;
    const headers = { "X-Session": state.session, "X-Visitor": state.visitor, "Accept-Language": state.language };
    const request = { method: "POST", headers, body: body instanceof Blob ? body : JSON.stringify(body) };
    const response = await fetch(`page/${route}${query}`, request).catch(() => null);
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
      const draft = await (await post("draft", { text: box().value, replaces: Number(state.editing) || null })).json();
      const line = $("#draft-cost [data-tokens]");
      line.dataset.tokens = draft.tokens;
      line.textContent = draft.line;
      warn(draft.warning);
    } catch (error) {
      warn(error.message);
    }
    counting = false;
    if (stale) count();
  }

  // A notice of our own, for what goes through `post`. The next action removes it.
  function notify(sentence, kind = "mc-notice") {
    $("#file-notice")?.remove();
    if (!sentence) return;
    const notice = Object.assign(document.createElement("div"), { id: "file-notice", className: kind, role: "alert" });
    notice.textContent = sentence;
    $("#composer").before(notice);
  }

  async function upload(input) {
    const files = [...input.files];
    const importing = Boolean(input.closest("#import"));
    const faults = [];
    await ready;
    notify(state.reading, "mc-phase");
    for (const file of files) {
      try {
        const response = await post(importing ? "import" : "attach", file, `?name=${encodeURIComponent(file.name)}`);
        if (importing) act("open", (await response.json()).session);
        else act("redraw");
      } catch (error) {
        faults.push(error.message);
      }
    }
    input.value = "";
    notify(faults.join(" "));
  }

  async function download(form) {
    const link = document.createElement("a");
    link.href = URL.createObjectURL(await (await post("export", { form })).blob());
    link.download = `metered-chat-${new Date().toISOString().slice(0, 10)}.${EXTENSIONS[form]}`;
    link.click();
    setTimeout(URL.revokeObjectURL, 60_000, link.href);
  }

  async function copy(id, button) {
    const { text } = await (await post("message", { id: Number(id) })).json();
    await writeClipboard(text);
    button.classList.add("mc-done");
    setTimeout(() => button.classList.remove("mc-done"), 1200);
  }

  const local = {
    attach: async () => $("#attach input").click(),
    import: async () => $("#import input").click(),
    thinking: async () => act("thinking", state.thinking !== "on"),
    export: download,
    copy,
  };

  function valueOf(field) {
    return [field.name, field.type === "checkbox" ? field.checked : field.value];
  }

  function submit(form) {
    act(form.dataset.submit, Object.fromEntries([...form.querySelectorAll("[name]")].map(valueOf)));
  }

  let searchTimer;
  document.addEventListener("input", ({ target }) => {
    if (target === box()) countSoon();
    if (target.form?.matches("[data-live]")) {
      clearTimeout(searchTimer);
      searchTimer = setTimeout(submit, SEARCH_DELAY, target.form);
    }
  });
  document.addEventListener("change", ({ target }) => {
    if (target.matches("#attach input, #import input")) upload(target);
    if (target.form?.matches("[data-each]")) act(target.form.dataset.submit, Object.fromEntries([valueOf(target)]));
  });
  document.addEventListener("submit", (event) => {
    if (!event.target.dataset.submit) return;
    event.preventDefault();
    submit(event.target);
  });
  document.addEventListener("click", ({ target }) => {
    const control = target.closest("[data-act]");
    if (!control) return;
    const { act: action, value } = control.dataset;
    notify("");
    if (action === "earlier") meteredChat.keepPlace();
    if (action === "retry") meteredChat.toNewest();
    if (action in local) local[action](value, control).catch((error) => notify(error.message));
    else act(action, value);
  });

  function follow(now) {
    const before = state;
    state = now;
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
    if (now.session !== before.session) meteredChat.toNewest();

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
  }

  return {
    connect(element, gradioTrigger, watch) {
      trigger = gradioTrigger;
      const read = () => element.firstElementChild && follow({ ...element.firstElementChild.dataset });
      watch("value", read);
      read();
    },

    // Gradio patches the panel in place, so a field that was typed in would keep its old value.
    watchPanel(element, watch) {
      const keys = new WeakMap();
      watch("value", () => {
        for (const form of element.querySelectorAll("form")) {
          if (keys.get(form) === form.dataset.key) continue;
          const typing = keys.has(form) && form.matches("[data-each]") && form.contains(document.activeElement);
          const field = typing && document.activeElement.matches("[inputmode], textarea") && document.activeElement;
          const typed = field && field.value;
          keys.set(form, form.dataset.key);
          form.reset();
          if (field) field.value = typed;
          form.querySelector("[data-focus]")?.select();
        }
        for (const time of element.querySelectorAll("time")) {
          const style = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" };
          time.textContent = new Date(time.dateTime).toLocaleString(state.language, style);
        }
      });
    },

    sending(text) {
      sent = text;
      notify("");
      meteredChat.toNewest();
      return text;
    },
  };
})();
