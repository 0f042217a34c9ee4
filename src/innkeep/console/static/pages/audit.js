import { get, path } from "../api.js";
import { h } from "../dom.js";
import { count, id, when } from "../format.js";
import { afterTyping, badge, field, heading, link, listing, options } from "../parts.js";

const KINDS = ["delegation", "refusal", "admin_access", "admin", "sharing", "deploy", "key", "erasure"];

export function auditPage({ query }) {
  const input = (name) => h("input", { name, type: "search", value: query.get(name) });
  const filters = h(
    "form.filters",
    { oninput: afterTyping(() => trail.reload()), onsubmit: (event) => event.preventDefault() },
    field("Kind", h("select", { name: "kind" }, h("option", { value: "" }, "any"), options(KINDS))),
    field("Caller", input("caller")),
    field("User id", input("user_id")),
    field("Agent", input("agent")),
    field("Since", h("input", { name: "since", type: "datetime-local" })),
  );

  function load(after) {
    const { since, ...wanted } = Object.fromEntries(new FormData(filters));
    return get("/audit", { ...wanted, since: since && new Date(since) / 1000, after, limit: 50 });
  }

  const user = (userId) => userId && link(path`/users/${userId}`, id(userId));
  const columns = {
    When: (event) => [when(event.last_at), event.count > 1 && h("small", `${count(event.count)} times`)],
    Kind: (event) => badge(event.kind),
    Who: (event) => [event.caller ?? event.source, event.agent && h("small", event.agent)],
    "For whom": (event) => [user(event.user_id), event.owner_id && h("small", "data of ", user(event.owner_id))],
    What: (event) => [h("code", event.action), event.resource && h("small", id(event.resource))],
    Why: (event) => [event.reason, event.status && h("small", `status ${event.status}`)],
  };
  const trail = listing(columns, load, "No event matches.");
  return [heading("Audit", { below: "Who did what, for whom, and why it was allowed or refused. It holds no content and no user's name." }), h("section.card", filters, trail)];
}
