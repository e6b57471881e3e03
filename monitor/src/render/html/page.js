// @ts-check
// Adds search, a choice of theme, and opening a card from a link. The page is whole without it.
"use strict";
{
  const search = /** @type {HTMLInputElement} */ (document.querySelector("#search"));
  const matches = /** @type {HTMLOutputElement} */ (document.querySelector("#matches"));
  const cards = [...document.querySelectorAll("details")];
  /** So many of the cards that match are opened. */
  const MAX_OPENED = 20;
  document.querySelector("#toolbar")?.removeAttribute("hidden");

  /** @type {(element: Element, text: string) => boolean} */
  const has = (element, text) => (element.textContent ?? "").toLowerCase().includes(text);

  /** @type {() => void} */
  const filter = () => {
    const text = search.value.trim().toLowerCase();
    const found = cards.filter((card) => !(card.hidden = !has(card, text)));
    if (text) found.slice(0, MAX_OPENED).forEach((card) => (card.open = true));
    for (const bar of document.querySelectorAll(".bar")) {
      bar.classList.toggle("match", text !== "" && has(bar, text));
    }
    matches.value = text ? `${found.length} of ${cards.length} match` : "";
  };

  /** @type {(hash: string) => void} */
  const reveal = (hash) => {
    const card = document.getElementById(hash.slice(1));
    if (card instanceof HTMLDetailsElement) {
      card.hidden = false;
      card.open = true;
      card.querySelector("summary")?.focus();
    }
  };

  search.addEventListener("input", filter);
  addEventListener("keydown", (event) => {
    if (event.key === "/" && event.target !== search) {
      event.preventDefault();
      search.focus();
    } else if (event.key === "Escape") {
      search.value = "";
      filter();
    }
  });
  addEventListener("hashchange", () => reveal(location.hash));
  reveal(location.hash);

  document.querySelector("#theme")?.addEventListener("click", () => {
    const root = document.documentElement;
    root.className = getComputedStyle(root).colorScheme === "dark" ? "light" : "dark";
  });
  // The stacks of the threads that are involved belong on paper. The rest stay one line each.
  addEventListener("beforeprint", () => {
    cards.filter((card) => card.id && !card.matches(".other")).forEach((card) => (card.open = true));
  });
}
