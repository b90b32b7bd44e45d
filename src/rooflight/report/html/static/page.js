// What every page does: the theme button, links within the page, narrow tables, and print.
(() => {
  "use strict";
  const root = document.documentElement;
  const button = document.getElementById("theme");
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  const isDark = () => (root.dataset.theme ? root.dataset.theme === "dark" : prefersDark.matches);

  function announce() {
    button.textContent = isDark() ? "Light" : "Dark";
    button.setAttribute("aria-label", `Switch to the ${button.textContent.toLowerCase()} theme`);
    document.dispatchEvent(new Event("rooflight:theme"));
  }

  function setTheme(theme) {
    if (theme) root.dataset.theme = theme;
    else delete root.dataset.theme;
    announce();
  }

  button.addEventListener("click", () => {
    setTheme(isDark() ? "light" : "dark");
    storedTheme.write(root.dataset.theme);
  });
  prefersDark.addEventListener("change", announce);

  addEventListener("beforeprint", () => {
    const theme = root.dataset.theme;
    const closed = document.querySelectorAll(".findings details:not([open])");
    closed.forEach((details) => (details.open = true));
    setTheme("light");
    const restore = () => {
      closed.forEach((details) => (details.open = false));
      setTheme(theme);
    };
    addEventListener("afterprint", restore, { once: true });
  });

  // A link opens, shows and focuses its target, and leaves the address to the selection.
  document.addEventListener("click", (event) => {
    const target = document.getElementById(event.target.closest('a[href^="#"]')?.getAttribute("href").slice(1));
    if (!target) return;
    event.preventDefault();
    const fold = target.closest("details") ?? (target.matches("li") && target.querySelector("details"));
    if (fold) fold.open = true;
    if (!target.hasAttribute("tabindex")) target.setAttribute("tabindex", -1);
    target.focus({ preventScroll: true });
    target.scrollIntoView();
  });

  // Gives each cell its column's heading, for when the row is set as a block.
  function nameCells(table) {
    const headings = [...(table.tHead?.rows[0].cells ?? [])].map((cell) => cell.textContent);
    for (const row of table.querySelectorAll(":scope > :not(thead) > tr")) {
      let column = 0;
      for (const cell of row.cells) {
        const text = cell.textContent.trim();
        const isName = column === 0 && !/^\d+( |$)(?![×A-Z])/.test(text);
        if (text === "–" || !(text || cell.firstElementChild)) cell.classList.add("blank");
        else if (text && !isName && cell.colSpan === 1 && headings[column]) cell.dataset.heading = headings[column];
        column += cell.colSpan;
      }
    }
  }

  // A table with `data-first="25"` shows so many rows, and its total, until asked for the rest.
  function foldTable(table) {
    const rows = table.querySelectorAll("tbody > tr:not(.total)");
    const rest = [...rows].slice(Number(table.dataset.first));
    if (rest.length < 5) return;
    rest.forEach((row) => (row.hidden = true));
    const unfold = Object.assign(document.createElement("button"), { type: "button", className: "unfold" });
    unfold.textContent = `Show the other ${rest.length} rows`;
    unfold.addEventListener("click", () => {
      rest.forEach((row) => (row.hidden = false));
      rest[0].setAttribute("tabindex", -1);
      rest[0].focus();
      unfold.remove();
      fittedWidths.delete(table.parentElement);
    });
    table.parentElement.after(unfold);
  }

  const fittedWidths = new WeakMap();
  function fitTable(box) {
    if (fittedWidths.get(box) === box.clientWidth) return;
    fittedWidths.set(box, box.clientWidth);
    const table = box.querySelector("table");
    table.classList.remove("stacked");
    if (box.scrollWidth <= box.clientWidth + 1) return;
    nameCells(table);
    table.classList.add("stacked");
  }

  root.classList.add("scripted");
  document.querySelectorAll("table[data-first]").forEach(foldTable);
  // Fitting a table changes its height, which an observer may not do while it is being told.
  const resized = new ResizeObserver((entries) => requestAnimationFrame(() => entries.forEach(({ target }) => fitTable(target))));
  for (const box of document.querySelectorAll(".scroll:not(.by-script)")) {
    fitTable(box);
    resized.observe(box);
  }
  button.hidden = false;
  announce();
})();
