// Copy buttons give Markdown and whole code blocks. Left alone, Gradio's would give HTML, or one piece.
(() => {
  const MARKS = { STRONG: "**", EM: "*", S: "~~", CODE: "`" };
  const copiers = new WeakSet(); // remembered, as the icon turns into a tick for a while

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

  function numberOf(item) {
    let steps = 0;
    for (; !item.hasAttribute("value"); item = item.previousElementSibling) steps++;
    return item.value + steps;
  }

  function markdownOf(node) {
    if (node.nodeType === Node.TEXT_NODE) return /^\n+$/.test(node.data) ? "" : node.data.replaceAll("\u00a0", " ");
    if (node.matches("div.continued, table.continued thead")) return "";
    if (node.matches(".katex")) {
      const tex = node.querySelector("annotation").textContent;
      return node.closest(".katex-display") ? `$$${tex}$$` : `\\(${tex}\\)`;
    }
    if (node.matches(".code_wrap")) {
      const code = codeFrom(node);
      const fence = code.includes("```") ? "~~~~" : "```";
      const language = node.querySelector("code").className.replace("language-", "");
      return `${node.matches("li > *") ? "\n" : ""}${fence}${language}\n${code}\n${fence}\n\n`;
    }
    if (node.matches("svg, button")) return "";
    const parts = [...node.childNodes].map(markdownOf);
    const inner = parts.join("");
    const tag = node.tagName;
    if (tag in MARKS) return MARKS[tag] + inner + MARKS[tag];
    if (tag === "A") return inner === node.getAttribute("href") ? inner : `[${inner}](${node.href})`;
    if (tag === "BR") return node.closest("td, th") ? "<br>" : "\n";
    if (tag === "HR") return "---\n\n";
    if (tag === "TR") return `| ${parts.map((cell) => cell.replaceAll("|", "\\|")).join(" | ")} |\n`;
    if (tag === "THEAD") return `${inner}|${"---|".repeat(node.rows[0].cells.length)}\n`;
    if (tag === "BLOCKQUOTE") return `${inner.trim().replace(/^/gm, "> ")}\n\n`;
    if (/^H\d$/.test(tag)) return `${"#".repeat(tag[1])} ${inner}\n\n`;
    if (tag === "LI") {
      const marker = node.matches("ol > li") ? `${numberOf(node)}. ` : "- ";
      const indent = " ".repeat(marker.length);
      return `${node.matches(".continued") ? indent : marker}${inner.trim().replaceAll("\n", `\n${indent}`)}\n`;
    }
    if (node.matches("li > ul, li > ol")) return `\n${inner}`;
    if (node.matches("ul, ol, table")) return `${inner}\n`;
    if (node.matches(".md:has(table.continued)")) return `\0${inner}`; // no blank line within a table
    return tag === "P" ? `${inner}\n\n` : inner;
  }

  function textFor(button) {
    if (button.matches(".copy_code_button")) return codeFrom(button.parentElement);
    // A message's copy button has only its icon to tell it by: its label is translated.
    if (button.querySelector('path[d^="M28 10v18H10"]')) copiers.add(button);
    if (!copiers.has(button)) return null;
    const row = button.closest(".message-buttons")?.previousElementSibling;
    const pieces = [...(row?.querySelectorAll(".md") ?? [])].filter((piece) => !piece.closest(".thought-group"));
    return pieces.map(markdownOf).join("").replace(/\n?\0/g, "").trim();
  }

  function write(text) {
    if (navigator.clipboard) return navigator.clipboard.writeText(text);
    // Plain HTTP has no clipboard object.
    const fill = (event) => {
      event.clipboardData.setData("text/plain", text);
      event.preventDefault();
    };
    document.addEventListener("copy", fill, { once: true });
    document.execCommand("copy");
  }

  document.addEventListener(
    "click",
    (event) => {
      const button = event.target.closest("#chat button");
      const text = button && textFor(button);
      if (text) setTimeout(write, 0, text); // after Gradio has written its own and shown the tick
    },
    true,
  );
})();
