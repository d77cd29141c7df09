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
