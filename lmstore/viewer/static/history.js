// The panel with a conversation's checkpoints as a tree, and its subgraphs.

import { get } from "./api.js";
import { el, fill } from "./dom.js";
import { counted, escaped, number, oneLine, time } from "./format.js";
import { laneDrawings } from "./lanes.js";
import { failure, loading, notice } from "./notices.js";
import { href } from "./route.js";

const MAX_ROWS = 1000;

/** A subgraph's namespace without most of its tasks' ids. */
export const shortNamespace = (namespace) =>
  namespace.replace(/:([0-9a-f]{4})[0-9a-f-]{32}/g, " ($1)").replaceAll("|", " › ");

export function markText({ name, value }) {
  if (name === "node") return `→ ${value}`;
  return name === "fork" && value ? `fork of ${escaped(value)}` : name;
}

export class History {
  #page = null;
  #chosen = null;
  #forks = [];
  #requests = 0;

  /** `linkTo` gives the address of a checkpoint by its number or its id. */
  constructor(source, linkTo, signal) {
    Object.assign(this, { source, linkTo, signal });
    this.subgraphs = el("div.subgraphs");
    this.list = el("div.scroller", { "data-rows": "" }, loading());
    const onsubmit = (event) => {
      event.preventDefault();
      location.hash = linkTo(event.target.elements[0].value.trim().replace(/^#/, ""));
    };
    const goTo = el(
      "form",
      { onsubmit },
      el("input", { placeholder: "Go to #", "aria-label": "Go to a checkpoint" }),
    );
    this.element = el(
      "aside.history",
      { "aria-label": "History" },
      el("header", el("h2", "History"), goTo),
      this.subgraphs,
      this.list,
    );
    // Finding forks may take a scan of the store, so the tree does not wait for them.
    get("forks", source, signal).then(
      (forks) => {
        this.#forks = forks;
        if (this.#page && forks.length) this.#draw();
      },
      () => {},
    );
  }

  /** Show this checkpoint's row as the current one, fetching its page if need be. */
  async choose(checkpoint, scrollsToIt = false) {
    this.#chosen = checkpoint;
    const isListed = this.#page?.rows.some((row) => row.number === checkpoint);
    await (isListed ? this.#draw() : this.#load({ checkpoint }));
    if (scrollsToIt)
      this.list
        .querySelector("[aria-current=true]")
        ?.scrollIntoView({ block: isListed ? "nearest" : "center" });
  }

  /** Read the rows again if the newest are listed, since any may have been pruned or pinned. */
  refresh() {
    if (this.#page?.is_newest) return this.#load({ count: this.#page.rows.length });
  }

  /** Choose the row that is `distance` below the current one. */
  step(distance) {
    const rows = this.#page?.rows ?? [];
    const row = rows[rows.findIndex((each) => each.number === this.#chosen) + distance];
    if (row) location.hash = this.linkTo(row.number);
    else if (distance > 0 && this.#page?.has_older)
      this.#loadOlder().then(() => this.step(distance));
  }

  #loadOlder() {
    const old = this.#page;
    return this.#load({ before: old.rows.at(-1).id }, (page) => {
      const rows = [...old.rows, ...page.rows];
      const isNewest = old.is_newest && rows.length <= MAX_ROWS;
      return {
        ...old,
        rows: rows.slice(-MAX_ROWS),
        has_older: page.has_older,
        is_newest: isNewest,
      };
    });
  }

  async #load(parameters, merged = (page) => page) {
    const request = ++this.#requests;
    try {
      const page = await get("history", { ...this.source, ...parameters }, this.signal);
      if (request !== this.#requests) return;
      this.#page = merged(page);
      this.#draw();
    } catch (error) {
      if (request !== this.#requests) return;
      this.#page = null;
      fill(this.list, failure(error));
    }
  }

  #draw() {
    const { rows, has_older, is_newest, namespaces } = this.#page;
    const focused =
      this.list.contains(document.activeElement) && document.activeElement.dataset.key;
    const tree = rows.flatMap((row) => [
      ...this.#forks.filter((fork) => fork.parent === row.number),
      row,
    ]);
    const drawings = laneDrawings(tree);
    const draw = (row, at) =>
      row.number ? this.#row(row, drawings[at]) : this.#fork(row, drawings[at]);
    const button = (key, onclick) =>
      el("div.edge", el("button", { "data-key": key, onclick }, `Show ${key}`));
    fill(
      this.list,
      !is_newest && button("newer", () => this.#load({ checkpoint: rows[0].number })),
      rows.length ? tree.map(draw) : notice("No checkpoints"),
      has_older && button("older", () => this.#loadOlder()),
    );
    if (focused) this.list.querySelector(`[data-key="${focused}"]`)?.focus({ preventScroll: true });
    this.#drawSubgraphs(namespaces);
  }

  #row(row, drawing) {
    const marks = row.marks.map((mark) => el(`span.mark.${mark.name}`, markText(mark)));
    const details = [
      row.message_count !== null && counted(row.message_count, "message"),
      row.note && oneLine(row.note),
    ];
    return el(
      "a.checkpoint",
      {
        href: this.linkTo(row.number),
        "data-key": row.number,
        "aria-current": String(row.number === this.#chosen),
      },
      drawing,
      el(
        "div",
        el(
          "div.line",
          el("b", `#${number(row.number)}`),
          el("span.marks", marks),
          time(row.created_at),
        ),
        el("div.preview", details.filter(Boolean).join(" · ")),
      ),
    );
  }

  #fork({ id }, drawing) {
    const link = href("conversation", { kind: this.source.kind, id });
    return el(
      "a.checkpoint.forked",
      { href: link },
      drawing,
      el(
        "div",
        el("div.id", el("b", escaped(id))),
        el("div.preview", "A fork, in a session of its own"),
      ),
    );
  }

  #drawSubgraphs(namespaces) {
    const { namespace = "" } = this.source;
    const names = [...new Set(["", ...namespaces, namespace])];
    if (names.length === 1 || names.length === this.subgraphs.firstChild?.length) return;
    const options = names.map((name) =>
      el(
        "option",
        { value: name, selected: name === namespace && "" },
        shortNamespace(name) || "Root graph",
      ),
    );
    const onchange = (event) => {
      location.hash = href("conversation", { ...this.source, namespace: event.target.value });
    };
    fill(this.subgraphs, el("select", { onchange, "aria-label": "Subgraph" }, options));
  }
}
