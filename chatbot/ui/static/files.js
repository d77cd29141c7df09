// Attach, import and export.
(() => {
  const EXTENSIONS = { json: "json", markdown: "md", csv: "csv" };
  const { act, local, notify, post, ready, state } = meteredChat;

  async function upload(input) {
    const files = [...input.files];
    const importing = Boolean(input.closest("#import"));
    const faults = [];
    await ready;
    notify(state().reading, "mc-phase");
    for (const file of files) {
      try {
        const response = await post(importing ? "import" : "attach", file, `?name=${encodeURIComponent(file.name)}`);
        if (importing) act("open_session", (await response.json()).session);
        else act("redraw");
      } catch (error) {
        faults.push(error.message);
      }
    }
    input.value = "";
    notify(faults.join(" "));
  }

  async function download(form) {
    const link = document.createElement("a");
    link.href = URL.createObjectURL(await (await post("export", { form })).blob());
    link.download = `metered-chat-${new Date().toISOString().slice(0, 10)}.${EXTENSIONS[form]}`;
    link.click();
    setTimeout(URL.revokeObjectURL, 60_000, link.href);
  }

  local("attach", () => document.querySelector("#attach input").click());
  local("import", () => document.querySelector("#import input").click());
  local("export", download);
  document.addEventListener("change", ({ target }) => {
    if (target.matches("#attach input, #import input")) upload(target);
  });
})();
