// Builds elements. A string is only ever a text node, so stored text cannot become markup.

/** Make an element from "tag.class.class", optional attributes and listeners, and children. */
export function el(description, ...children) {
  const [tag, ...classes] = description.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) {
      if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
      else if (isPresent(value)) element.setAttribute(name, value);
    }
  }
  return fill(element, children);
}

/** Replace an element's children. Lists are flattened, and null and false are left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(isPresent));
  return element;
}

function isPresent(value) {
  return value !== null && value !== undefined && value !== false;
}

/** Return text with each occurrence of `sought` in a <mark>. */
export function marked(text, sought, matchesCase = false) {
  if (!sought) return [text];
  const literal = sought.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  const pieces = text.split(new RegExp(`(${literal})`, matchesCase ? "u" : "iu"));
  return pieces.map((piece, at) => (at % 2 ? el("mark", piece) : piece));
}
