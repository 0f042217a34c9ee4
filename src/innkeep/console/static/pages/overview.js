import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { count, duration } from "../format.js";
import { badge, card, heading, listing, poll } from "../parts.js";
import { plot } from "../plot.js";

export async function overviewPage({ signal }) {
  const plots = h("div.plots");
  const times = (kind) => ({ median: (sample) => sample[kind].median, longest: (sample) => sample[kind].longest });

  async function draw() {
    const { data, max_sandboxes: room } = await get("/server/activity");
    fill(
      plots,
      plot("Live sessions", data, { [`of ${count(room)} that fit`]: (sample) => sample.live_sessions }, count),
      plot("Start time", data, times("starts"), duration),
      plot("Turn time", data, times("turns"), duration),
    );
  }

  await poll(draw, 5, signal);
  const columns = { Check: (finding) => finding.topic, State: (finding) => badge(finding.level), Detail: (finding) => finding.detail };
  const health = listing(columns, () => get("/server/diagnosis"), "Nothing to report.");
  return [heading("Overview", { below: "This server, over the last hour." }), plots, card("Health", health)];
}
