// The Spending panel's download, and the draft's price while a reply grows.
(() => {
  const GROWING_DELAY = 1000;
  const { local, on, post, recount } = meteredChat;

  local("spending_sheet", async () => {
    const { first, last, zone } = document.querySelector("#spending").dataset;
    const link = document.createElement("a");
    link.href = URL.createObjectURL(await (await post("spending", { first, last, zone })).blob());
    link.download = `spending-${first}-${last}.csv`;
    link.click();
    setTimeout(URL.revokeObjectURL, 60_000, link.href);
  });

  let timer;
  on("state", (now, before) => now.running && !before.running && recount());
  on("priced", (draft) => {
    document.querySelector("#draft-cost").title = draft.caveats;
    clearTimeout(timer);
    if (draft.growing && draft.line) timer = setTimeout(recount, GROWING_DELAY);
  });
})();
