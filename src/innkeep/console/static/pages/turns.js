import { everything, get, path } from "../api.js";
import { h, svg } from "../dom.js";
import { bytes, clipped, duration, gist, id, when } from "../format.js";
import { badge, card, empty, heading, json, link, listing, table } from "../parts.js";

const [WIDTH, NARROWEST_LANE, ROW, HEAD] = [1000, 260, 46, 62];

export function turnsPage() {
  const columns = {
    Turn: (call) => (call.root_turn_id ? link(path`/turns/${call.root_turn_id}`, id(call.root_turn_id)) : "not known"),
    Kind: (call) => call.kind,
    From: (call) => call.caller_agent,
    To: (call) => call.callee_agent,
    Outcome: (call) => badge(call.status),
    When: (call) => when(call.started_at),
  };
  const calls = listing(columns, (after) => get("/calls", { after, limit: 50 }), "No agent has called another yet.");
  return [heading("Multi-agent turns", { below: "Calls and handoffs between agents, newest first." }), h("section.card", calls)];
}

export async function turnPage({ may }, turnId) {
  const calls = await everything("/calls", { root_turn_id: turnId, order: "asc" });
  const title = heading(["Turn ", id(turnId)], {
    above: link("/turns", "Multi-agent turns"),
    actions: may("admin") && calls.length > 0 && link(path`/users/${calls[0].subject_id}`, "Its user"),
  });
  if (!calls.length) return [title, empty("No call is recorded for this turn.")];
  const steps = [...calls.flatMap(callSteps), ...(await proposalSteps(turnId, calls))].sort((a, b) => a.at - b.at);
  const columns = {
    Step: (step) => steps.indexOf(step) + 1,
    At: (step) => duration(step.at - steps[0].at),
    What: (step) => step.sentence,
    "What crossed": (step) => h("details", h("summary", clipped(step.to ? step.label : gist(step.detail.value), 90)), json(step.detail)),
  };
  return [title, card("Who called whom", h("div.scroll", { tabindex: 0 }, diagram(steps))), card("Steps", table(columns, steps))];
}

const crossed = (kept) => (kept?.content === undefined ? `${bytes(kept?.bytes ?? 0)}, not stored` : gist(kept.content));

function callSteps(call) {
  const [from, to, verb] = [call.caller_agent, call.callee_agent, call.kind === "handoff" ? "hands off to" : "calls"];
  const asked = { at: call.started_at, from, to, style: "call", sentence: `${from} ${verb} ${to}`, label: crossed(call.input), detail: call.input };
  if (!call.ended_at || (call.kind === "handoff" && !call.output)) return [asked];
  const outcome = call.error_code
    ? { style: "failure", sentence: `The call of ${to} fails`, label: call.error_code }
    : { style: "answer", sentence: `${to} answers ${from}`, label: crossed(call.output) };
  return [asked, { at: call.ended_at, from: to, to: from, detail: call.output, ...outcome }];
}

async function proposalSteps(turnId, calls) {
  const turns = new Set([turnId, ...calls.map((call) => call.callee_turn_id)]);
  const steps = [];
  for (const workflowId of new Set(calls.map((call) => call.workflow_id).filter(Boolean))) {
    const route = path`/workflows/${workflowId}`;
    const workflow = await get(route).catch((error) => (error.status === 404 ? null : Promise.reject(error)));
    for (const proposal of workflow ? await everything(`${route}/proposals`) : []) {
      if (!turns.has(proposal.turn_id)) continue;
      const { name, author, version, value, evidence } = proposal;
      const { writer } = workflow.values[name];
      const shared = { detail: { value, evidence } };
      steps.push({ ...shared, at: proposal.created_at, from: author, style: "proposed", sentence: `${author} proposes ${name}`, label: `proposes ${name}` });
      if (version) steps.push({ ...shared, at: proposal.accepted_at, from: writer, style: "accepted", sentence: `${writer} accepts ${name} as version ${version}`, label: `accepts ${name} v${version}` });
    }
  }
  return steps;
}

function diagram(steps) {
  const lanes = [...new Set(steps.flatMap((step) => [step.from, step.to]).filter(Boolean))];
  const spacing = Math.max(WIDTH / lanes.length, NARROWEST_LANE);
  const [width, height] = [lanes.length * spacing, HEAD + steps.length * ROW + 10];
  const x = (agent) => (lanes.indexOf(agent) + 0.5) * spacing;
  const label = (text, at, y, most) => svg("text", { x: at, y, "text-anchor": "middle" }, clipped(text, most));
  const box = (at, y, wide, tall) => svg("rect", { x: at - wide / 2, y, width: wide, height: tall, rx: 8 });

  const lane = (agent) => svg("g", { class: "lane" }, svg("line", { x1: x(agent), x2: x(agent), y1: 36, y2: height }), box(x(agent), 2, 180, 34), label(agent, x(agent), 24, 22));
  function step({ from, to, style, label: text }, index) {
    const [y, numbered] = [HEAD + index * ROW + 14, `${index + 1}. ${text}`];
    if (!to) return svg("g", { class: `step ${style}` }, box(x(from), y - 17, 220, 28), label(numbered, x(from), y + 2, 32));
    const tail = Math.sign(x(from) - x(to)) * 9;
    const arrow = [svg("line", { x1: x(from), x2: x(to) + tail, y1: y, y2: y }), svg("path", { d: `M${x(to)},${y} l${tail},-5 v10 z` })];
    return svg("g", { class: `step ${style}` }, arrow, label(numbered, (x(from) + x(to)) / 2, y - 9, Math.max(Math.abs(x(from) - x(to)), spacing) / 7.2));
  }

  const size = { viewBox: `0 0 ${width} ${height}`, width, height };
  return svg("svg", { ...size, class: "sequence", role: "img", "aria-label": "The steps below, drawn in order" }, lanes.map(lane), steps.map(step));
}
