// Draws the clipped nodes that the server makes of stored values, and fetches what they leave out.
// A `source` holds the parameters that name the root of a node's path.

import { get, withContentUrl } from "./api.js";
import { el, marked } from "./dom.js";
import { counted, number, oneLine, size } from "./format.js";
import { failure, moreButton } from "./notices.js";

const MAX_UNASKED_IMAGE_BYTES = 8 * 2 ** 20;
const MAX_UNFOLDED_ITEMS = 12;
const CODE = /(```[^]*?```|`[^`\n]+`)/;

const fetchMore = (node, source, start) => get("node", { ...source, path: node.path, start });

/** Return what `draw` makes of a node's children, and a button for the rest. */
export function children(node, source, draw) {
  const more = async () => children(await fetchMore(node, source, node.stop), source, draw);
  const left = node.size - node.stop;
  return [draw(node.children), left > 0 && moreButton(`Show more (${number(left)} left)`, more)];
}

/** Return a text, cut short with buttons for the rest. Prose has its `code` set off. */
export function text(node, source, isProse = false) {
  const unit = node.type === "bytes" ? "byte" : "character";
  const set = (piece, at) => {
    const content = marked(piece, source.q);
    return at % 2 ? el(piece.startsWith("```") ? "code.block" : "code", content) : content;
  };
  const from = (piece) => [
    (isProse ? piece.text.split(CODE) : [piece.text]).map(set),
    piece.stop < piece.size && rest(piece),
  ];
  const rest = (piece) => {
    const more = async () => from(await fetchMore(node, source, piece.stop));
    const buttons = moreButton(`Show more (${counted(piece.size - piece.stop, unit)} left)`, more);
    buttons.append(el("button", { onclick: () => save(node, source, buttons) }, "Save all"));
    return buttons;
  };
  const element = el(`div.${isProse ? "prose" : "text"}`, from(node));
  const restart = async () =>
    element.replaceWith(text(await fetchMore(node, source, 0), source, isProse));
  if (node.start)
    element.prepend(
      moreButton(`Show from the start (${counted(node.start, unit)} earlier)`, restart),
    );
  return element;
}

function save(node, source, beside) {
  const download = node.type === "bytes" ? "value.bin" : "value.txt";
  withContentUrl(source, node, (href) => el("a", { href, download }).click()).catch((error) =>
    beside.append(failure(error)),
  );
}

/** The frame has its height from the start, so that a conversation does not move as images load. */
function image(node, source) {
  const description = `${node.media_type}, ${size(node.bytes)}`;
  const draw = () => {
    const picture = el("img", { alt: description });
    const onclick = () => frame.classList.toggle("whole");
    const frame = el("button.image", { onclick, title: description }, picture);
    withContentUrl(source, node, (url) => Object.assign(picture, { src: url }).decode()).catch(() =>
      frame.replaceWith(el("div.attachment", `An image that cannot be read (${description})`)),
    );
    return frame;
  };
  if (node.bytes <= MAX_UNASKED_IMAGE_BYTES) return draw();
  return moreButton(`Show the image (${description})`, async () => draw());
}

/** Return a <details> whose content is drawn when it is first opened. */
export function folded(summary, draw, isOpen = false) {
  const element = el("details", el("summary", summary));
  const add = () => element.append(el("div.inside", draw()));
  element.open = isOpen;
  if (isOpen) add();
  else element.addEventListener("toggle", add, { once: true });
  return element;
}

/** `drawOther` draws the types of node that are not plain values. */
export function value(node, source, drawOther) {
  if (node.type === "image") return image(node, source);
  if (node.type === "literal" && node.stop === node.size) return el("div.literal", node.text);
  if (["text", "bytes", "literal"].includes(node.type)) {
    return node.size ? text(node, source) : el("div.literal", '""');
  }
  if (!isContainer(node)) return drawOther(node, source);
  if (!node.size) return el("div.literal", node.name ?? oneLine(node));
  const fields = children(node, source, (nodes) =>
    nodes.map((child) => field(child, source, drawOther)),
  );
  return el("div.fields", node.name && el("div.faint", node.name), fields);
}

const isContainer = (node) => node.type === "map" || node.type === "list";

function field(node, source, drawOther) {
  const key = el("span.key", marked(String(node.key), source.q));
  if (!(node.children && node.size)) return el("div.field", key, value(node, source, drawOther));
  const noun = { map: "field", list: "item", conversation: "message" }[node.type];
  const summary = [key, el("span.faint", noun ? counted(node.size, noun) : "message")];
  if (isContainer(node) && node.stop) summary.push(el("span.preview", oneLine(node).slice(0, 200)));
  const isOpen = node.stop > 0 && (node.size <= MAX_UNFOLDED_ITEMS || !isContainer(node));
  return folded(summary, () => value(node, source, drawOther), isOpen);
}
