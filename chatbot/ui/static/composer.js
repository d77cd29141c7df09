// The message box and the buttons around it. Nothing typed leaves the box until the server has stored it.
(() => {
  const { $, act, kept, local, notify, on, post, run, state, stop, tell } = meteredChat;
  const box = gradioParts.messageBox;
  const joined = (...texts) => texts.filter(Boolean).join("\n");
  const textOf = async (id) => (await (await post("message", { id: Number(id) })).json()).text;

  let sent = null; // the text of the last send, until the server has stored it
  let sending = false;
  let restoring; // a message's text is on its way to the box
  let undone; // the question that Undo put into the box, with the box's text before and after
  let edit = { original: "", setAside: "" }; // the earlier message that is being edited, and the draft meanwhile

  function setBox(text) {
    box().value = text;
    box().dispatchEvent(new Event("input", { bubbles: true }));
  }

  // On a touch screen that would raise the keyboard over the reply.
  function focusBox() {
    if (!matchMedia("(pointer: coarse)").matches) box().focus();
  }

  local("send", async () => {
    if (sending || (state().running && !box().value)) return;
    sending = true;
    const { session } = state();
    try {
      if (restoring) await restoring;
      sent = box().value;
      await Promise.all(tell("sending"));
      if (state().session === session) await act("send", sent);
    } finally {
      sending = false;
    }
  });
  local("stop", stop);
  local("thinking", () => act("thinking", state().thinking !== "on"));
  local("cancel_edit", () => {
    setBox(edit.original);
    return act("cancel_edit");
  });
  local("switch", async (id) => {
    if ((await act("switch", id)) && id === undone?.id && box().value === undone.text) setBox(undone.draft);
  });
  local("copy", async (id, button) => {
    await writeClipboard(await textOf(id));
    button.classList.add("mc-done");
    setTimeout(() => button.classList.remove("mc-done"), 1200);
  });

  // Unlike keydown, keypress does not fire for the Enter that confirms an input method's candidate.
  function sendOnEnter(event) {
    if (event.target !== box() || event.key !== "Enter" || event.shiftKey) return;
    event.preventDefault();
    run("send");
  }
  document.addEventListener("keypress", sendOnEnter, true);

  document.addEventListener("click", ({ target, detail }) => {
    const button = target.closest("#send, #stop, #clear");
    const example = exampleAt(target);
    if (!button && !example) return;
    focusBox();
    // The second click of a double one would land on Stop as it takes the place of Send.
    if (detail < 2) run(example ? "example" : button.id, example);
  });

  document.addEventListener("input", ({ target }) => target === box() && tell("draft", target.value));

  // Gradio reloads the page by itself once a lost server is back, and a phone discards hidden tabs.
  const keep = () => state().session && kept.set("draft", { text: box().value, edit });
  addEventListener("pagehide", keep);
  document.addEventListener("visibilitychange", keep);

  function followText(now, before) {
    if (now.accepted && now.accepted !== before.accepted && sent !== null && box().value.startsWith(sent)) {
      setBox(box().value.slice(sent.length));
      sent = null;
    }
    const moved = now.editing !== before.editing;
    if (moved && before.editing) {
      setBox(joined(edit.setAside, box().value !== edit.original && box().value));
      edit = { original: "", setAside: "" };
    }
    if (!now.restore || now.restore === before.restore || (now.editing && !moved)) return;
    restoring = putBack(now)
      .catch((error) => notify(error.message))
      .finally(() => (restoring = null));
  }

  async function putBack({ restoreId, editing }) {
    const text = await textOf(restoreId);
    if (editing !== state().editing) return;
    const draft = box().value;
    setBox(editing ? text : joined(text, draft));
    if (editing) edit = { original: box().value, setAside: draft }; // as the box holds it, with its line ends
    else undone = { id: restoreId, draft, text: box().value };
    box().focus();
  }

  on("state", (now, before) => {
    $("#thinking").hidden = !now.thinking;
    $("#thinking").ariaChecked = now.thinking === "on";
    if (now.language !== before.language) {
      $(".mc-attach").textContent = now.attach;
      $("#thinking").textContent = now.think;
      $("#clear").title = now.clearNote;
    }
    if (now.running !== before.running && document.activeElement.matches("#send, #stop")) focusBox();
    if (before.session) return followText(now, before);
    const draft = kept.get("draft");
    edit = draft?.edit ?? edit;
    if (draft?.text) setBox(draft.text + box().value);
    kept.set("draft", null);
  });
})();
