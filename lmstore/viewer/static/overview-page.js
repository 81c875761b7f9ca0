// What the store holds. Its figures take a scan each, so each arrives by itself.

import { get } from "./api.js";
import { el } from "./dom.js";
import { counted, escaped, number, size, time } from "./format.js";
import { awaited, notice } from "./notices.js";
import { href, hrefOf } from "./route.js";

const figure = (title, amount, ...notes) => [
  el("h2", title),
  el("div.amount", amount),
  notes.map((note) => el("p.faint", note)),
];

const lastError = ({ last_error }) => last_error && el("span.mark.error", last_error);

function replica({ replica }) {
  if (!replica) return figure("Replica", "None", "This store is not replicated.");
  const lag = replica.lag ? `${counted(replica.lag, "commit")} behind` : "Up to date";
  const shipped = replica.shipped_at
    ? ["Shipped up to ", time(replica.shipped_at)]
    : "Nothing is shipped yet.";
  return figure("Replica", lag, replica.url, shipped, lastError(replica));
}

function wholeStates([stats, whole]) {
  if (!whole.bytes) return figure("As whole states", "None", "This store has no checkpoints.");
  const ratio = whole.bytes / stats.live_bytes;
  const comparison =
    ratio >= 1 ? `: ${number(Number(ratio.toPrecision(2)))} times what the store uses` : "";
  return figure(
    "As whole states",
    size(whole.bytes),
    `If each checkpoint were stored in full${comparison}.`,
  );
}

function table(title, headings, rows) {
  const cells = (tag, row) =>
    el(
      "tr",
      row.map((cell) => el(tag, cell)),
    );
  const body = el(
    "tbody",
    { "data-rows": "" },
    rows.map((row) => cells("td", row)),
  );
  return (
    rows.length > 0 &&
    el("section.card", el("h2", title), el("table", el("thead", cells("th", headings)), body))
  );
}

function tables(store, stats) {
  const kinds = stats.kinds.map(({ kind, count, checkpoints }) => [
    el("a", { href: href(store.kinds[kind].has_messages ? "" : "folder", { kind }) }, kind),
    counted(count, store.kinds[kind].noun),
    checkpoints === null ? "" : number(checkpoints),
  ]);
  const largest = stats.largest.map((session) => [
    [
      el("a", { href: hrefOf(store, session) }, escaped(session.id)),
      " ",
      el("span.kind", session.kind),
    ],
    number(session.checkpoints),
    size(session.size),
  ]);
  const mirrors = stats.mirrors.map((mirror) => [
    mirror.name,
    counted(mirror.lag, "bundle"),
    lastError(mirror),
  ]);
  return [
    table("What it holds", ["Kind", "Count", "Checkpoints"], kinds) || notice("The store is empty"),
    table("Largest sessions", ["Session", "Checkpoints", "Uncompressed"], largest),
    table("Mirrors", ["Mirror", "Behind", "Last error"], mirrors),
  ];
}

export class OverviewPage {
  title = "Overview";

  constructor(store, _parameters, signal) {
    const draw = (stats) => {
      const whole = get("whole-size", {}, signal).then((whole) => [stats, whole]);
      const figures = [
        figure(
          "Size",
          size(stats.file_bytes),
          `${size(stats.live_bytes)} of it in use, on ${stats.engine}.`,
        ),
        awaited(whole, wholeStates, "Adding up the checkpoints…"),
        replica(stats),
      ];
      return [
        el(
          "div.figures",
          figures.map((each) => el("section.card", each)),
        ),
        tables(store, stats),
      ];
    };
    const content = awaited(get("stats", {}, signal), draw, "Counting…");
    this.element = el(
      "div.scroller",
      el("div.page", el("header.heading", el("h1", "Overview")), content),
    );
  }
}
