// The kinds that are no conversations: a folder of ids, and one id's value.

import { get } from "./api.js";
import { el } from "./dom.js";
import { escaped, oneLine, plural, time } from "./format.js";
import { awaited, notice } from "./notices.js";
import { pagedList } from "./paging.js";
import { href, hrefOf } from "./route.js";
import { sections } from "./state.js";

export const BROWSED_KINDS = {
  entries: "Entries",
  sessions: "States",
  bundles: "Bundles",
  "langgraph-store": "LangGraph store",
};

/** A heading with a link to each folder that `path` is in. */
function breadcrumbs(kind, path) {
  let prefix = "";
  const crumbs = (path.match(/[^:/]*[:/]|[^:/]+/g) ?? []).map((name) => {
    prefix += name;
    const link = { href: href("folder", { kind, prefix }) };
    return prefix === path ? escaped(name) : el("a", link, escaped(name));
  });
  const title = BROWSED_KINDS[kind] ?? kind;
  return el(
    "h1",
    path ? [el("a", { href: href("folder", { kind }) }, title), " › ", crumbs] : title,
  );
}

export class FolderPage {
  constructor(store, { kind, prefix = "" }, signal) {
    this.title = prefix || BROWSED_KINDS[kind];
    const folderEnd = prefix.search(/[^:/]*$/);
    const draw = (row) => {
      if (row.folder) {
        const link = href("folder", { kind, prefix: row.folder });
        return el(
          "a.row.folder",
          { href: link },
          el("div.line", el("b.id", escaped(row.folder.slice(folderEnd)))),
        );
      }
      const preview = row.is_damaged
        ? el("span.mark.error", "damaged")
        : (row.description ?? oneLine(row.preview));
      return el(
        "a.row",
        { href: hrefOf(store, row) },
        el(
          "div.line",
          el("b.id", escaped(row.id.slice(folderEnd) || row.id)),
          el("span.preview", preview),
          time(row.updated_at),
        ),
      );
    };
    const nouns = plural(store.kinds[kind]?.noun ?? "id");
    const empty = notice(
      prefix ? `No ${nouns} start with this prefix` : `No ${nouns} in this store`,
    );
    const onsubmit = (event) => {
      event.preventDefault();
      location.hash = href("folder", { kind, prefix: event.target.elements[0].value });
    };
    const filter = el(
      "form",
      { onsubmit },
      el("input", { value: prefix, placeholder: "Id starts with", "aria-label": "Prefix" }),
    );
    const list = pagedList("folder", { kind, prefix }, signal, { draw, empty });
    this.element = el(
      "div.scroller",
      el("div.page", el("header.heading", breadcrumbs(kind, prefix), filter), list),
    );
  }
}

export class ItemPage {
  constructor(store, { kind, id = "", q }, signal) {
    this.title = id;
    const source = { kind, id, q, root: "state" };
    const facts = el("div.facts");
    const draw = ([status, node]) => {
      facts.append(time(status.updated_at) ?? "");
      return sections(node, source);
    };
    const content = awaited(
      Promise.all([get("status", source, signal), get("node", source, signal)]),
      draw,
    );
    this.element = el(
      "div.scroller",
      el("div.page", el("header.heading", breadcrumbs(kind, id), facts), content),
    );
  }
}
