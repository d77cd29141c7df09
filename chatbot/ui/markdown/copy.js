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
