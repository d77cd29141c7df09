// The Spending panel's download, and the draft's price while a reply grows.
(() => {
  const GROWING_DELAY = 1000;
  const { $, download, local, on, post, recount } = meteredChat;

  local("spending_sheet", async () => {
    const { first, last, zone } = $("#spending").dataset;
    await download(await post("spending", { first, last, zone }), `spending-${first}-${last}.csv`);
  });

  let timer;
  on("state", (now, before) => now.running && !before.running && recount());
  on("priced", (draft) => {
    $("#draft-cost").title = draft.caveats;
    clearTimeout(timer);
    if (draft.growing && draft.line) timer = setTimeout(recount, GROWING_DELAY);
  });
})();
