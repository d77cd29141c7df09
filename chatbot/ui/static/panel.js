// The panel's forms. What is typed in one stays, through redraws and reloads, until the server has taken it.
// A form with `data-each` saves each field as it changes, and one with `data-live` is sent as it is typed in.
(() => {
  const LIVE_DELAY = 250;
  const { $, act, kept, local, on, state, tell } = meteredChat;

  const unsaved = kept.get("unsaved") ?? {};
  const isText = (field) => field.matches("textarea, input:not([type]), input[type=text], input[type=url]");
  const isKept = (field) => field.form?.matches("#panel [data-submit]:not([data-live])") && isText(field);
  const placeOf = ({ form, name }) => [state().session, form.dataset.submit, form.dataset.for, name].join(" ");
  const valueOf = (field) => [field.name, field.type === "checkbox" ? field.checked : field.value];
  const keptIn = (part) => [...part.querySelectorAll("[name]")].filter(isKept);

  function remember(field) {
    const { form, name, value } = field;
    // A field called `seen` names what is being edited. It stays as it was when the typing began.
    const seen = unsaved[placeOf(field)]?.seen ?? form.elements.seen?.value;
    const savedBy = form.matches("[data-each]") ? form.dataset.submit : null;
    unsaved[placeOf(field)] = { session: state().session, name, value, seen, savedBy };
    if (value === field.defaultValue && !savedBy) delete unsaved[placeOf(field)];
    paint();
  }

  function forget(places) {
    for (const place of places) delete unsaved[place];
    paint();
  }

  // Gradio patches the panel in place, so a field that was once typed in no longer follows its markup.
  function paint() {
    kept.set("unsaved", unsaved);
    const fields = keptIn($("#panel"));
    for (const field of fields) {
      const value = unsaved[placeOf(field)]?.value ?? field.defaultValue;
      if (field.value !== value) field.value = value;
      field.ariaInvalid = $(`#panel [data-refused="${CSS.escape(field.name)}"]`) ? "true" : null;
    }
    const edited = fields.some((field) => field.matches("textarea") && unsaved[placeOf(field)]?.savedBy === null);
    document.body.classList.toggle("mc-edited", edited);
  }

  function reset(field) {
    if (field.matches("select")) for (const option of field.options) option.selected = option.defaultSelected;
    else if (field.matches("[type=checkbox], [type=radio]")) field.checked = field.defaultChecked;
    else if (field.matches("input:not([type=hidden]), textarea")) field.value = field.defaultValue;
  }

  async function save(place) {
    const { name, value, savedBy } = unsaved[place];
    if ((await act(savedBy, { [name]: value }, name)) && unsaved[place]?.value === value) forget([place]);
  }

  const waiting = () => Object.keys(unsaved).filter((place) => unsaved[place].savedBy && unsaved[place].session === state().session);
  const saveAll = () => Promise.all(waiting().map(save));

  async function submit(form) {
    const values = Object.fromEntries([...form.querySelectorAll("[name]:not([type=radio]:not(:checked))")].map(valueOf));
    const edits = keptIn(form).map((field) => [placeOf(field), unsaved[placeOf(field)]]).filter(([, edit]) => edit);
    for (const [, edit] of edits) {
      if (edit.seen !== undefined) values.seen = edit.seen;
      delete edit.seen; // once told that it has changed, the user may save over it
    }
    if (await act(form.dataset.submit, values)) forget(edits.filter(([place, edit]) => unsaved[place] === edit).map(([place]) => place));
  }

  let liveTimer;
  document.addEventListener("input", ({ target }) => {
    if (isKept(target)) remember(target);
    if (target.form?.matches("[data-live]")) {
      clearTimeout(liveTimer);
      liveTimer = setTimeout(submit, LIVE_DELAY, target.form);
    }
  });
  document.addEventListener("change", async ({ target }) => {
    if (!target.form?.matches("[data-each]")) return;
    // A refused text stays to be mended; a refused choice goes back.
    if (isKept(target)) unsaved[placeOf(target)] && save(placeOf(target));
    else if (!(await act(target.form.dataset.submit, Object.fromEntries([valueOf(target)])))) reset(target);
  });
  document.addEventListener("submit", (event) => {
    if (!event.target.dataset.submit) return;
    event.preventDefault();
    submit(event.target);
  });
  document.addEventListener("reset", ({ target }) => forget(keptIn(target).map(placeOf)));

  document.addEventListener("keydown", ({ target, key, isComposing }) => {
    if (key === "Escape" && !isComposing) target.closest("#panel .mc-item")?.querySelector("[data-act=cancel]")?.click();
    const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (!step || !target.matches("#panel [role=tab]")) return;
    const tabs = [...target.parentElement.children];
    const next = tabs.at((tabs.indexOf(target) + step) % tabs.length);
    next.focus();
    next.click();
  });

  local("discard", () => {
    forget([...waiting(), ...keptIn($("#panel")).map(placeOf)]);
    return act("discard");
  });
  on("sending", saveAll);
  on("state", (now, before) => now.session !== before.session && saveAll());

  meteredChat.watchPanel = (element, watch) => {
    const keys = new WeakMap();
    let opened = "usage";
    let refusal = "";
    // On a phone the panel lies below the first screen.
    const show = () => element.scrollIntoView({ block: "nearest" });
    on("acting", (action, value) => ({ panel: value, open_models: "models" })[action] === opened && show());
    watch("value", () => {
      const { panel } = element.querySelector("[data-panel]").dataset;
      const refused = element.querySelector(".mc-refusal");
      if (panel !== opened) show();
      if (refused.textContent && refused.textContent !== refusal) refused.scrollIntoView({ block: "nearest" });
      [opened, refusal] = [panel, refused.textContent];
      paint();
      for (const form of element.querySelectorAll("form")) {
        if (keys.get(form) === form.dataset.key) continue;
        keys.set(form, form.dataset.key);
        [...form.elements].filter((field) => !isKept(field)).forEach(reset);
        form.querySelector("[data-focus]")?.select();
      }
      for (const time of element.querySelectorAll("time")) {
        const moment = new Date(time.dateTime);
        const rest = moment.getFullYear() === new Date().getFullYear() ? { hour: "2-digit", minute: "2-digit" } : { year: "numeric" };
        time.textContent = moment.toLocaleString(state().language, { month: "short", day: "numeric", ...rest });
      }
      tell("panel", panel, element);
    });
  };
})();
