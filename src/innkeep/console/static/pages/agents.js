import { get, path, send } from "../api.js";
import { h } from "../dom.js";
import { id, when } from "../format.js";
import { ask, badge, button, card, heading, link, listing } from "../parts.js";

export function agentsPage() {
  const columns = {
    Agent: (agent) => link(path`/agents/${agent.name}`, agent.name),
    Kind: (agent) => agent.versions.latest.definition.kind,
    State: (agent) => badge(agent.state),
    "Latest version": ({ versions: { latest } }) => [`${latest.version} `, badge(latest.status)],
    Deployed: (agent) => when(agent.versions.latest.created_at),
  };
  const agents = listing(columns, (after) => get("/agents", { after, limit: 50 }), "No agents yet. `innkeep deploy` adds one.");
  return [heading("Agents"), h("section.card", agents)];
}

export async function agentPage({ may, refresh }, name) {
  const route = path`/agents/${name}`;
  const agent = await get(route);
  const { definition, description } = agent.versions.latest;
  const verb = agent.state === "enabled" ? "Disable" : "Enable";
  const toggle = () => send("POST", `${route}:${verb.toLowerCase()}`).then(refresh);
  const actions = [link(path`/playground?agent=${name}`, "Try it"), may("admin") && button(verb, toggle)];
  return [
    heading([name, " ", badge(agent.state)], { above: link("/agents", "Agents"), below: description, actions }),
    card("Versions", versions(route, may("admin") && definition.kind === "hosted")),
    definition.kind === "hosted" && card("Sessions", sessions(name, may("admin"))),
  ];
}

function versions(route, hasLogs) {
  async function showLog({ version, error }) {
    const log = await (await send("GET", route + path`/versions/${version}/build_log`)).text();
    await ask(`Build of version ${version}`, h("pre.log", { tabindex: 0 }, error?.message ?? (log || "Nothing was printed.")));
  }

  const columns = {
    Version: (version) => version.version,
    Status: (version) => badge(version.status),
    Runs: ({ definition: it }) => it.model ?? it.code_configuration?.runtime ?? it.container_configuration?.image,
    "Session start": ({ session_start: start }) => start && h("span", { title: start.reason }, start.kind),
    Metadata: ({ metadata }) => Object.entries(metadata).map(([key, value]) => h("code.chip", `${key}: ${value}`)),
    Created: (version) => when(version.created_at),
    "": (version) => hasLogs && button("Build log", () => showLog(version), "link"),
  };
  return listing(columns, (after) => get(`${route}/versions`, { after, limit: 5, include_drafts: true }), "No versions.");
}

/** Gives each session's `owner` a name, where the key may know it. */
export async function withOwners(found, isAdmin) {
  const ids = [...new Set(found.map((session) => session.owner).filter(Boolean))];
  const users = isAdmin && ids.length ? (await get("/users", { id: ids, limit: 100 })).data : [];
  return found.map((session) => ({ ...session, user: users.find((user) => user.id === session.owner) }));
}

export function owner({ user, access }) {
  if (access !== "private") return badge(access);
  return user ? [link(path`/users/${user.id}`, user.user ?? user.caller), user.user && h("span.muted", ` of ${user.caller}`)] : "you";
}

function sessions(agent, isAdmin) {
  async function load(after) {
    const page = await get(path`/agents/${agent}/endpoint/sessions`, { after, limit: 25 });
    return { ...page, data: await withOwners(page.data, isAdmin) };
  }

  const columns = {
    Session: (session) => link(path`/agents/${agent}/${session.agent_session_id}`, id(session.agent_session_id)),
    Owner: owner,
    State: (session) => badge(session.status),
    Version: (session) => session.version_indicator.agent_version,
    "Last used": (session) => when(session.last_accessed_at),
    Expires: (session) => when(session.expires_at),
  };
  return listing(columns, load, "No sessions yet.");
}
