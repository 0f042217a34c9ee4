// A session's files, for its page and for the playground.

import { get, path, save, send } from "./api.js";
import { fill, h } from "./dom.js";
import { bytes, when } from "./format.js";
import { ask, button, guarded, listing } from "./parts.js";

const PREVIEW_BYTES = 200_000;

export function fileBrowser(agent, session, { user, compact } = {}) {
  const route = path`/agents/${agent}/endpoint/sessions/${session}/files`;
  const crumbs = h("p.crumbs");
  let folder = [];
  const at = (name) => [...folder, name].join("/");
  const content = (entry) => send("GET", `${route}/content`, { query: { path: at(entry.name) }, user });
  const download = async (entry) => save(await content(entry), entry.name);

  async function open(entry) {
    if (entry.is_directory) return go([...folder, entry.name]);
    if (entry.size > PREVIEW_BYTES) return download(entry);
    const text = h("pre.json", { tabindex: 0 }, await (await content(entry)).text());
    if (await ask(entry.name, text, "Download")) await download(entry);
  }

  async function remove(entry) {
    if (!(await ask("Delete a file", h("p", `${at(entry.name)} will be gone for good.`), "Delete", "danger"))) return;
    await send("DELETE", route, { query: { path: at(entry.name), recursive: true }, user });
    await entries.reload();
  }

  function go(to) {
    folder = to;
    fill(crumbs, ["~", ...folder].map((name, depth) => [button(name, () => go(folder.slice(0, depth)), "link"), " / "]));
    return entries.reload();
  }

  const columns = {
    Name: (entry) => button(entry.name + (entry.is_directory ? "/" : ""), () => open(entry), "link"),
    Size: (entry) => !entry.is_directory && bytes(entry.size),
    ...(compact ? {} : { Changed: (entry) => when(entry.modified_time), "": (entry) => button("Delete", () => remove(entry), "link") }),
  };
  const entries = listing(columns, (after) => get(route, { path: folder.join("/"), after, limit: 50 }, { user }), "No files here.");
  const upload = guarded(async ({ target }) => {
    for (const file of target.files) await send("PUT", `${route}/content`, { query: { path: at(file.name) }, body: file, user });
    target.value = "";
    await entries.reload();
  });
  const picker = h("input", { type: "file", multiple: true, hidden: true, onchange: upload });
  return Object.assign(h("div", crumbs, entries, picker, button("Upload", () => picker.click())), { reload: entries.reload });
}
