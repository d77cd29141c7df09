// Keeps the newest message in view, unless the reader has scrolled up.
(() => {
  const NEAR = 24;
  let pinned = true;
  let fromEnd = null; // set while earlier messages load
  let lastTop = 0;
  let log;

  function settle() {
    if (!log) return;
    if (fromEnd !== null) log.scrollTop = log.scrollHeight - fromEnd;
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

  const finder = new MutationObserver(() => {
    log = gradioParts.chatLog();
    if (!log) return;
    finder.disconnect();
    new MutationObserver(observe).observe(log, { childList: true });
    observe();
    log.addEventListener("scroll", () => {
      const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < NEAR;
      if (atEnd || log.scrollTop < lastTop) pinned = atEnd;
      lastTop = log.scrollTop;
    });
    for (const name of ["wheel", "touchstart", "pointerdown", "keydown"]) {
      log.addEventListener(name, () => (fromEnd = null), { passive: true });
    }
  });
  finder.observe(document.documentElement, { childList: true, subtree: true });

  meteredChat.toNewest = () => {
    [pinned, fromEnd, lastTop] = [true, null, 0];
    settle();
  };
  meteredChat.keepPlace = () => {
    [pinned, fromEnd] = [false, log.scrollHeight - log.scrollTop];
  };
})();
