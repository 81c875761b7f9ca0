// One conversation: its messages, state and changes as of a checkpoint, beside its history.

import { get } from "./api.js";
import { el, fill } from "./dom.js";
import { escaped, number, oneLine, time } from "./format.js";
import { History, markText, shortNamespace } from "./history.js";
import { failure, loading } from "./notices.js";
import { href } from "./route.js";
import { changes, changeSummary, sections } from "./state.js";
import { Transcript } from "./transcript.js";

const POLL_MILLISECONDS = 700;

export class ConversationPage {
  #status = null; // The server's last answer as JSON, or the name of a problem.
  #shown; // Aborted when another tab or checkpoint is chosen.
  #refreshPane;

  constructor(store, parameters, signal) {
    const { kind, id, namespace } = parameters;
    this.source = { kind, id, namespace };
    this.signal = signal;
    this.title = escaped(id ?? "");
    this.facts = el("div.facts");
    this.tabs = el("nav.tabs", { "aria-label": "Parts of the conversation" });
    this.step = el("div.step");
    this.pane = el("div.pane");
    const linkTo = (checkpoint) =>
      this.#href({ checkpoint, tab: this.tab === "history" ? null : this.parameters.tab });
    this.history = store.kinds[kind]?.has_checkpoints
      ? new History(this.source, linkTo, signal)
      : null;
    const name = namespace
      ? [
          el("a", { href: href("conversation", { kind, id }) }, this.title),
          ` › ${shortNamespace(namespace)}`,
        ]
      : this.title;
    const heading = el("header.heading", el("h1", name), el("span.kind", kind), this.facts);
    this.element = el(
      "div.conversation-page",
      el("div.column", heading, this.tabs, this.step, this.pane),
      this.history?.element,
    );
    this.keys = { "[": () => this.history?.step(1), "]": () => this.history?.step(-1) };
    this.update(parameters);
  }

  /** Show another checkpoint or tab of the same conversation. Return false for any other. */
  update(parameters) {
    if (Object.entries(this.source).some(([name, value]) => parameters[name] !== value))
      return false;
    this.parameters = parameters;
    const tabs = this.history ? ["messages", "state", "changes", "history"] : ["messages", "state"];
    this.tab = this.element.dataset.shows = tabs.includes(parameters.tab)
      ? parameters.tab
      : "messages";
    const hadFocus = this.tabs.contains(document.activeElement);
    fill(
      this.tabs,
      tabs.map((tab) => this.#tabLink(tab)),
    );
    if (hadFocus) this.tabs.querySelector("[aria-current]").focus();
    this.#shown?.abort();
    this.#shown = new AbortController();
    this.#status = null;
    fill(this.pane, loading());
    this.#poll(AbortSignal.any([this.signal, this.#shown.signal]));
    return true;
  }

  #href(parameters) {
    return href("conversation", { ...this.source, ...parameters });
  }

  #tabLink(tab) {
    const link = this.#href({
      checkpoint: this.parameters.checkpoint,
      tab: tab === "messages" ? null : tab,
      q: this.parameters.q,
    });
    const attributes = { href: link, "data-tab": tab, "aria-current": tab === this.tab && "page" };
    return el("a", attributes, tab[0].toUpperCase() + tab.slice(1), el("span.faint"));
  }

  async #poll(signal) {
    while (!signal.aborted) {
      if (!document.hidden || this.#status === null) await this.#check(signal);
      await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
    }
  }

  async #check(signal) {
    const { checkpoint } = this.parameters;
    const answer = await get("status", { ...this.source, checkpoint }, signal).catch((error) => ({
      error,
    }));
    const status = answer.error?.problem ?? JSON.stringify(answer);
    if (signal.aborted || status === this.#status) return;
    const isOpen = this.#status?.startsWith("{");
    this.#status = status;
    if (answer.error) {
      fill(this.facts);
      this.tabs.querySelector("[data-tab=changes] span")?.replaceChildren();
      fill(this.step, checkpoint && el("a", { href: this.#href({}) }, "Back to the newest"));
      fill(this.pane, failure(answer.error));
      this.history?.choose(null);
      return;
    }
    fill(
      this.facts,
      answer.description,
      answer.updated_at && [" · ", time(answer.updated_at)],
      !checkpoint && el("span.live", "following"),
    );
    fill(this.step, answer.shown && this.#stepFacts(answer.shown));
    if (!isOpen) this.#openPane(signal);
    else await Promise.all([checkpoint || this.#refreshPane(), this.history?.refresh()]);
    if (answer.shown && !signal.aborted) this.history.choose(answer.shown.number, !isOpen);
  }

  #stepFacts(row) {
    const marks = row.marks.map((mark) => {
      const tag = `.mark.${mark.name}`;
      if (mark.name === "subgraph") {
        return el(
          `a${tag}`,
          { href: this.#href({ namespace: mark.value }) },
          `Enter ${shortNamespace(mark.value)}`,
        );
      }
      if (mark.name === "fork" && mark.value) {
        return el(
          `a${tag}`,
          { href: href("conversation", { kind: this.source.kind, id: mark.value }) },
          markText(mark),
        );
      }
      return el(`span${tag}`, markText(mark), mark.preview && `: ${oneLine(mark.preview)}`);
    });
    if (!this.parameters.checkpoint) return marks;
    const back = el(
      "a.back",
      { href: this.#href({ tab: this.parameters.tab }) },
      "Back to the newest",
    );
    return [
      el("b", { title: row.id }, `As of checkpoint #${number(row.number)}`),
      time(row.created_at),
      marks,
      back,
    ];
  }

  #openPane(signal) {
    const { checkpoint, q, at } = this.parameters;
    const source = { ...this.source, checkpoint, q };
    let transcript = null;
    if (this.tab === "state" || this.tab === "changes") {
      this.#refreshPane = this.#nodePane({ ...source, root: this.tab }, signal);
      this.#refreshPane();
    } else {
      transcript = new Transcript(source, /^\d+$/.test(at) ? Number(at) : undefined, signal);
      fill(this.pane, transcript.element);
      this.#refreshPane = () => transcript.refresh();
    }
    // Comparing reads two whole states, so it waits until a checkpoint is chosen.
    if (!checkpoint || this.tab === "changes") return;
    const summarize = (node) => {
      this.#summarize(node);
      transcript?.markAdded(node.added_ranges);
    };
    get("node", { ...source, root: "changes" }, signal).then(summarize, () => {}); // The tab says why.
  }

  #summarize(node) {
    fill(this.tabs.querySelector("[data-tab=changes] span"), changeSummary(node));
  }

  /** Return a function that draws the state or the changes, unless they are as last drawn. */
  #nodePane(source, signal) {
    const scroller = el("div.scroller.padded", { tabindex: 0 }, loading());
    fill(this.pane, scroller);
    let drawn = null;
    return async () => {
      try {
        const node = await get("node", source, signal);
        if (drawn === (drawn = JSON.stringify(node))) return;
        fill(scroller, (source.root === "state" ? sections : changes)(node, source));
        if (source.root === "changes") this.#summarize(node);
      } catch (error) {
        fill(scroller, failure(error));
        drawn = null;
      }
    };
  }
}
