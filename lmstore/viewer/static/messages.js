// Draws messages, with each tool's result beside the call that it answers.

import { get } from "./api.js";
import { el, marked } from "./dom.js";
import { awaited } from "./notices.js";
import { children, folded, text, value } from "./values.js";

const ROLES = ["user", "assistant", "tool", "system"];
const MAX_UNFOLDED_THINKING = 600;

/** Draw any node that a stored value can hold. */
export function anyValue(node, source) {
  return value(node, source, (other) => {
    const draw = (nodes) => paired(nodes).map((each) => message(each, source));
    return el(
      "div.conversation",
      other.type === "message" ? draw([other]) : children(other, source, draw),
    );
  });
}

const isResult = (part) => part.type === "result" || part.type === "error";

/**
 * Return the messages with each result moved into its call, as `answer`. A message that is left
 * with no part is dropped. Without ids, results answer the calls of their tool in order.
 */
export function paired(messages) {
  const waiting = new Map();
  return messages.flatMap((original) => {
    let hasGivenResult = false;
    const parts = original.children.flatMap((part) => {
      const key = part.call_id || part.name;
      if (part.type === "call") {
        const call = { ...part };
        waiting.set(key, [...(part.call_id ? [] : (waiting.get(key) ?? [])), call]);
        return [call];
      }
      const call = isResult(part) && waiting.get(key)?.shift();
      if (!call) return [part];
      call.answer = { ...part, index: original.index, stored: original.children[0] };
      hasGivenResult = true;
      return [];
    });
    const isSpent = hasGivenResult && parts.length === 1 && original.stop === original.size;
    return isSpent ? [] : [{ ...original, children: parts }];
  });
}

export function message(node, source) {
  const [stored, ...shown] = node.children;
  const body = el("div.parts");
  const parts = children({ ...node, children: shown }, source, (nodes) =>
    nodes.filter((each) => each.type !== "stored").map((each) => part(each, source)),
  );
  body.append(el("div.stack", node.size > 1 ? parts : el("span.faint", "No content")));
  return el(
    `article.message.${ROLES.includes(node.role) ? node.role : "other"}`,
    { "data-index": node.index },
    el(
      "header",
      el("span.role", node.role || "value"),
      numberButton(node.index, stored, source, body),
      el("span.name", { title: node.name }, node.name),
    ),
    body,
  );
}

/** The message's number, as a button that shows the message as it is stored. */
function numberButton(index, stored, source, holder) {
  let shown = null;
  const onclick = () => {
    shown?.remove();
    const draw = (node) => node.children.map((child) => anyValue(child, source));
    shown = shown
      ? null
      : el("div.stored", awaited(get("node", { ...source, path: stored.path }), draw));
    if (shown) holder.append(shown);
    button.ariaExpanded = Boolean(shown);
  };
  const attributes = {
    onclick,
    title: "Show the message as it is stored",
    "aria-expanded": "false",
  };
  const button = el("button.number", attributes, index === undefined ? "{}" : `#${index + 1}`);
  return stored && button;
}

function part(node, source) {
  switch (node.type) {
    case "text":
      return text(node, source, true);
    case "thinking": {
      const isOpen = Boolean(source.q) || node.size <= MAX_UNFOLDED_THINKING;
      return el(
        "div.thinking",
        folded("Thinking", () => text(node, source, true), isOpen),
      );
    }
    case "attachment":
      return el(
        "div.attachment",
        { title: "Only raster images held in the store are shown" },
        text(node, source),
      );
    case "call":
      return el(
        "div.exchange",
        side("call", node.name, node, source),
        node.answer && result(node.answer, source),
      );
    case "result":
    case "error":
      return el("div.exchange", result(node, source));
    case "value":
      return el("div.exchange", side("value", node.name, node, source));
    default:
      return anyValue(node, source);
  }
}

function result(node, source) {
  const element = side(node.type, node.type, node, source);
  if (node.stored) {
    element.dataset.index = node.index;
    element.firstChild.append(numberButton(node.index, node.stored, source, element));
  } else if (node.name) {
    element.firstChild.append(el("span.name", node.name));
  }
  return element;
}

/** One side of an exchange with a tool, where text is output and not prose. */
function side(type, title, node, source) {
  const draw = (child) => (child.type === "text" ? text(child, source) : part(child, source));
  const body = children(node, source, (nodes) => nodes.map(draw));
  return el(
    `section.${type}`,
    el("header", el("b", marked(title, source.q))),
    el("div.stack", body),
  );
}
