// Keeps the newest message in view, unless the reader has scrolled up.
(() => {
  const NEAR = 24;
  let pinned = true;
  let anchor = null; // a turn to hold in place while earlier messages load above it and a reply grows below
  let lastTop = 0;
  let log;

  const turnAt = (turn) => log.querySelector(`.mc-turn-${turn}`);
  const heightOf = (element) => element.getBoundingClientRect().top - log.getBoundingClientRect().top;

  function settle() {
    if (!log?.querySelector(".mc-actions")) return; // the welcome is read from its top
    const held = anchor && turnAt(anchor.turn);
    if (held) log.scrollTop += heightOf(held) - anchor.height;
    else if (pinned && log.scrollTop >= Math.min(lastTop, log.scrollHeight - log.clientHeight) - 1) log.scrollTop = log.scrollHeight;
    else return;
    lastTop = log.scrollTop;
  }

  // Runs after layout and before paint, so following costs no extra layout.
  const sizes = new ResizeObserver(settle);
  function observe() {
    sizes.disconnect();
    for (const element of [log, ...log.children]) sizes.observe(element);
  }

  chatLogDrawn.then((drawn) => {
    log = drawn;
    new MutationObserver(observe).observe(log, { childList: true });
    observe();
    log.addEventListener("scroll", () => {
      const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < NEAR;
      if (!anchor && (atEnd || log.scrollTop < lastTop)) pinned = atEnd;
      lastTop = log.scrollTop;
    });
    for (const name of ["wheel", "touchstart", "pointerdown", "keydown"]) {
      log.addEventListener(name, () => (anchor = null), { passive: true });
    }
    // A fold is read from its top. While a reply runs, one is opened to watch it grow.
    const unfolding = ({ target }) => foldTitleAt(target) && !meteredChat.state().running && (pinned = false);
    for (const name of ["click", "keydown"]) log.addEventListener(name, unfolding, { capture: true });
  });

  function toNewest() {
    [pinned, anchor, lastTop] = [true, null, 0];
    settle();
  }

  // On a phone the controls in the panel lie below the first screen.
  const showChat = () => document.querySelector("#top").scrollIntoView({ block: "nearest" });

  const { act, local, on } = meteredChat;
  on("acting", (action) => ["send", "retry", "example"].includes(action) && toNewest());
  on("state", (now, before) => now.session !== before.session && toNewest());
  on("state", (now, before) => {
    if (!now.accepted || now.accepted === before.accepted) return;
    showChat();
    document.querySelector("#composer").scrollIntoView({ block: "nearest" }); // an open keyboard leaves less room
    toNewest(); // an edit shortens the chat for a moment, which would pass for the reader scrolling up
  });
  let opened; // the tabs share one scrolling element
  on("panel", (panel, element) => {
    if (panel !== opened) element.querySelector("[data-panel]").scrollTop = 0;
    opened = panel;
  });
  for (const action of ["open_session", "new_chat", "choose_model"]) local(action, async (value) => (await act(action, value)) && showChat());
  local("earlier", () => {
    const first = log.querySelector("[class*=mc-turn-]");
    [pinned, anchor] = [false, first && { turn: /mc-turn-(\d+)/.exec(first.className)[1], height: heightOf(first) }];
    return act("earlier");
  });
  local("reveal", async (turn) => {
    if (!(await act("reveal", turn))) return;
    [pinned, anchor] = [false, { turn: Number(turn), height: log.clientHeight / 3 }];
    settle();
    showChat();
  });
})();
