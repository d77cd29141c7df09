// The Spending panel's time zone and download, and the draft's price while a reply grows.
(() => {
  const GROWING_DELAY = 1000;
  const { act, local, on, post, recount } = meteredChat;
  const shown = () => document.querySelector("#spending").dataset;
  const here = () => ({ zone: Intl.DateTimeFormat().resolvedOptions().timeZone ?? "", minutes: -new Date().getTimezoneOffset() });

  on("panel", (name) => {
    if (name === "spending" && shown().zone === undefined) act("spending_zone", here());
  });

  local("spending_sheet", async () => {
    const { first, last } = shown();
    const link = document.createElement("a");
    link.href = URL.createObjectURL(await (await post("spending", { first, last, ...here() })).blob());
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
