// The keys that every page has. A page adds its own in `keys`.

function moveAmongRows(distance) {
  const rows = [...document.querySelectorAll("[data-rows] :is(a, button)")];
  const focused = rows.indexOf(document.activeElement);
  const current = focused < 0 ? rows.findIndex((row) => row.ariaCurrent === "true") : focused;
  rows[Math.max(0, current + distance)]?.focus();
}

export function listenToKeys(currentPage, focusSearch) {
  const shared = { "/": focusSearch, j: () => moveAmongRows(1), k: () => moveAmongRows(-1) };
  document.addEventListener("keydown", (event) => {
    const isAltGraph = event.getModifierState("AltGraph"); // Many layouts need it for [ and ].
    if (event.metaKey || (!isAltGraph && (event.ctrlKey || event.altKey))) return;
    if (event.target.matches("input, select")) {
      if (event.key === "Escape") event.target.blur();
      return;
    }
    const section = document.querySelectorAll(".top nav a")[Number(event.key) - 1];
    const action = section
      ? () => section.click()
      : { ...shared, ...currentPage()?.keys }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  });
}
