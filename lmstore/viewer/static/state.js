// Draws what an id holds beside its own messages, and what one step changed.

import { el } from "./dom.js";
import { counted } from "./format.js";
import { anyValue } from "./messages.js";
import { notice } from "./notices.js";
import { children } from "./values.js";

export function sections(node, source) {
  if (!node.size) return notice("No other state", "Only messages are stored here.");
  const section = (child) =>
    el("section.card", child.key && el("h2", child.key), anyValue(child, source));
  return children(node, source, (nodes) => nodes.map(section));
}

/** Such as "+2 −1 messages, 3 values". */
export function changeSummary({ added, removed, values }) {
  const signs = [added && `+${added}`, removed && `−${removed}`].filter(Boolean).join(" ");
  const messages = signs && `${signs} ${added + removed === 1 ? "message" : "messages"}`;
  return [messages, values && counted(values, "value")].filter(Boolean).join(", ") || "none";
}

export function changes(node, source) {
  const since = node.parent
    ? `Since checkpoint #${node.parent}`
    : "This checkpoint has no parent, so all of it is new";
  if (!node.size)
    return notice(
      "This step changed nothing",
      node.parent && `It equals checkpoint #${node.parent}.`,
    );
  const change = (child) =>
    el(
      `div.change.${child.sign}`,
      el(
        "span.sign",
        { role: "img", "aria-label": child.sign },
        child.sign === "added" ? "+" : "−",
      ),
      child.key && el("span.key", child.key),
      anyValue(child, source),
    );
  return [el("p.faint", since), children(node, source, (nodes) => nodes.map(change))];
}
