// What pages are made of.

import { fill, h } from "./dom.js";
import { words } from "./format.js";

const TONES = {
  good: ["active", "enabled", "completed", "ok", "accepted"],
  bad: ["failed", "broken", "refusal", "refused", "interrupted", "erasure"],
  warn: ["creating", "degraded", "disabled", "shared", "unclaimed", "admin_access", "sharing", "cancelled"],
};

export function badge(state) {
  const tone = Object.keys(TONES).find((name) => TONES[name].includes(state)) ?? "plain";
  return h(`span.badge.${tone}`, words(state));
}

export const link = (to, ...content) => h("a", { href: `#${to}` }, content);
export const empty = (text) => h("p.empty", text);
export const problem = (error) => h("p.problem", { role: "alert" }, error.message);
export const json = (value) => h("pre.json", { tabindex: 0 }, JSON.stringify(value, null, 2));
export const field = (label, control) => h("label.field", h("span", label), control);
export const options = (values) => values.map((value) => h("option", { value }, value));
export const facts = (pairs) => h("dl.facts", Object.entries(pairs).map(([name, value]) => h("div", h("dt", name), h("dd", value))));

export function heading(title, { above, below, actions } = {}) {
  const text = h("div", above && h("p.crumbs", above), h("h1", { tabindex: -1 }, title), below && h("p.muted", below));
  return h("header.heading", text, h("div.actions", actions));
}

export function card(title, ...content) {
  return h("section.card", { "aria-label": title }, h("h2", title), content);
}

export function notify(message, tone = "plain") {
  const note = h(`p.toast.${tone}`, message);
  document.querySelector(".toasts").append(note);
  setTimeout(() => note.remove(), 8000);
}

/** Wraps what a control does: it cannot run twice at once, and a failure is shown. */
export function guarded(action) {
  let running = false;
  return async (event) => {
    event.preventDefault();
    if (running) return;
    running = true;
    try {
      await action(event);
    } catch (error) {
      if (error.name !== "AbortError") notify(error.message, "bad");
    } finally {
      running = false;
    }
  };
}

export const button = (label, action, style = "plain") => h(`button.${style}`, { type: "button", onclick: guarded(action) }, label);

/** Resolves to true if the dialog was confirmed. With no `confirm`, it only informs. */
export function ask(title, content, confirm, style = "primary") {
  const close = h("button.plain", { type: "button", onclick: () => dialog.close() }, confirm ? "Cancel" : "Close");
  const choices = h("div.actions", close, confirm && h(`button.${style}`, { value: "yes" }, confirm));
  const dialog = h("dialog", { "aria-label": title }, h("form", { method: "dialog" }, h("h2", title), content, choices));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    });
  });
}

/** `columns` maps each heading to the function that makes its cell. */
export function table(columns, rows) {
  const head = h("tr", Object.keys(columns).map((title) => h("th", { scope: "col" }, title)));
  const body = rows.map((row) => h("tr", Object.values(columns).map((cell) => h("td", cell(row)))));
  return h("div.scroll", h("table", h("thead", head), h("tbody", body)));
}

/** A table that holds one page at a time, however long the listing. `load(after)` fetches a page. */
export function listing(columns, load, whenEmpty) {
  const [rows, pager] = [h("div", empty("Loading…")), h("nav.pager", { "aria-label": "Pages", hidden: true })];
  let [cursors, next, latest] = [[undefined], null, 0];
  const back = button("Previous", () => cursors.length > 1 && show(cursors.slice(0, -1)));
  const onward = button("Next", () => next && show([...cursors, next]));

  async function show(wanted) {
    const mine = ++latest;
    const page = await load(wanted.at(-1)).catch((error) => ({ error }));
    if (mine !== latest) return;
    const data = page.data ?? page.entries ?? [];
    [cursors, next] = [wanted, page.has_more ? page.last_id : null];
    fill(rows, page.error ? problem(page.error) : data.length ? table(columns, data) : empty(whenEmpty));
    back.ariaDisabled = cursors.length === 1;
    onward.ariaDisabled = !next;
    pager.hidden = cursors.length === 1 && !next;
  }

  show(cursors);
  return Object.assign(h("div", rows, fill(pager, back, onward)), { reload: () => show([undefined]) });
}

/** Calls `work` now and then again and again, until the page is left. */
export function poll(work, seconds, signal) {
  const timer = setInterval(() => document.hidden || work().catch(() => {}), seconds * 1000);
  signal.addEventListener("abort", () => clearInterval(timer));
  return work();
}


export function afterTyping(edit) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(edit, 200);
  };
}
