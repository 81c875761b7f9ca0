// A conversation that scrolls. Only a window of its messages is in the page, however long it is.

import { get } from "./api.js";
import { el, fill } from "./dom.js";
import { counted } from "./format.js";
import { message, paired } from "./messages.js";
import { failure, loading, notice } from "./notices.js";

const PAGE = 40;
const MAX_WINDOW = 200; // The most that the server gives at once.
const LOAD_WITHIN_PIXELS = 400;
const AT_END_WITHIN_PIXELS = 40;

export class Transcript {
  #start = 0;
  #total = 0;
  #messages = [];
  #drawn = new Map(); // Elements by their message's JSON, so that a redraw keeps what is unfolded.
  #addedRanges = [];
  #tasks = Promise.resolve();
  #waitingTasks = 0;
  #hasFailed = false;

  /** It opens at the message with the index `at`, or else at the end. */
  constructor(source, at, signal) {
    this.source = { ...source, root: "messages" };
    this.signal = signal;
    this.earlier = el("div.edge");
    this.later = el("div.edge");
    this.list = el("div.conversation", loading());
    const attributes = {
      tabindex: 0,
      role: "log",
      "aria-label": "Messages",
      onscroll: () => this.#loadNearEdges(),
    };
    this.scroller = el("div.scroller", attributes, this.earlier, this.list, this.later);
    this.jumps = el(
      "div.jumps",
      { hidden: "" },
      el("button", { onclick: () => this.#run(() => this.#openAt(0)) }, "↑ Start"),
      el("button", { onclick: () => this.#run(() => this.#openAtEnd()) }, "↓ End"),
    );
    this.element = el("div.transcript", this.scroller, this.jumps);
    this.#run(async () =>
      at === undefined ? this.#openAtEnd() : (await this.#openAt(at))?.classList.add("sought"),
    );
  }

  /** Read the window again, since a write may have changed any message. */
  refresh() {
    return this.#run(async () => {
      const hasEnd = this.#stop >= this.#total;
      const page = await this.#fetch(this.#start, hasEnd ? MAX_WINDOW : this.#messages.length);
      const isFollowing = hasEnd && this.#pixelsBelow < AT_END_WITHIN_PIXELS;
      const isBehind = page.start + page.messages.length < page.total;
      if (!page.messages.length || (isFollowing && isBehind)) return this.#openAtEnd();
      this.#show(page);
      if (isFollowing) this.scroller.scrollTop = this.scroller.scrollHeight;
    });
  }

  /** Set off the messages in these [start, stop) ranges. */
  markAdded(ranges) {
    this.#addedRanges = ranges;
    for (const element of this.list.querySelectorAll("[data-index]")) {
      const index = Number(element.dataset.index);
      element.classList.toggle(
        "added",
        ranges.some(([start, stop]) => start <= index && index < stop),
      );
    }
  }

  get #stop() {
    return this.#start + this.#messages.length;
  }

  get #pixelsBelow() {
    return this.scroller.scrollHeight - this.scroller.scrollTop - this.scroller.clientHeight;
  }

  /** Run tasks one after another, since each moves the window that the next starts from. */
  #run(task) {
    this.#waitingTasks++;
    this.#tasks = this.#tasks.then(async () => {
      try {
        await task();
        this.#hasFailed = false;
      } catch (error) {
        this.#hasFailed = true;
        this.#show({ start: 0, total: 0, messages: [] });
        fill(this.list, failure(error));
      }
      this.#waitingTasks--;
      this.#loadNearEdges();
    });
    return this.#tasks;
  }

  #fetch(start, count) {
    return get("messages", { ...this.source, start, count }, this.signal);
  }

  async #openAtEnd() {
    this.#show(await this.#fetch(null, PAGE));
    this.scroller.scrollTop = this.scroller.scrollHeight;
  }

  async #openAt(index) {
    const page = await this.#fetch(Math.max(0, index - PAGE / 2), PAGE);
    if (!page.messages.length) return this.#openAtEnd();
    this.#show(page);
    const element = this.list.querySelector(`[data-index="${index}"]`);
    (element?.querySelector("mark") ?? element)?.scrollIntoView({ block: "center" });
    if (index === 0 && !this.source.q) this.scroller.scrollTop = 0;
    return element;
  }

  #loadNearEdges() {
    if (this.#waitingTasks || this.#hasFailed || !this.scroller.clientHeight) return;
    if (this.#start > 0 && this.scroller.scrollTop < LOAD_WITHIN_PIXELS) {
      this.#run(() => this.#loadEarlier());
    } else if (this.#stop < this.#total && this.#pixelsBelow < LOAD_WITHIN_PIXELS) {
      this.#run(() => this.#loadLater());
    }
  }

  async #loadEarlier() {
    const start = Math.max(0, this.#start - PAGE);
    const page = await this.#fetch(start, this.#start - start);
    if (page.total < this.#stop || !page.messages.length) return this.#openAtEnd();
    this.#show({ ...page, messages: [...page.messages, ...this.#messages].slice(0, MAX_WINDOW) });
  }

  async #loadLater() {
    const page = await this.#fetch(this.#stop, PAGE);
    if (page.total <= this.#stop) return this.#openAtEnd();
    // Salvage may have left a gap. The window then ends there, and "End" reaches what follows.
    const total = page.messages.length ? page.total : this.#stop;
    const messages = [...this.#messages, ...page.messages].slice(-MAX_WINDOW);
    this.#show({ start: this.#stop + page.messages.length - messages.length, total, messages });
  }

  /** Draw a new window, keeping the messages that are on screen where they are. */
  #show({ start, total, messages }) {
    const topOf = (element) => element.getBoundingClientRect().top;
    const anchors = [...this.#drawn.values()]
      .map((element) => [element, topOf(element)])
      .filter(([, top]) => top >= topOf(this.scroller));
    [this.#start, this.#total, this.#messages] = [start, total, messages];
    this.#drawn = new Map(
      paired(messages).map((node) => {
        const key = JSON.stringify(node);
        return [key, this.#drawn.get(key) ?? message(node, this.source)];
      }),
    );
    placeChildren(
      this.list,
      total
        ? [...this.#drawn.values()]
        : [notice("No messages", "The State tab shows what else is stored.")],
    );
    fill(this.earlier, start > 0 && counted(start, "earlier message"));
    fill(this.later, this.#stop < total && counted(total - this.#stop, "later message"));
    this.markAdded(this.#addedRanges);
    this.jumps.hidden = this.scroller.scrollHeight <= this.scroller.clientHeight;
    const [anchor, oldTop] = anchors.find(([element]) => element.isConnected) ?? [];
    if (anchor) this.scroller.scrollTop += topOf(anchor) - oldTop;
  }
}

/** Like `replaceChildren`, but an element that stays keeps its focus and its selection. */
function placeChildren(parent, wanted) {
  const kept = new Set(wanted);
  for (const child of [...parent.children]) if (!kept.has(child)) child.remove();
  wanted.forEach((child, at) => {
    if (parent.children[at] !== child) parent.insertBefore(child, parent.children[at] ?? null);
  });
}
