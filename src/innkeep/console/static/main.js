// Signing in, the frame around the pages, and which page an address means.

import { credential, get, redeem } from "./api.js";
import { fill, h } from "./dom.js";
import { agentPage, agentsPage } from "./pages/agents.js";
import { auditPage } from "./pages/audit.js";
import { overviewPage } from "./pages/overview.js";
import { playgroundPage } from "./pages/playground.js";
import { sessionPage } from "./pages/session.js";
import { turnPage, turnsPage } from "./pages/turns.js";
import { userPage, usersPage } from "./pages/users.js";
import { button, field, guarded, heading, link, problem } from "./parts.js";

// The roles only tidy the menu: the API decides what a key may do.
const SECTIONS = [
  { name: "overview", title: "Overview", role: "admin", pages: [overviewPage] },
  { name: "agents", title: "Agents", pages: [agentsPage, agentPage, sessionPage] },
  { name: "playground", title: "Playground", pages: [playgroundPage] },
  { name: "users", title: "Users", role: "admin", pages: [usersPage, userPage] },
  { name: "turns", title: "Multi-agent turns", pages: [turnsPage, turnPage] },
  { name: "audit", title: "Audit", role: "admin", pages: [auditPage] },
];

const brand = () => h("p.brand", h("img", { src: "key.svg", alt: "" }), "Innkeep");
const toasts = h("div.toasts", { role: "status" });
let leaving = new AbortController();
let me = null;

function showSignIn(error) {
  leaving.abort();
  credential.clear();
  me = null;
  const key = h("input", { type: "password", required: true, autocomplete: "off", pattern: "\\s*[!-~]+\\s*" });
  const signIn = guarded(() => {
    credential.set(key.value.trim());
    return route();
  });
  const hint = h("p.muted", "On the server's machine, ", h("code", "innkeep console"), " prints a link that needs no key.");
  const form = h("form.card", { onsubmit: signIn }, brand(), h("h1", "Sign in"), error && problem(error), field("API key or token", key), h("button.primary", "Sign in"), hint);
  fill(document.body, h("main.sign-in", form), toasts);
  key.focus();
}

function showFrame(sections, current) {
  const main = h("main", { tabindex: -1 });
  const entry = ({ name, title }) => h("a", { href: `#/${name}`, "aria-current": name === current && "page" }, title);
  const account = h("footer", h("strong", me.caller), h("span", me.roles.join(", ")), button("Sign out", () => showSignIn(), "link"));
  const side = h("aside", brand(), h("nav", { "aria-label": "Sections" }, sections.map(entry)), account);
  fill(document.body, side, main, toasts);
  return main;
}

async function route() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const [address, search] = location.hash.slice(2).split("?");
  const [name, ...encoded] = address.split("/");
  try {
    if (name === "sign-in") {
      history.replaceState(null, "", "#/");
      credential.set(await redeem(encoded.pop()));
      me = null;
    }
    if (!credential.get()) return showSignIn();
    me ??= await get("/console/me");
  } catch (error) {
    return showSignIn(error);
  }
  if (signal.aborted) return;

  const may = (role) => me.roles.includes(role);
  const sections = SECTIONS.filter(({ role }) => !role || may(role));
  const section = SECTIONS.find((each) => each.name === name) ?? sections[0];
  const main = showFrame(sections, section.name);
  document.title = `${section.title} · Innkeep`;
  try {
    const page = section.pages[encoded.length] ?? section.pages[0];
    const context = { may, signal, query: new URLSearchParams(search), refresh: route };
    fill(main, await page(context, ...encoded.map(decodeURIComponent)));
  } catch (error) {
    fill(main, heading(section.title), problem(error), link(`/${sections[0].name}`, `Back to ${sections[0].title}`));
  }
  if (!signal.aborted) main.querySelector("h1").focus();
}

addEventListener("hashchange", route);
addEventListener("innkeep:signed-out", () => me && showSignIn(new Error("The key is no longer valid.")));
route();
