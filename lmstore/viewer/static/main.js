// Shows the page that the address names.
//
// A page is made from the store's description, the address's parameters, and a signal that is
// aborted when it is left. It has an `element` and a `title`. If it has `update`, that may take on
// new parameters in place.

import { get, takeToken } from "./api.js";
import { BROWSED_KINDS, FolderPage, ItemPage } from "./browse-pages.js";
import { ConversationPage } from "./conversation-page.js";
import { ConversationsPage } from "./conversations-page.js";
import { el, fill } from "./dom.js";
import { listenToKeys } from "./keyboard.js";
import { failure, loading, notice } from "./notices.js";
import { OverviewPage } from "./overview-page.js";
import { currentRoute, href } from "./route.js";

const PAGES = new Map([
  ["", ConversationsPage],
  ["conversation", ConversationPage],
  ["folder", FolderPage],
  ["item", ItemPage],
  ["overview", OverviewPage],
]);
const main = document.querySelector("main");
let store = null;
let page = null;
let leaving = new AbortController();

function drawSections({ page: name, parameters }) {
  const link = (title, address, isCurrent) =>
    el("a", { href: address, "aria-current": isCurrent && "page" }, title);
  fill(
    document.querySelector(".top nav"),
    link("Conversations", href(""), name === "" || name === "conversation"),
    link("Overview", href("overview"), name === "overview"),
    Object.entries(BROWSED_KINDS).map(([kind, title]) =>
      link(title, href("folder", { kind }), name !== "" && kind === parameters.kind),
    ),
  );
}

function show() {
  const route = currentRoute();
  const Page = PAGES.get(route.page);
  drawSections(route);
  if (page && page.constructor === Page && page.update?.(route.parameters)) return;
  leaving.abort();
  leaving = new AbortController();
  page = Page ? new Page(store, route.parameters, leaving.signal) : null;
  fill(main, page?.element ?? notice("There is no such page"));
  document.title = [page?.title, store.name, "lmstore"].filter(Boolean).join(" · ");
  main.focus();
}

function focusSearch() {
  if (!(page instanceof ConversationsPage)) {
    history.pushState(null, "", href(""));
    show();
  }
  page.form.elements.q.select();
}

addEventListener("hashchange", () => (takeToken() ? location.reload() : store && show()));
takeToken();
fill(main, loading());
try {
  store = await get("store");
  fill(document.getElementById("store-name"), store.name);
  listenToKeys(() => page, focusSearch);
  show();
} catch (error) {
  fill(main, failure(error));
}
