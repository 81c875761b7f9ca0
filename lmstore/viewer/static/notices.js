// What stands in for content that is loading, empty or cannot be read.

import { el, fill } from "./dom.js";

const PROBLEMS = {
  refused: ["This page has no valid token"],
  missing: ["Not found", "It may have been deleted."],
  damaged: [
    "Damaged",
    "`lmstore verify` lists what is damaged, and `lmstore salvage` saves the rest.",
  ],
  invalid: ["That cannot be shown"],
  unreachable: ["The viewer does not answer"],
};

function sentence(text) {
  const whole = text[0].toUpperCase() + text.slice(1) + (/[.?]$/.test(text) ? "" : ".");
  return el(
    "p",
    whole.split(/`(lmstore \w+)`/).map((piece, at) => (at % 2 ? el("code", piece) : piece)),
  );
}

export function notice(title, ...lines) {
  return el(
    "div.notice",
    { role: "status" },
    el("strong", title),
    lines.filter(Boolean).map(sentence),
  );
}

export function loading(text = "Loading…") {
  return el("div.loading", { role: "status" }, text);
}

export function failure({ problem, message }) {
  const [title, advice] = PROBLEMS[problem] ?? ["The store could not be read"];
  const element = notice(title, message, advice);
  element.classList.add(problem ?? "failed");
  element.role = "alert";
  return element;
}

/** Return an element that says it is loading, until it has what `draw` makes of the promise. */
export function awaited(promise, draw, text) {
  const element = el("div", loading(text));
  promise.then(draw).then(
    (content) => fill(element, content),
    (error) => fill(element, failure(error)),
  );
  return element;
}

/** A button that puts what `load` returns in its own place, and passes the focus on to that. */
export function moreButton(text, load) {
  const onclick = async () => {
    if (button.ariaBusy) return;
    button.ariaBusy = "true";
    const content = fill(el("div"), await load().catch(failure));
    const next = content.querySelector("a, button, summary");
    const hadFocus = document.activeElement === button;
    holder.replaceWith(...content.childNodes);
    if (hadFocus) next?.focus({ preventScroll: true });
  };
  const button = el("button.more", { onclick }, text);
  const holder = el("div.actions", button);
  return holder;
}
