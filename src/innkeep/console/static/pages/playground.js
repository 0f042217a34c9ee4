import { events, everything, get, path, post, send } from "../api.js";
import { fill, h } from "../dom.js";
import { fileBrowser } from "../files.js";
import { id } from "../format.js";
import { button, empty, field, guarded, heading, link, options, problem } from "../parts.js";

const OWN_SCOPE = "{{$userId}}";
const STORES_SEARCHED = 10;

export async function playgroundPage({ may, query, signal }) {
  const below = "One agent, one key, two users. Each has a sandbox, a history and memories of their own.";
  if (!may("delegate")) {
    return [heading("Playground", { below }), empty("Acting for users needs the delegate role, which no other implies. Sign in with a key that has it, or with the link from `innkeep console`.")];
  }
  const agents = await everything("/agents");
  if (!agents.length) return [heading("Playground", { below }), empty("No agents yet. `innkeep deploy` adds one.")];
  const stores = (await get("/memory_stores", { limit: STORES_SEARCHED })).data.map((store) => store.name);
  const panes = h("div.panes");
  const choice = h("select", { onchange: () => start() }, options(agents.map((agent) => agent.name)));
  if (agents.some((agent) => agent.name === query.get("agent"))) choice.value = query.get("agent");

  function start() {
    const agent = agents.find(({ name }) => name === choice.value);
    fill(panes, ["alice", "bob"].map((user, seat) => pane(agent, user, seat, stores, signal)));
  }

  start();
  return [heading("Playground", { below, actions: [field("Agent", choice), button("Start over", start)] }), panes];
}

function pane(agent, firstUser, seat, stores, signal) {
  const name = h("input", { value: firstUser, required: true, pattern: "[A-Za-z0-9._:@\\-]{1,256}", form: `chat-${seat}`, "aria-label": "User" });
  const [place, transcript] = [h("span.muted", "No session yet"), h("div.transcript", { role: "log", tabindex: 0 })];
  const [files, memories] = [h("div", empty("None yet.")), h("div", empty("None yet."))];
  const message = h("input", { required: true, autocomplete: "off", placeholder: "Say something", "aria-label": "Message" });
  const protocols = agent.versions.latest.definition.protocol_versions ?? [{ protocol: "responses" }];
  const converse = protocols.some(({ protocol }) => protocol === "responses") ? respond : invoke;
  const chat = { agent: agent.name, signal };

  const say = guarded(async () => {
    const [text, answer] = [message.value, h("p.said.agent", { "aria-busy": true })];
    [chat.user, name.readOnly, message.value] = [name.value, true, ""];
    transcript.append(h("p.said.user", text), answer);
    const write = (piece) => {
      answer.append(piece);
      transcript.scrollTop = transcript.scrollHeight;
    };
    try {
      const { recalled, turn } = await converse(chat, text, write);
      const calls = turn && (await get("/calls", { root_turn_id: turn, limit: 1 }, { user: chat.user })).data;
      if (calls?.length) write(h("small", link(path`/turns/${turn}`, "See who called whom")));
      fill(memories, notes(recalled ?? (await matching(stores, text, chat.user))));
    } catch (error) {
      write(problem(error));
    }
    answer.removeAttribute("aria-busy");
    if (chat.session) {
      fill(place, link(path`/agents/${agent.name}/${chat.session}`, id(chat.session)));
      fill(files, fileBrowser(agent.name, chat.session, { user: chat.user, compact: true }));
    }
  });

  return h(
    `section.card.pane.seat-${seat}`,
    { "aria-label": `User ${seat + 1}` },
    h("header", name, place),
    transcript,
    h("form.compose", { id: `chat-${seat}`, onsubmit: say }, message, h("button.primary", "Send")),
    h("div.beside", h("div", h("h2", "Files"), files), h("div", h("h2", "Memories for this message"), memories)),
  );
}

async function respond(chat, text, write) {
  const base = path`/agents/${chat.agent}/endpoint/protocols/openai`;
  const as = { user: chat.user, signal: chat.signal };
  chat.conversation ??= (await post(`${base}/conversations`, {}, as)).id;
  const stream = await send("POST", `${base}/responses`, { ...as, json: { input: text, conversation: chat.conversation, stream: true } });
  chat.session = stream.headers.get("x-agent-session-id");
  let response;
  for await (const batch of events(stream)) {
    for (const event of batch) {
      if (event.type === "response.output_text.delta") write(event.delta);
      if (event.item?.type === "function_call" && event.type.endsWith(".done")) write(h("small", `Calls ${event.item.name}(${event.item.arguments})`));
      if (event.type === "error" || event.type === "response.failed") throw new Error((event.response?.error ?? event).message);
      response = event.response ?? response;
    }
  }
  const searches = response.output.filter((item) => item.type === "memory_search_call");
  return { turn: response.id, recalled: searches.length ? searches.flatMap((search) => search.memories ?? []) : null };
}

async function invoke(chat, text, write) {
  const options = { query: { agent_session_id: chat.session }, body: text, user: chat.user, signal: chat.signal };
  const answer = await send("POST", path`/agents/${chat.agent}/endpoint/protocols/invocations`, options);
  chat.session = answer.headers.get("x-agent-session-id");
  await answer.body.pipeThrough(new TextDecoderStream()).pipeTo(new WritableStream({ write }));
  return { turn: answer.headers.get("x-agent-invocation-id") };
}

/** A hosted agent recalls inside its sandbox, so this shows what the same search finds. */
async function matching(stores, text, user) {
  const search = (store) => post(path`/memory_stores/${store}:search_memories`, { scope: OWN_SCOPE, items: text, options: { max_memories: 5 } }, { user });
  return (await Promise.all(stores.map(search))).flatMap((found) => found.memories.map((hit) => hit.memory_item));
}

function notes(found) {
  return found.length ? h("ul.notes", found.map((memory) => h("li", memory.content))) : empty("None.");
}
