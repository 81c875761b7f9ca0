// Counts, sizes and times, as text for people.

import { el } from "./dom.js";

export const number = (count) => count.toLocaleString("en");

export function counted(count, noun) {
  return `${number(count)} ${count === 1 ? noun : plural(noun)}`;
}

export const plural = (noun) => (noun.endsWith("ry") ? `${noun.slice(0, -1)}ies` : `${noun}s`);

export function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(units.length - 1, Math.floor(Math.log2(bytes || 1) / 10));
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${units[power]}`;
}

/** An id with its controls escaped, and the marks that would hide in it or reorder it. */
export function escaped(id) {
  const code = (character) => character.charCodeAt(0).toString(16).padStart(4, "0");
  return id.replace(/[\p{Cc}\p{Bidi_Control}\u200b\ufeff]/gu, (each) => `\\u${code(each)}`);
}

/** A local time, with its date unless that is today's. */
export function time(iso) {
  if (!iso) return null;
  const moment = new Date(iso);
  const [day, clock] = moment.toLocaleString("sv").split(" "); // Swedish is written as ISO 8601.
  const isToday = moment.toDateString() === new Date().toDateString();
  return el(
    "time",
    { datetime: iso, title: `${day} ${clock}` },
    isToday ? clock : `${day} ${clock}`,
  );
}

/** A clipped node on one line. */
export function oneLine(node, isNested = false) {
  const rest = node.stop < node.size ? "…" : "";
  if (node.type === "image") return "image";
  if (!node.children) return node.text + rest;
  const items = node.children.map(
    (child) => (node.type === "map" ? `${child.key}: ` : "") + oneLine(child, true),
  );
  const text = [...items, rest].filter(Boolean).join(", ");
  if (node.type !== "map") return `[${text}]`;
  return isNested || !text ? `{${text}}` : text;
}
