// @ts-check
const form = /** @type {HTMLFormElement} */ (document.getElementById("filters"));
const bars = /** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll("#timeline button"));
/** @type {string | undefined} The timeline's slot that is picked. */
let slot;

/** @returns {void} */
function filter() {
  const fields = new FormData(form);
  const words = String(fields.get("text")).toLowerCase().split(/\s+/);
  const verdict = String(fields.get("verdict"));
  let total = 0;
  for (const section of document.querySelectorAll("section")) {
    let count = 0;
    for (const row of /** @type {NodeListOf<HTMLElement>} */ (section.querySelectorAll("tbody tr"))) {
      const text = (row.textContent ?? "").toLowerCase();
      row.hidden = !(
        (row.dataset.verdict ?? "").endsWith(verdict) &&
        (slot === undefined || row.dataset.slot === slot) &&
        words.every((word) => text.includes(word))
      );
      count += Number(!row.hidden);
    }
    section.hidden = count === 0;
    section.querySelectorAll("h2 span").forEach((span) => (span.textContent = String(count)));
    total += count;
  }
  bars.forEach((bar) => bar.setAttribute("aria-pressed", String(bar.dataset.slot === slot)));
  /** @type {HTMLElement} */ (document.getElementById("nothing")).hidden = total > 0;
}

form.addEventListener("input", filter);
form.addEventListener("submit", (event) => event.preventDefault());
for (const bar of bars) {
  bar.addEventListener("click", () => {
    slot = slot === bar.dataset.slot ? undefined : bar.dataset.slot;
    filter();
  });
}
