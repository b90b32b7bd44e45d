// The theme that the reader chose, set before anything is drawn. A sandboxed frame has no storage.
const storedTheme = {
  key: "rooflight-theme",
  read() {
    try { return localStorage.getItem(this.key); } catch { return null; }
  },
  write(theme) {
    try { localStorage.setItem(this.key, theme); } catch { /* It then holds until a reload. */ }
  },
};
if (["light", "dark"].includes(storedTheme.read())) document.documentElement.dataset.theme = storedTheme.read();
