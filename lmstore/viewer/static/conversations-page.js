// The conversations, newest first, or the matches of a search.

import { el, fill, marked } from "./dom.js";
import { escaped, plural, time } from "./format.js";
import { failure, notice } from "./notices.js";
import { pagedList } from "./paging.js";
import { href, hrefOf } from "./route.js";

export class ConversationsPage {
  title = "Conversations";
  #shown;

  constructor(store, parameters, signal) {
    Object.assign(this, { store, signal });
    const kinds = Object.entries(store.kinds).filter(([, kind]) => kind.has_messages);
    const submit = (event) => {
      event.preventDefault();
      location.hash = href("", Object.fromEntries(new FormData(this.form)));
    };
    this.form = el(
      "form.filters",
      { role: "search", onsubmit: submit },
      el("input", {
        type: "search",
        name: "q",
        placeholder: "Search the text of everything",
        "aria-label": "Search",
      }),
      el("input", { name: "prefix", placeholder: "Id starts with", "aria-label": "Prefix" }),
      el(
        "select",
        { name: "kind", "aria-label": "Kind", onchange: submit },
        el("option", { value: "" }, "All kinds"),
        kinds.map(([name]) => el("option", name)),
      ),
      el("label", el("input", { type: "checkbox", name: "case", onchange: submit }), "Match case"),
      el("button", "Find"),
    );
    this.results = el("div");
    const keys = el(
      "p.keys",
      [
        ["/", "search"],
        ["j k", "move"],
        ["Enter", "open"],
        ["[ ]", "older and newer checkpoint"],
        ["1–6", "sections"],
      ].map(([key, job]) => el("span", el("kbd", key), job)),
    );
    this.element = el("div.scroller", el("div.page", this.form, this.results, keys));
    this.update(parameters);
  }

  update(parameters) {
    const { q = "", prefix = "", kind = "" } = parameters;
    for (const [name, value] of Object.entries({ q, prefix, kind }))
      this.form.elements[name].value = value;
    this.form.elements.case.checked = Boolean(parameters.case);
    this.#shown?.abort();
    this.#shown = new AbortController();
    const signal = AbortSignal.any([this.signal, this.#shown.signal]);
    fill(
      this.results,
      q ? this.#matches(parameters, signal) : this.#conversations({ prefix, kind }, signal),
    );
    return true;
  }

  #conversations(parameters, signal) {
    const draw = (row) =>
      el(
        "a.row",
        { href: hrefOf(this.store, row) },
        el(
          "div.line",
          el("b.id", escaped(row.id)),
          el("span.kind", row.kind),
          el("span.faint.description", row.description),
          time(row.updated_at),
        ),
        row.is_damaged
          ? el("span.mark.error", "damaged")
          : el(
              "div.preview",
              row.last ? [el("span.speaker", row.last.role), row.last.text] : "No text to preview",
            ),
      );
    const empty =
      parameters.prefix || parameters.kind
        ? notice("No conversation matches", "Try another prefix or kind.")
        : notice("No conversations yet", "Reload once an agent has written one.");
    const warn = ({ unordered }) =>
      unordered.map((kind) =>
        failure({
          problem: "damaged",
          message: `the ${plural(this.store.kinds[kind].noun)} cannot be sorted by time, and are listed by id`,
        }),
      );
    return pagedList("conversations", parameters, signal, { draw, empty, warn });
  }

  #matches(parameters, signal) {
    const draw = (row) => {
      const q = row.matched;
      const hasMessages = this.store.kinds[row.kind].has_messages;
      const place = row.index === null ? hasMessages && "state" : `message #${row.index + 1}`;
      return el(
        "a.row",
        { href: hrefOf(this.store, row, { tab: place === "state" && place, at: row.index, q }) },
        el(
          "div.line",
          el("b.id", escaped(row.id)),
          el("span.kind", row.kind),
          el("span.faint.description", place),
        ),
        el("div.excerpt", marked(row.excerpt, q, Boolean(parameters.case))),
      );
    };
    const empty = notice(
      "Nothing matches",
      "The search is literal, and reads the newest state of each id.",
    );
    const warn = ({ damage }) => damage && failure({ problem: "damaged", message: damage });
    return pagedList("search", parameters, signal, { draw, empty, warn, waiting: "Searching…" });
  }
}
