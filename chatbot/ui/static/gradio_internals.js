// All the script that leans on Gradio's internals: its inner elements, and what its own code does.

// A private window denies storage to a page framed by another site, as a Space is, and Gradio's page then
// fails to start. There, what would be stored lasts until the next load.
for (const name of ["localStorage", "sessionStorage"]) {
  try {
    window[name].length;
  } catch {
    const kept = Object.create({
      getItem: (key) => (Object.hasOwn(kept, key) ? kept[key] : null),
      setItem: (key, value) => void (kept[key] = String(value)),
      removeItem: (key) => void delete kept[key],
    });
    Object.defineProperty(window, name, { value: kept });
  }
}

// On every frame Svelte sets each message's `dir` to the value that it already has, and Chromium
// then restyles everything in it. Skipping that keeps a frame's cost from growing with the text above.
(() => {
  const dir = Object.getOwnPropertyDescriptor(HTMLElement.prototype, "dir");
  Object.defineProperty(HTMLElement.prototype, "dir", {
    ...dir,
    set(value) {
      if (value !== this.getAttribute("dir")) dir.set.call(this, value);
    },
  });
})();

// A code block's copy button gives the whole block. Left alone, Gradio's would give one piece of a long one.
(() => {
  function codeFrom(wrap) {
    const wraps = [...wrap.closest(".message-row").querySelectorAll(".code_wrap")];
    let code = wrap.querySelector("code").textContent;
    for (const next of wraps.slice(wraps.indexOf(wrap) + 1)) {
      if (!next.parentElement.matches("div.continued")) break;
      if (next.parentElement.matches(".mid-line")) code = code.slice(0, -1);
      code += next.querySelector("code").textContent;
    }
    return code.replace(/\n$/, "");
  }

  window.writeClipboard = (text) => {
    if (navigator.clipboard) return navigator.clipboard.writeText(text);
    // Plain HTTP has no clipboard object.
    const fill = (event) => {
      event.clipboardData.setData("text/plain", text);
      event.preventDefault();
    };
    document.addEventListener("copy", fill, { once: true });
    document.execCommand("copy");
  };

  document.addEventListener(
    "click",
    (event) => {
      const button = event.target.closest("#chat .copy_code_button");
      // After Gradio has written its own and shown the tick.
      if (button) setTimeout(writeClipboard, 0, codeFrom(button.parentElement));
    },
    true,
  );
})();

// When the server turns an event away, as a rate limit does, Gradio
// lays a bare "Error" over each output. It is left waiting instead, and the page gives the reason.
// A 401 is for people.js, which asks for the password and tries again.
(() => {
  const plainFetch = window.fetch;
  window.fetch = async (address, options) => {
    const response = await plainFetch(address, options);
    if (response.ok || response.status === 401 || !/\/queue\/join\b/.test(address)) return response;
    meteredChat.turnedAway(response);
    return new Promise(() => {});
  };
})();

// The text of the Chatbot's example that holds this element, if one does.
window.exampleAt = (element) => element.closest("#chat .example")?.textContent.trim();

// The title that opens and shuts a fold, if this element is in one.
window.foldTitleAt = (element) => element.closest("#chat .thought-group .title");

// Gradio's own elements, for the other scripts.
window.gradioParts = {
  messageBox: () => document.querySelector("#message textarea"),
  chatLog: () => document.querySelector("#chat [role=log]"),
};

// Resolves once Gradio has drawn the chat.
window.chatLogDrawn = new Promise((resolve) => {
  const finder = new MutationObserver(() => {
    if (!gradioParts.chatLog()) return;
    finder.disconnect();
    resolve(gradioParts.chatLog());
  });
  finder.observe(document.documentElement, { childList: true, subtree: true });
});

// The examples are marked as a list, but hold buttons and no list items.
chatLogDrawn.then((log) => {
  const mend = () => log.querySelector(".examples")?.setAttribute("role", "group");
  new MutationObserver(mend).observe(log, { childList: true });
  mend();
});
