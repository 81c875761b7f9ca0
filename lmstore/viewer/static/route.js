// A view's address is the URL's fragment: #/page?name=value.

export function currentRoute() {
  const [, page = "", query] = location.hash.match(/^#\/([^?]*)\??(.*)/) ?? [];
  return { page, parameters: Object.fromEntries(new URLSearchParams(query)) };
}

export function queryOf(parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value || value === 0);
  return new URLSearchParams(given).toString();
}

export function href(page, parameters = {}) {
  const query = queryOf(parameters);
  return `#/${page}${query && "?"}${query}`;
}

/** The address of an id of any kind. */
export function hrefOf(store, { kind, id }, parameters = {}) {
  const page = store.kinds[kind].has_messages ? "conversation" : "item";
  return href(page, { kind, id, ...parameters });
}
