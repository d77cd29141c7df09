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
