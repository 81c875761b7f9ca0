// A list that the server gives a page at a time.

import { get } from "./api.js";
import { el } from "./dom.js";
import { awaited, moreButton } from "./notices.js";

/**
 * `draw` makes a row, `empty` stands in for no rows, and `warn` may put a notice before a page.
 * A write can move a row from one page to the next, so one that has been shown is passed over.
 */
export function pagedList(
  endpoint,
  parameters,
  signal,
  { draw, empty, warn = () => null, waiting },
) {
  const seen = new Set();
  const isNew = ({ kind, id, index, folder }) => {
    const key = JSON.stringify([kind, id, index, folder]);
    return !seen.has(key) && seen.add(key);
  };
  const rows = (page) => {
    const more = async () => rows(await get(endpoint, { ...parameters, ...page.next }, signal));
    return [
      warn(page),
      page.rows.filter(isNew).map(draw),
      page.next && moreButton("Show more", more),
    ];
  };
  const first = (page) =>
    page.rows.length ? el("div.rows", { "data-rows": "" }, rows(page)) : [warn(page), empty];
  return awaited(get(endpoint, parameters, signal), first, waiting);
}
