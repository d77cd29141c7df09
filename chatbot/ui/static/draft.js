// Keeps the line under the message box, and the exact request, in step with what is typed.
(() => {
  const DELAY = 120;
  const RETRY_DELAY = 2000;
  const MAX_RETRY_DELAY = 30_000;
  const { on, post, state, tell } = meteredChat;
  const $ = (selector) => document.querySelector(selector);

  let request = "";
  let opening = false; // the request was just asked for, and its place is at the panel's end
  let timer;
  let failures = 0;
  let counting = false;
  let stale = false;

  function countSoon() {
    clearTimeout(timer);
    timer = setTimeout(count, DELAY);
  }

  // One count at a time, and always one more for the last keystroke.
  async function count() {
    stale = counting;
    if (counting) return;
    counting = true;
    const warning = $("#draft-cost .mc-warning");
    try {
      const typed = { text: gradioParts.messageBox().value, replaces: Number(state().editing) || null };
      const draft = await (await post("draft", typed)).json();
      const line = $("#draft-cost [data-tokens]");
      line.dataset.tokens = draft.tokens;
      line.textContent = draft.line;
      warning.textContent = draft.warning;
      tell("priced", draft);
      request = $(".mc-request") ? (await (await post("request", typed)).json()).text : "";
      showRequest();
      failures = 0;
    } catch (error) {
      warning.textContent = error.message;
      // Or a word of a shutdown would still be here once the app is back.
      clearTimeout(timer);
      timer = setTimeout(count, Math.min(MAX_RETRY_DELAY, RETRY_DELAY * 2 ** failures++));
    }
    warnOnce();
    counting = false;
    if (stale) count();
  }

  // The tray, just above the box, may be saying the same.
  function warnOnce() {
    const warning = $("#draft-cost .mc-warning");
    if (warning) warning.hidden = $(".mc-tray").textContent.includes(warning.textContent);
  }

  function showRequest() {
    const place = $(".mc-request");
    if (!place) return;
    if (place.textContent !== request) place.textContent = request;
    if (opening && request) {
      opening = false;
      place.scrollIntoView({ block: "nearest" });
    }
  }

  meteredChat.recount = countSoon;
  on("draft", countSoon);
  on("acting", (action) => (opening = action === "show_request"));
  on("state", (now, before) => {
    const keys = ["session", "revision", "model", "language", "editing", "running"];
    // A top-up or a new day ends a refusal without a change to the session.
    if ($("#draft-cost .mc-warning")?.textContent) keys.push("epoch");
    if (!now.running && keys.some((key) => now[key] !== before[key])) countSoon();
    warnOnce();
  });
  on("panel", () => {
    if ($(".mc-request")) countSoon();
    showRequest();
  });
})();
