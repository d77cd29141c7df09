// The Memory tab: what the draft would recall, and progress while recall by meaning gets ready.
(() => {
  const PROGRESS_MS = 1500;
  let recalled = 0;

  function showRecalled() {
    const row = document.querySelector('.mc-parts [data-part="recalled"]');
    if (row && !document.body.classList.contains("mc-running")) row.textContent = recalled.toLocaleString("en");
  }

  meteredChat.on("priced", (draft) => {
    recalled = draft.recalled ?? 0;
    showRecalled();
  });
  meteredChat.on("panel", showRecalled);
  setInterval(() => {
    if (!document.hidden && document.querySelector("[data-recall] progress")) meteredChat.catchUp();
  }, PROGRESS_MS);
})();
