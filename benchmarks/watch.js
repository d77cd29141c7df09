// Notes when a reply's marks reach the page, and counts the screen frames in which it grew.
(replies) => {
  const seen = {};
  let length = 0;
  let frames = 0;
  let painting = false;
  let wake = () => {};
  const now = () => performance.timeOrigin + performance.now();

  new MutationObserver(() => {
    const shown = document.querySelectorAll(replies);
    const text = shown[shown.length - 1]?.textContent ?? "";
    if (text.length !== length && !painting) {
      painting = true;
      requestAnimationFrame(() => ((painting = false), frames++));
    }
    length = text.length;
    for (const mark of text.match(/(FIRST|LAST|END)\d+Z/g) ?? []) seen[mark] ??= { time: now(), frames };
    wake();
  }).observe(document, { subtree: true, childList: true, characterData: true });

  const note = (event) => (bench.acted = performance.timeOrigin + event.timeStamp);
  addEventListener("keydown", (event) => event.key === "Enter" && note(event), true);
  addEventListener("pointerdown", note, true);

  window.bench = {
    acted: performance.timeOrigin, // the last Enter or click, or else the start of the page's load
    forget: (mark) => delete seen[mark],
    until: (mark) =>
      new Promise((resolve) => {
        wake = () => seen[mark] && resolve({ ...seen[mark], acted: bench.acted });
        wake();
      }),
  };
}
