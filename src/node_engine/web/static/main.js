// Shows the page that the address names. A page's `show` returns its element, and stops working when `signal` aborts.

import { currentAddress } from "./lib/address.js";
import { get, service, Refusal } from "./lib/api.js";
import { h } from "./lib/dom.js";
import { blank, toast } from "./parts/notices.js";
import { themeButton } from "./parts/theme.js";

// The pattern's groups are the page's `parts`. Last is the link in the header that the page belongs to.
const PAGES = [
  [/^$/, "home", "#/"],
  [/^flows\/(.+)$/, "flow", "#/"],
  [/^new$/, "flow", "#/"],
  [/^runs\/([^/]+)$/, "run", "#/"],
  [/^open$/, "open", "#/open"],
  [/^chat(?:\/(.+))?$/, "chat", "#/chat"],
  [/^batches$/, "batches", "#/batches"],
  [/^batches\/([^/]+)$/, "batch", "#/batches"],
  [/^batches\/([^/]+)\/lines\/(\d+)$/, "line", "#/batches"],
  [/^batches\/([^/]+)\/compare\/([^/]+)$/, "compare", "#/batches"],
];

const main = document.querySelector("main");
let visit = new AbortController();
let welcome = null;

async function pageAt({ path, query }, signal) {
  if (!welcome || welcome.needs_token) welcome = await get("pages/welcome");
  if (welcome.needs_token) return (await import("./pages/token.js")).show({ retry: navigate });
  const [pattern, name, section] = PAGES.find(([each]) => each.test(path)) ?? [];
  if (!name) throw new Refusal(404, "There is no page at this address.");
  for (const link of document.querySelectorAll(".top nav a")) link.ariaCurrent = link.hash === section ? "page" : null;
  const parts = pattern
    .exec(path)
    .slice(1)
    .map((part) => part && decodeURIComponent(part));
  return (await import(`./pages/${name}.js`)).show({ parts, query, signal, served: welcome.served });
}

function failure(error) {
  if (!(error instanceof Refusal || error instanceof URIError)) console.error(error);
  const again = h("button.button", { onclick: () => location.reload() }, "Try again");
  const home = h("a.button", { href: "#/" }, "Go to the home page");
  return blank(error.status === 404 ? "Not found" : "This page cannot be shown", error.message, again, home);
}

async function navigate() {
  visit.abort();
  const { signal } = (visit = new AbortController());
  document.title = "Node Engine";
  main.ariaBusy = "true";
  const page = await pageAt(currentAddress(), signal).catch((error) => signal.aborted || failure(error));
  if (signal.aborted) return;
  main.ariaBusy = null;
  main.replaceChildren(page);
  main.scrollTop = 0;
  (main.querySelector("[data-focus]") ?? main).focus({ preventScroll: true });
}

// What goes wrong in a click's handler ends up here, so no handler needs a catch of its own.
addEventListener("unhandledrejection", (event) => {
  if (event.reason instanceof Refusal) toast(event.reason.message);
  if (event.reason instanceof Refusal || event.reason?.name === "AbortError") event.preventDefault();
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input, textarea")) return;
  const search = [...main.querySelectorAll("[type=search]")].at(-1);
  if (!search) return;
  event.preventDefault();
  search.focus();
});
addEventListener("hashchange", navigate);
service.addEventListener("reached", ({ detail }) => (document.querySelector("#offline").hidden = detail));
service.addEventListener("refused", () => {
  welcome = null;
  navigate();
});

document.querySelector(".top").append(themeButton());
navigate();
