// One user's memories, with what an admin can do to each.

import { get, path, post, send } from "../api.js";
import { h } from "../dom.js";
import { id, when, words } from "../format.js";
import { ask, button, field, listing, table } from "../parts.js";

export function memoryList(userRoute, scopes, stores) {
  function storeOf(memory) {
    const scope = scopes.find((each) => each.id === memory.scope_id);
    return stores.find((store) => store.id === scope?.store_id)?.name;
  }

  const routeOf = (memory) => path`/memory_stores/${storeOf(memory)}/items/${memory.id}`;

  async function correct(memory) {
    const text = h("textarea", { required: true, rows: 4 }, memory.content);
    if (!(await ask("Correct a memory", field("What it should say", text), "Save"))) return;
    await post(routeOf(memory), { content: text.value });
    await list.reload();
  }

  async function history(memory) {
    const { data } = await get(`${routeOf(memory)}/history`);
    const columns = { Version: (each) => each.version, Said: (each) => each.content, Writer: (each) => each.writer, When: (each) => when(each.updated_at) };
    if (!(await ask("Earlier versions", table(columns, data), data.length > 1 && "Undo the last change"))) return;
    await post(`${routeOf(memory)}:undo`, {});
    await list.reload();
  }

  async function forget(memory) {
    const warning = [h("blockquote", memory.content), h("p", "It and its earlier versions will be gone for good.")];
    if (!(await ask("Forget a memory", warning, "Forget", "danger"))) return;
    await send("DELETE", routeOf(memory));
    await list.reload();
  }

  const actions = { Correct: correct, History: history, Forget: forget };
  const columns = {
    Memory: (memory) => memory.content,
    Store: (memory) => [storeOf(memory), h("small", words(memory.kind))],
    From: (memory) => [memory.writer, h("small", memory.source ? id(memory.source) : "unknown source")],
    Expires: (memory) => when(memory.expires_at),
    "": (memory) => h("div.actions", Object.entries(actions).map(([label, act]) => button(label, () => act(memory), "link"))),
  };
  const list = listing(columns, (after) => get(`${userRoute}/memories`, { after }), "None.");
  return list;
}
