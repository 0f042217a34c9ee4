// A small plot over time.

import { h, svg } from "./dom.js";

const [WIDTH, HEIGHT, LEFT, BOTTOM, TOP] = [360, 150, 52, 20, 8];

function roundedUp(value) {
  const magnitude = 10 ** Math.floor(Math.log10(value));
  return [2, 4, 6, 8, 10].find((factor) => factor * magnitude >= value) * magnitude;
}

/** `lines` maps a name to a function that picks its value from a sample, or null where there is none. */
export function plot(title, samples, lines, format) {
  const [first, last] = [Math.min(samples[0].time, samples.at(-1).time - 120), samples.at(-1).time];
  const values = samples.flatMap((sample) => Object.values(lines).map((pick) => pick(sample) ?? 0));
  const top = roundedUp(Math.max(...values) || 1);
  const x = (time) => LEFT + ((time - first) / (last - first)) * (WIDTH - LEFT - 6);
  const y = (value) => HEIGHT - BOTTOM - (value / top) * (HEIGHT - BOTTOM - TOP);
  const clock = (time) => new Date(time * 1000).toLocaleTimeString([], { timeStyle: "short" });

  const grid = [0, top / 2, top].map((value) => [
    svg("line", { class: "grid", x1: LEFT, x2: WIDTH, y1: y(value), y2: y(value) }),
    svg("text", { x: LEFT - 8, y: y(value) + 4, "text-anchor": "end" }, format(value)),
  ]);
  const drawn = Object.values(lines).map((pick, index) => {
    const known = samples.filter((sample) => pick(sample) != null);
    const points = known.map((sample) => `${x(sample.time)},${y(pick(sample))}`).join(" ");
    const dot = (sample) => svg("circle", { cx: x(sample.time), cy: y(pick(sample)), r: known.length > 60 ? 1 : 2.5 }, svg("title", {}, `${clock(sample.time)}: ${format(pick(sample))}`));
    return svg("g", { class: `series series-${index}` }, svg("polyline", { points }), known.map(dot));
  });
  const ends = [svg("text", { x: LEFT, y: HEIGHT - 2 }, clock(first)), svg("text", { x: WIDTH, y: HEIGHT - 2, "text-anchor": "end" }, "now")];
  const latest = samples.map(Object.values(lines)[0]).findLast((value) => value != null);
  return h(
    "figure.card.plot",
    h("figcaption", h("h2", title), h("strong", latest == null ? "–" : format(latest))),
    svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": `${title} over the last hour` }, grid, drawn.reverse(), ends),
    h("p.legend", Object.keys(lines).map((name, index) => h(`span.series-${index}`, name))),
  );
}
