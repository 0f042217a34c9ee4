// The public API, as any other client calls it. The key stays in this tab and travels only in a header.

const PROJECT = "/api/projects/default";
const STORED_KEY = "innkeep.key";

export const credential = {
  get: () => sessionStorage.getItem(STORED_KEY),
  set: (key) => sessionStorage.setItem(STORED_KEY, key),
  clear: () => sessionStorage.removeItem(STORED_KEY),
};

/** A tagged template whose values cannot change which route it names. */
export function path(pieces, ...values) {
  if (values.some((value) => /^\.\.?$/.test(value))) throw new Error("A name of dots alone names nothing.");
  return String.raw({ raw: pieces }, ...values.map(encodeURIComponent));
}

async function checked(response) {
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  const error = new Error(body.error?.message ?? `The server answered with status ${response.status}.`);
  throw Object.assign(error, { status: response.status });
}

export async function send(method, route, { query = {}, json, body, user, signal } = {}) {
  const pairs = Object.entries(query).flatMap(([name, values]) => [values].flat().map((value) => [name, value]));
  const search = new URLSearchParams(pairs.filter(([, value]) => value != null && value !== ""));
  const headers = { authorization: `Bearer ${credential.get()}` };
  if (user) headers["x-ms-user-identity"] = user;
  if (json) headers["content-type"] = "application/json";
  const options = { method, headers, signal, cache: "no-store", body: json ? JSON.stringify(json) : body };
  const response = await fetch(`${PROJECT}${route}?${search}`, options);
  if (response.status === 401) dispatchEvent(new Event("innkeep:signed-out"));
  return checked(response);
}

export const get = async (route, query, options) => (await send("GET", route, { query, ...options })).json();
export const post = async (route, json, options) => (await send("POST", route, { json, ...options })).json();

export async function everything(route, query) {
  const found = [];
  for (let page = { has_more: true }; page.has_more; found.push(...page.data)) {
    page = await get(route, { ...query, limit: 100, after: page.last_id });
  }
  return found;
}

/** Batches of the JSON objects in an event stream. */
export async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const lines = (unfinished + chunk.value).split("\n");
    unfinished = lines.pop();
    yield lines.filter((line) => /^data: ?\{/.test(line)).map((line) => JSON.parse(line.slice(5)));
  }
}

/** Whatever the bytes are, the browser saves them and does not show them. */
export async function save(response, name) {
  const url = URL.createObjectURL((await response.blob()).slice(0, undefined, "application/octet-stream"));
  Object.assign(document.createElement("a"), { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 10_000);
}

export async function redeem(ticket) {
  const response = await fetch("/console/sign-in", { method: "POST", headers: { "x-innkeep-ticket": ticket } });
  return (await (await checked(response)).json()).key;
}
