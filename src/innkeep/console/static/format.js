import { h } from "./dom.js";

const relative = new Intl.RelativeTimeFormat("en", { numeric: "auto" });
const UNITS = { day: 86_400, hour: 3600, minute: 60, second: 1 };

export function when(seconds, otherwise = "never") {
  if (!seconds) return h("span.muted", otherwise);
  const [date, ahead] = [new Date(seconds * 1000), seconds - Date.now() / 1000];
  const unit = Object.keys(UNITS).find((name) => Math.abs(ahead) >= UNITS[name]) ?? "second";
  const text = relative.format(Math.round(ahead / UNITS[unit]), unit);
  return h("time", { datetime: date.toISOString(), title: date.toLocaleString() }, text);
}

export function bytes(size) {
  const step = Math.min(Math.floor(Math.log10(size || 1) / 3), 3);
  return `${+(size / 1000 ** step).toFixed(1)} ${["B", "kB", "MB", "GB"][step]}`;
}

export const duration = (seconds) => (seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${+seconds.toFixed(1)} s`);
export const count = (number) => number.toLocaleString("en");
export const words = (name) => name.replaceAll("_", " ");
export const clipped = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
export const id = (value) => h("code", { title: value }, clipped(value, 20));

/** The words in a request, a response or a list of items; for anything else, its JSON. */
export function gist(value) {
  if (value == null || typeof value === "string") return value ?? "";
  if (Array.isArray(value) && value.every((each) => each?.type || each?.role)) return value.map(gist).join(" ");
  const inner = value.text ?? value.content ?? value.input ?? value.output;
  return inner == null ? JSON.stringify(value) : gist(inner);
}
