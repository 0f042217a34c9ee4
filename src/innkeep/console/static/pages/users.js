import { everything, get, path, post, save, send } from "../api.js";
import { h } from "../dom.js";
import { count, id, when, words } from "../format.js";
import { afterTyping, ask, button, card, field, heading, json, link, listing, table } from "../parts.js";
import { memoryList } from "./memories.js";

const nameOf = (user) => user.user ?? `${user.caller} itself`;

export function usersPage() {
  const search = h("input", { type: "search", placeholder: "Part of a name", oninput: afterTyping(() => users.reload()) });
  const columns = {
    User: (user) => link(path`/users/${user.id}`, nameOf(user)),
    Caller: (user) => user.caller,
    "As agents and the audit know them": (user) => id(user.id),
    "First seen": (user) => when(user.created_at),
  };
  const users = listing(columns, (after) => get("/users", { after, limit: 50, search: search.value }), "Nobody matches.");
  return [heading("Users", { actions: field("Search", search) }), h("section.card", users)];
}

export async function userPage(_, userId) {
  const route = path`/users/${userId}`;
  const user = await get(route);
  const has = (kind) => user.holdings.some((holding) => holding.kind === kind && holding.count);
  const download = async () => save(await send("POST", "/users:export", { json: { id: userId } }), `${userId}.zip`);
  const actions = [link(path`/audit?user_id=${userId}`, "Audit trail"), button("Export", download), button("Erase", () => erase(user), "danger")];
  const sessions = {
    Session: (session) => link(path`/agents/${session.agent_name}/${session.id}`, id(session.id)),
    Agent: (session) => session.agent_name,
    "Last used": (session) => when(session.used_at),
    Expires: (session) => when(session.expires_at),
  };
  return [
    heading(nameOf(user), { above: link("/users", "Users"), below: [`A user of ${user.caller}, known to agents as `, h("code", userId)], actions }),
    card("Everything held", holdings(route, user.holdings)),
    has("memories") && card("Memories", memoryList(route, await everything(`${route}/memory_scopes`), await everything("/memory_stores"))),
    has("sessions") && card("Sessions", listing(sessions, (after) => get(`${route}/sessions`, { after }), "None.")),
  ];
}

function holdings(route, held) {
  const show = ({ kind }) => ask(words(kind), listing({ Record: json }, (after) => get(`${route}/${kind}`, { after, limit: 10 }), "None."));
  const columns = {
    Kind: (holding) => button(words(holding.kind), () => show(holding), "link"),
    Count: (holding) => count(holding.count),
    "Who can read it": (holding) => holding.readers,
    "Kept for": (holding) => holding.lifetime,
    "Next expiry": (holding) => when(holding.next_expiry, "–"),
  };
  const none = held.filter((holding) => !holding.count).map((holding) => words(holding.kind));
  return [table(columns, held.filter((holding) => holding.count)), none.length > 0 && h("p.muted", `None of these: ${none.join(", ")}.`)];
}

async function erase(user) {
  const typed = h("input", { required: true, autocomplete: "off" });
  typed.oninput = () => typed.setCustomValidity(typed.value === nameOf(user) ? "" : "This is not the user's name.");
  const warning = h("p", "Their sandboxes, files, conversations, state and memories will be gone for good.");
  if (!(await ask("Erase this user", [warning, field(`Type ${nameOf(user)} to confirm`, typed)], "Erase", "danger"))) return;
  const receipt = await post("/users:erase", { id: user.id });
  const erased = Object.entries(receipt.erased).filter(([, number]) => number);
  await ask("Erasure receipt", [
    h("p.muted", h("code", receipt.id)),
    table({ Erased: ([kind]) => words(kind), Count: ([, number]) => count(number) }, erased),
    table({ "Not erased": (left) => left.detail }, receipt.not_erased),
  ]);
  location.hash = "/users";
}
