import { events, get, path, send } from "../api.js";
import { h } from "../dom.js";
import { fileBrowser } from "../files.js";
import { when } from "../format.js";
import { ask, badge, button, card, facts, heading, link, problem } from "../parts.js";
import { owner, withOwners } from "./agents.js";

const LINES_SHOWN = 2000;

export async function sessionPage({ may, signal, refresh }, agent, id) {
  const route = path`/agents/${agent}/endpoint/sessions/${id}`;
  const [session] = await withOwners([await get(route)], may("admin"));

  async function remove() {
    if (!(await ask("Delete this session", h("p", "Its files and its log will be gone for good."), "Delete", "danger"))) return;
    await send("DELETE", route);
    location.hash = path`/agents/${agent}`;
  }

  const stop = () => send("POST", `${route}:stop`).then(refresh);
  const actions = [session.status === "active" && button("Stop", stop), button("Delete", remove, "danger")];
  const summary = facts({
    Owner: owner(session),
    State: badge(session.status),
    Version: session.version_indicator.agent_version,
    "Last used": when(session.last_accessed_at),
    Expires: when(session.expires_at),
  });
  return [
    heading(h("code", id), { above: [link("/agents", "Agents"), " / ", link(path`/agents/${agent}`, agent)], actions }),
    h("section.card", summary),
    card("Files", fileBrowser(agent, id)),
    card("Log", liveLog(route, signal)),
  ];
}

function liveLog(route, signal) {
  const view = h("pre.log", { role: "log", "aria-live": "off", tabindex: 0 });
  const line = (entry) => h(`div.${["stderr", "status"].includes(entry.stream) ? entry.stream : "stdout"}`, h("time", new Date(entry.timestamp).toLocaleTimeString()), entry.message);

  // A stream starts from the first line and ends with the sandbox, so it is opened again when the session is next used.
  async function follow() {
    for (let shownAt; !signal.aborted; await new Promise((resolve) => setTimeout(resolve, 2000))) {
      const session = await get(route, {}, { signal });
      if (session.status !== "active" && session.last_accessed_at === shownAt) continue;
      shownAt = session.last_accessed_at;
      const stream = await send("GET", `${route}:logstream`, { signal });
      view.replaceChildren();
      for await (const entries of events(stream)) {
        const atEnd = view.scrollHeight - view.scrollTop - view.clientHeight < 40;
        view.append(...entries.slice(-LINES_SHOWN).map(line));
        while (view.childElementCount > LINES_SHOWN) view.firstChild.remove();
        if (atEnd) view.scrollTop = view.scrollHeight;
      }
    }
  }

  follow().catch((error) => signal.aborted || view.replaceWith(problem(error)));
  return view;
}
