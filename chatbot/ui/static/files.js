// Attach, import and export.
(() => {
  const { $, act, download, local, notify, on, post, ready, state } = meteredChat;
  const create = (tag, values) => Object.assign(document.createElement(tag), values);

  const uploads = new Set(); // each is a session's id, and a promise of the refusals

  // A file belongs to the chat, and the edit, that was open when it was chosen.
  async function attach(files) {
    await ready;
    const { session, editing, reading } = state();
    const upload = async () => {
      const faults = [];
      for (const file of files) {
        const query = `?${new URLSearchParams({ name: file.name, edit: editing })}`;
        await post("attach", file, query, session).catch((error) => faults.push(error.message));
        if (state().session === session) act("redraw");
      }
      return faults;
    };
    notify(reading, "mc-phase");
    const entry = { session, faults: upload() };
    uploads.add(entry);
    const faults = await entry.faults;
    uploads.delete(entry);
    if (faults.length || !uploads.size) notify(faults.join(" "));
  }

  // Send waits for the files of its message, and is called off if one is refused or the chat changes.
  on("sending", async () => {
    const { session } = state();
    const mine = [...uploads].filter((entry) => entry.session === session);
    const faults = (await Promise.all(mine.map((entry) => entry.faults))).flat();
    if (faults.length || state().session !== session) throw new Error(faults.join(" "));
  });

  async function* linesOf(response) {
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let rest = "";
    for (let part; !(part = await reader.read()).done; ) {
      const lines = (rest + part.value).split("\n");
      rest = lines.pop();
      yield* lines;
    }
  }

  async function importChats(file) {
    await ready;
    const { session, reading, offline } = state();
    notify(reading, "mc-phase");
    let report = {};
    try {
      for await (const line of linesOf(await post("import", file))) {
        report = JSON.parse(line);
        notify(report.said, "mc-phase mc-report");
      }
      if (!report.done) notify(offline);
    } catch (error) {
      notify(report.said ? offline : error.message);
    }
    // Someone who has moved on meanwhile is left where they are.
    if (report.done && report.session && state().session === session) act("open_session", report.session);
    else act("redraw");
  }

  const save = (response) => download(response, decodeURIComponent(response.headers.get("Content-Disposition").split("''")[1]));

  function dialog() {
    if (!$("#file-view")) {
      const made = document.body.appendChild(create("dialog", { id: "file-view" }));
      made.addEventListener("click", ({ target }) => target.matches("dialog, img") && made.close());
    }
    return $("#file-view");
  }

  async function openFile(id) {
    dialog().innerHTML = await (await post("file", { id: Number(id) })).text();
    dialog().ariaLabel = $("#file-view strong").textContent;
    if (!dialog().open) dialog().showModal();
  }

  async function reread(id, choice) {
    const read = await (await post("reread", { id: Number(id), choice })).json();
    act("redraw");
    return read.id;
  }

  async function changeEncoding({ dataset, value }) {
    try {
      await openFile(await reread(dataset.file, value));
      $("#file-view select").focus();
    } catch (error) {
      dialog().close();
      notify(error.message);
    }
  }

  // An image has no URL: it is fetched as its owner, and becomes a rule for its class, which outlives a redraw.
  const THUMBNAIL_PIXELS = 256;
  const drawn = new Set();
  const rules = document.head.appendChild(create("style")).sheet;
  const keyOf = (thumbnail) => /mc-image-(\w+)/.exec(thumbnail.className)[1];

  async function picture(key, longest) {
    const bitmap = await createImageBitmap(await (await post("image", { key })).blob());
    const scale = Math.min(1, longest / Math.max(bitmap.width, bitmap.height));
    const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.ceil(side * scale));
    const canvas = create("canvas", { width, height });
    Object.assign(canvas.getContext("2d"), { imageSmoothingQuality: "high" }).drawImage(bitmap, 0, 0, width, height);
    return canvas.toDataURL();
  }

  const thumbnails = document.getElementsByClassName("mc-thumb");
  new MutationObserver(() => {
    for (const key of [...thumbnails].map(keyOf)) {
      if (drawn.has(key)) continue;
      drawn.add(key);
      picture(key, THUMBNAIL_PIXELS).then(
        (url) => rules.insertRule(`#layout .mc-thumb.mc-image-${key} { background-image: url(${url}) }`),
        () => setTimeout(() => drawn.delete(key), 5000),
      );
    }
  }).observe(document.documentElement, { subtree: true, childList: true, attributeFilter: ["class"] });

  async function openImage(thumbnail) {
    const alt = thumbnail.parentElement.textContent.trim().split("\n")[0];
    dialog().replaceChildren(create("img", { src: await picture(keyOf(thumbnail), Infinity), alt }));
    dialog().ariaLabel = alt;
    dialog().showModal();
  }

  local("attach", () => $("#attach input").click());
  local("import", () => $("#import input").click());
  local("export", async (form) => save(await post("export", { form })));
  local("open_file", openFile);
  local("close_file", () => dialog().close());
  local("reread", (value) => reread(...value.split(" ")));

  document.addEventListener("click", ({ target }) => {
    if (target.matches(".mc-thumb")) openImage(target).catch((error) => notify(error.message));
  });
  document.addEventListener("change", ({ target }) => {
    if (target.matches("#file-view select")) changeEncoding(target);
    if (!target.matches("#attach input, #import input")) return;
    const files = [...target.files];
    target.value = "";
    if (files.length) target.closest("#import") ? importChats(files[0]) : attach(files);
  });

  const holdsFiles = (event) => event.dataTransfer?.types.includes("Files");
  const showDrop = (shown) => document.body.classList.toggle("mc-dropping", shown);
  document.addEventListener("dragover", (event) => {
    if (!holdsFiles(event)) return;
    event.preventDefault();
    showDrop(true);
  });
  document.addEventListener("dragleave", ({ relatedTarget }) => relatedTarget || showDrop(false));
  document.addEventListener("drop", (event) => {
    if (!holdsFiles(event)) return;
    event.preventDefault();
    showDrop(false);
    attach([...event.dataTransfer.files]);
  });
  document.addEventListener("paste", (event) => {
    const { files, types } = event.clipboardData;
    // Word and Excel copy a picture of the selection beside its text, and it is the text that is wanted.
    if (!files.length || (types.includes("text/plain") && types.includes("text/html"))) return;
    event.preventDefault();
    attach([...files]);
  });
})();
