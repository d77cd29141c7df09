// Shows the server this browser's passes, and asks for a password when one is needed.
// They go in a header, since a page framed by another site, as a Space is, cannot count on cookies.
(() => {
  const SIGN_IN = "metered-chat-sign-in";
  const LINK = "metered-chat-link"; // an invite, or what a link from another device was swapped for
  const CHANGED = "metered-chat-changed"; // the browser still names the last person's chat as the one to open
  const here = new URL(".", location.href).href;
  const plainFetch = window.fetch.bind(window);
  let carried = ""; // a link from another device, until it is accepted
  let asking = null; // settles once the caller is let in
  let fresh = ""; // the session that this tab began for a new person
  let letIn;
  let dialog;

  function withPasses(resource, options = {}) {
    const headers = new Headers(options.headers ?? resource.headers);
    const passes = [SIGN_IN, LINK].map((key) => localStorage.getItem(key)).filter(Boolean);
    if (passes.length) headers.set("X-Pass", passes.join(" "));
    return plainFetch(resource, { ...options, headers });
  }

  // An answer is out of date if this has changed since its request left.
  const standing = () => JSON.stringify([localStorage.getItem(SIGN_IN), localStorage.getItem(LINK), carried]);

  // A request that is turned away waits for the sign-in and goes again, so nothing typed is lost.
  window.fetch = async (resource, options) => {
    if (new URL(resource.url ?? resource, here).origin !== location.origin) return plainFetch(resource, options);
    for (;;) {
      await asking;
      const before = standing();
      const response = await withPasses(resource, options);
      if (response.status !== 401 || !((await ask()) || standing() !== before)) return response;
    }
  };

  async function call(path, body) {
    const language = meteredChat.state().language;
    const response = await withPasses(here + path, {
      method: "POST",
      headers: language ? { "Accept-Language": language } : {},
      body: body instanceof URLSearchParams ? body : JSON.stringify(body),
    });
    const answer = await response.json();
    if (!response.ok) throw new Error(answer.detail);
    return answer;
  }

  function show(card, required) {
    dialog ??= document.body.appendChild(Object.assign(document.createElement("dialog"), { id: "door" }));
    dialog.close();
    dialog.innerHTML = card;
    dialog.ariaLabel = dialog.querySelector("h2").textContent;
    dialog.classList.toggle("mc-required", required);
    dialog.onclose = () => required && asking && !dialog.open && dialog.showModal();
    dialog.showModal();
  }

  // Gives whether the caller had to do something.
  async function ask() {
    const before = standing();
    const { name, signed_in, card } = await call("door/who", { arriving: Boolean(carried) });
    if (standing() !== before) return ask();
    document.body.classList.toggle("mc-signed-in", signed_in);
    document.body.style.setProperty("--mc-person", JSON.stringify(name));
    if (card && !asking) {
      asking = new Promise((resolve) => (letIn = resolve));
      show(card, true);
    }
    return Boolean(card);
  }

  function askAgain() {
    const waiting = letIn;
    asking = null;
    dialog?.close();
    return ask().finally(waiting);
  }

  // The open chat belongs to whoever was here before.
  function startAfresh() {
    meteredChat.kept.set("place", { session: (fresh = meteredChat.randomId()) });
  }

  function becomeSomeoneElse(link) {
    if (link) localStorage.setItem(LINK, link);
    else localStorage.removeItem(LINK);
    localStorage.setItem(CHANGED, "yes");
    startAfresh();
  }

  async function leave() {
    await call("logout", {});
    localStorage.removeItem(SIGN_IN);
    if (localStorage.getItem(LINK)) becomeSomeoneElse("");
    location.reload();
  }

  function readLink() {
    const [, secret, kind] = /^#((invite|carry)\.[\w-]+)$/.exec(location.hash) ?? [];
    if (!secret) return false;
    history.replaceState(null, "", location.pathname + location.search);
    if (kind === "carry") carried = secret;
    else if (secret !== localStorage.getItem(LINK)) becomeSomeoneElse(secret);
    return true;
  }

  const buttons = {
    async arrive() {
      becomeSomeoneElse((await call("door/arrive", { link: carried })).pass);
      buttons.stay();
    },
    stay() {
      carried = "";
      resume();
    },
    leave,
    close: () => dialog.close(),
    async copy(button) {
      await writeClipboard(dialog.querySelector("input").value);
      button.textContent = button.dataset.done;
    },
  };

  // A page that has drawn one visitor's chats, or has already asked for them, is not reused for another's.
  const resume = () => ((meteredChat.state().session || localStorage.getItem(CHANGED)) && !carried ? location.reload() : askAgain());

  async function trying(work) {
    try {
      await work();
    } catch (error) {
      const place = dialog.querySelector(".mc-fault");
      if (place) place.textContent = error.message;
    }
  }

  document.addEventListener("click", ({ target }) => {
    const button = target.closest("#door [data-door]");
    if (button) trying(() => buttons[button.dataset.door](button));
  });
  document.addEventListener("submit", (event) => {
    if (!event.target.matches("#door form")) return;
    event.preventDefault();
    trying(async () => {
      localStorage.setItem(SIGN_IN, (await call("login", new URLSearchParams(new FormData(event.target)))).pass);
      await askAgain();
    });
  });
  addEventListener("hashchange", () => readLink() && resume());
  addEventListener("storage", ({ key }) => {
    if (key === LINK) {
      startAfresh();
      location.reload();
    } else if (key === SIGN_IN) askAgain();
  });

  meteredChat.local("sign_out", async () => {
    const { leaving } = await call("door/who", { arriving: false });
    return leaving ? show(leaving, false) : leave();
  });
  meteredChat.local("carry", async () => show((await (await meteredChat.post("carry", { address: here })).json()).card, false));

  meteredChat.on("state", () => meteredChat.state().session?.replaceAll("-", "") === fresh && localStorage.removeItem(CHANGED));

  if (localStorage.getItem(CHANGED)) startAfresh();
  readLink();
  ask().catch(() => {}); // if the server is away, the page's next request says so
})();
