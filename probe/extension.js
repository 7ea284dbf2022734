// cacheprobe's pi extension. It logs hashes of each request's prefix, and never its text.
// prefix.py and tracker.py apply the same rules; tests/probe/vectors.py holds both to them.

import { hash } from "node:crypto";
import { existsSync, readdirSync, readFileSync, realpathSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";

const V2 = "cache-probe";
const EVENTS = "cacheprobe";
const PARTS = ["system", "tools", "messages", "params"];

// These keep a marker within a few KB, however long the conversation or the tool list.
const MAX_DIGESTS = 400;
const MAX_NAMES_CHARS = 4000;

// Hashes

const sha256 = (data) => hash("sha256", data);

function stableJson(value) {
  if (Array.isArray(value)) return `[${value.map(stableJson).join(",")}]`;
  if (value === null || typeof value !== "object") return JSON.stringify(value) ?? "null";
  const member = (key) => `${JSON.stringify(key)}:${stableJson(value[key])}`;
  return `{${Object.keys(value).sort().map(member).join(",")}}`;
}

const stableHash = (value) => sha256(stableJson(value)).slice(0, 16);

/** Text that tells JSON values apart. Lengths stand in for escapes, which would double the time. */
function flatten(value) {
  if (typeof value === "string") return `${value.length}"${value}`;
  if (value === null || typeof value !== "object") return `${value},`;
  if (ArrayBuffer.isView(value)) return sha256(value); // Bedrock's images.
  if (typeof value.toJSON === "function") return flatten(value.toJSON());
  let text = "";
  if (Array.isArray(value)) {
    for (const item of value) text += flatten(item);
    return `[${text}]`;
  }
  for (const key of Object.keys(value)) {
    if (value[key] !== undefined) text += flatten(key) + flatten(value[key]);
  }
  return `{${text}}`;
}

// Unlike stableHash this sees key order, as a provider does in a schema or a tool's arguments.
const digest = (value) => sha256(flatten(value)).slice(0, 8);

// Where each API keeps the parts of a request

const isInstruction = (message) => message?.role === "system" || message?.role === "developer";
const isCachePoint = (block) => block?.cachePoint !== undefined;

function blocksOf(content) {
  if (Array.isArray(content)) return content.filter((block) => !isCachePoint(block));
  return content == null ? [] : [content];
}

const HIDES_HISTORY = ["previous_response_id", "conversation", "context_management"];

/** The parts of a payload. One that the payload does not show in full is left undefined. */
function locate(payload) {
  if (payload.context?.messages) return locateInTranscript(payload);
  const { config, toolConfig } = payload;
  const list = payload.messages ?? payload.input ?? payload.contents;
  const items = typeof list === "string" ? [{ role: "user", content: list }] : list;
  if (!Array.isArray(items) || payload.thread) return {};

  const field =
    payload.system ??
    payload.instructions ??
    payload.system_instruction ??
    config?.systemInstruction;
  let offset = 0;
  while (field == null && isInstruction(items[offset])) offset++;
  const head = items.slice(0, offset);
  const declared = payload.tools ?? payload.functions ?? config?.tools ?? toolConfig?.tools;
  const request = {
    system: field == null ? head.flatMap((message) => blocksOf(message.content)) : blocksOf(field),
    tools: [...blocksOf(declared), ...head.flatMap((message) => message.tools ?? [])].flatMap(
      (tool) => tool.functionDeclarations ?? tool,
    ),
    messages: items.slice(offset),
    params: cacheParams(payload),
    offset,
    // Claude alone caches nothing past the last marker.
    stopsAtMarker: /claude/.test(payload.model) && !payload.cache_control,
  };
  if (HIDES_HISTORY.some((key) => payload[key])) {
    delete request.messages;
    if (field == null) delete request.system;
  }
  if (payload.prompt) {
    delete request.system;
    delete request.tools;
  }
  return request;
}

/** `pi-messages` sends pi's own transcript, whose system messages patch the prompt and tools. */
function locateInTranscript(payload) {
  const { messages } = payload.context;
  const patches = messages.filter(isInstruction);
  const sections = Object.assign({}, ...patches.map((patch) => patch.sections));
  const tools = new Map();
  for (const patch of patches) {
    for (const tool of patch.toolsRemoved ?? []) tools.delete(tool.name);
    for (const tool of patch.toolsAdded ?? []) tools.set(tool.name, tool);
  }
  const text = [...patches.flatMap((patch) => blocksOf(patch.content)), ...Object.values(sections)];
  return {
    system: text.filter(Boolean),
    tools: [...tools.values()],
    messages: messages.map(({ role, content, toolCallId }) =>
      role === "system" ? { role } : { role, content, toolCallId },
    ),
    params: cacheParams(payload),
    offset: 0,
  };
}

const PARAM_GROUPS = new Set([
  "additional_model_request_fields", "config", "generation_config", "options", "output_config",
  "tool_config",
]);
const THINKING_PARAMS = new Set([
  "chat_template_args", "chat_template_kwargs", "effort", "enable_thinking", "prompt_mode",
  "reasoning", "reasoning_effort", "thinking", "thinking_config", "thinking_level",
]);
const OTHER_PARAMS = new Set([
  "cached_content", "format", "function_calling_config", "inference_geo", "output_format",
  "parallel_tool_calls", "prompt_cache_key", "response_format", "speed", "text", "tool_choice",
  "verbosity", "web_search_options",
]);

const AUTO = ["auto", '{"type":"auto"}'];

/** The parameters that a provider's cache depends on, as [name, value] pairs. */
function cacheParams(group) {
  return Object.keys(group).sort().flatMap((key) => {
    const name = key.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
    const value = group[key];
    if (value == null) return [];
    if (PARAM_GROUPS.has(name)) return cacheParams(value);
    if (THINKING_PARAMS.has(name)) return [["thinking", plain(value)]];
    const isDefault = name === "tool_choice" && AUTO.includes(spelling(value));
    return OTHER_PARAMS.has(name) && !isDefault ? [[name, plain(value)]] : [];
  });
}

const spelling = (value) => (typeof value === "string" ? value : JSON.stringify(value));

// Fingerprints

const MARKERS = new Set(["cache_control", "prompt_cache_breakpoint"]);
const TEXT_TYPES = new Set(["text", "input_text"]);

/** A message, block or tool without its cache markers, and spelt in one way. */
function plain(item) {
  if (item === null || typeof item !== "object" || Array.isArray(item)) return item;
  const keys = Object.keys(item).filter((key) => item[key] != null && !MARKERS.has(key));
  if (keys.length === 2 && TEXT_TYPES.has(item.type) && keys.includes("text")) return item.text;
  const copy = {};
  for (const key of keys.sort()) {
    copy[key] = key === "content" ? blocksOf(item.content).map(plain) : item[key];
  }
  return copy;
}

const isMarked = (item) =>
  Boolean(item?.cache_control) || (Array.isArray(item?.content) && item.content.some(isMarked));

/** How much of a request the provider can cache. An edit beyond that costs nothing. */
function cachedExtent({ system = [], tools = [], messages = [], stopsAtMarker }) {
  const marked = stopsAtMarker ? messages.findLastIndex(isMarked) + 1 : 0;
  if (stopsAtMarker && !marked && [...system, ...tools].some(isMarked)) {
    return { systemBlocks: system.findLastIndex(isMarked) + 1, count: 0, blocks: 0 };
  }
  const count = marked || messages.length;
  const last = blocksOf(messages[count - 1]?.content);
  return { count, blocks: (marked && last.findLastIndex(isMarked) + 1) || last.length };
}

/** Split text at its outermost <name> … </name> sections. What lies between them has no name. */
function sectionsOf(text) {
  const opening = /(?<![^\n])<([a-z][a-z0-9_-]{0,39})>\n/g;
  const sections = [];
  let done = 0;
  for (let match; (match = opening.exec(text)); ) {
    const closing = text.indexOf(`\n</${match[1]}>`, match.index);
    if (closing < 0) continue;
    sections.push([done ? "" : "preamble", text.slice(done, match.index).trim()]);
    done = opening.lastIndex = closing + match[1].length + 4;
    sections.push([match[1], text.slice(match.index, done)]);
  }
  sections.push(["", text.slice(done).trim()]);
  return sections.filter(([, body]) => body);
}

/** One digest of the whole, and one for each name. */
function named(pairs, whole) {
  const names = new Map();
  for (const [name, value] of pairs) {
    names.set(name, digest(names.has(name) ? [names.get(name), value] : value));
  }
  return { all: digest(whole ?? [...names]), names: [...names] };
}

function systemPrint(system, blocks) {
  const cached = system.slice(0, blocks).map(plain);
  const text = cached.map((block) => spelling(block.text ?? block)).join("\n");
  return { ...named(sectionsOf(text), cached), blocks };
}

const toolName = (tool) =>
  (tool.function ?? tool.custom ?? tool.toolSpec ?? tool).name ?? tool.type ?? "";

/** The first `count` digests, with the last message cut after `blocks`: it may have grown since. */
function leading(messages, digests, { count, blocks }) {
  const kept = digests.slice(0, count);
  const content = blocksOf(messages[count - 1]?.content);
  if (content.length > blocks) {
    kept[count - 1] = digest(plain({ ...messages[count - 1], content: content.slice(0, blocks) }));
  }
  return kept;
}

/** One digest for each run of `stride` messages. */
function pooled(digests, stride) {
  if (stride === 1) return digests;
  const run = (_, index) => digest(digests.slice(index * stride, (index + 1) * stride));
  return Array.from({ length: Math.ceil(digests.length / stride) }, run);
}

/** A fingerprint as a marker stores it. */
function compact({ messages, ...parts }) {
  const hashes = {};
  for (const [part, { names, ...rest }] of Object.entries(parts)) {
    hashes[part] = JSON.stringify(names).length > MAX_NAMES_CHARS ? rest : { ...rest, names };
  }
  if (messages) {
    const stride = Math.ceil(messages.count / MAX_DIGESTS) || 1;
    hashes.messages = { ...messages, stride, digests: pooled(messages.digests, stride) };
  }
  return hashes;
}

// Comparing

function namedChanges(part, before, after) {
  if (before.all === after.all) return [];
  if (!before.names) return [part === "tools" ? { part, kind: "changed" } : { part }];
  const [old, now] = [new Map(before.names), new Map(after.names)];
  const moved = [...new Set([...now.keys(), ...old.keys()])].filter(
    (name) => old.get(name) !== now.get(name),
  );
  if (!moved.length) return [part === "tools" ? { part, kind: "order" } : { part }];
  return moved.map((name) => {
    const kind = !old.has(name) ? "added" : now.has(name) ? "changed" : "removed";
    return { part, ...(part === "tools" && { kind }), ...(name && { name }) };
  });
}

function messageChanges(before, { messages, offset }, digests) {
  const now = pooled(leading(messages, digests, before), before.stride);
  const first = before.digests.findIndex((old, index) => old !== now[index]) * before.stride;
  if (first < 0) return [];
  const index = offset + first;
  if (before.stride > 1) return [{ part: "messages", within: [index, index + before.stride - 1] }];
  const role = messages[first]?.role ?? messages[first]?.type;
  return [{ part: "messages", index, ...(role && { role }) }];
}

/** Fingerprint a request, and say where it departs from the fingerprint `before`. */
function inspect(request, before) {
  const { system, tools, messages, params } = request;
  const { systemBlocks, ...extent } = cachedExtent(request);
  const digests = messages?.map((message) => digest(plain(message)));
  const after = {
    ...(system && { system: systemPrint(system, systemBlocks) }),
    ...(tools && { tools: named(tools.map((tool) => [toolName(tool), plain(tool)])) }),
    ...(messages && {
      messages: { ...extent, stride: 1, digests: leading(messages, digests, extent) },
    }),
    ...(params && { params: named(params) }),
  };
  const compared = PARTS.filter((part) => before[part] && after[part]);
  const changes = compared.flatMap((part) => {
    if (part === "messages") return messageChanges(before.messages, request, digests);
    const markerMoved = part === "system" && before.system.blocks !== systemBlocks;
    const now = markerMoved ? systemPrint(system, before.system.blocks) : after[part];
    return namedChanges(part, before[part], now);
  });
  return { after, compared, changes };
}

/** What a session's earlier entries still tell of the last request sent. */
function recall(entries) {
  let known = {};
  let marker;
  for (const entry of entries) {
    const data = entry.type === "custom" && entry.customType === EVENTS ? entry.data : undefined;
    if (entry.customType === V2 && entry.data?.error) {
      known = {};
    } else if (["start", "end"].includes(data?.event)) {
      known = { ...data.hashes };
      marker = entry;
    } else if (data?.event === "change" && entry.parentId !== marker?.id) {
      for (const { part } of data.changes) delete known[part];
    } else if (marker?.data.event === "end" && entry.message?.role === "assistant") {
      known = {}; // A run without the probe.
    }
  }
  return known;
}

// Schema v2

function inputHashes(options, tools) {
  return {
    contextFiles: stableHash(options.contextFiles),
    skills: stableHash(options.skills),
    toolsList: stableHash([options.selectedTools, options.toolSnippets]),
    append: stableHash(options.appendSystemPrompt),
    guidelines: stableHash(options.promptGuidelines),
    customPrompt: stableHash(options.customPrompt),
    toolsReg: stableHash(
      tools.map(({ name, description, parameters, promptGuidelines }) => ({
        name, description, parameters, promptGuidelines,
      })),
    ),
  };
}

/** Schema v2 fixes these two for the shapes that it knows; `request` supplies the others. */
function sentHashes(payload, request) {
  const instructions = blocksOf(payload.messages).filter(isInstruction);
  const system =
    (Array.isArray(payload.system) && payload.system) ||
    (typeof payload.systemInstruction === "object" && payload.systemInstruction) ||
    [instructions, request.system].find((list) => list?.length);
  const found = request.tools?.length && request.tools;
  const tools = Array.isArray(payload.tools) ? payload.tools : found;
  return {
    spFull: system ? stableHash(system) : "no-system",
    toolsSent: tools ? stableHash(tools) : "no-tools",
  };
}

// Load order

const expand = (base, path) => resolve(base, path.replace(/^~(?=$|[\\/])/, homedir()));

/** The extensions and the packages that one of pi's settings folders loads. */
function configuredIn(folder) {
  const [file, discovered] = [join(folder, "settings.json"), join(folder, "extensions")];
  const settings = existsSync(file) ? JSON.parse(readFileSync(file, "utf8").trim() || "{}") : {};
  const found = existsSync(discovered) ? readdirSync(discovered).sort() : [];
  const paths = (sources = []) =>
    sources
      .map((source) => source.source ?? source)
      .filter((source) => !/^([!-]|\+?builtin:)/.test(source))
      .map((source) => expand(folder, source));
  return {
    extensions: [
      ...paths(settings.extensions),
      ...found.filter((name) => !name.startsWith(".")).map((name) => join(discovered, name)),
    ],
    packages: paths(settings.packages),
  };
}

/** Whether no other extension loads after this one; undefined if pi's settings do not say. */
function isLoadedLast(cwd) {
  try {
    const args = process.argv;
    const agentDir = expand(cwd, process.env.PI_CODING_AGENT_DIR || "~/.pi/agent");
    const discovers = !args.includes("--no-extensions") && !args.includes("-ne");
    const scopes = discovers ? [join(cwd, ".pi"), agentDir].map(configuredIn) : [];
    const order = [
      ...args
        .filter((_, index) => ["-e", "--extension"].includes(args[index - 1]))
        .map((path) => expand(process.cwd(), path)),
      ...scopes.flatMap((scope) => scope.extensions),
      ...scopes.flatMap((scope) => scope.packages),
    ];
    const self = realpathSync(fileURLToPath(import.meta.url));
    const isSelf = (path) => existsSync(path) && [self, dirname(self)].includes(realpathSync(path));
    const position = order.findIndex(isSelf);
    return position < 0 ? undefined : order.slice(position).every(isSelf);
  } catch {
    return undefined; // Settings that cannot be read are pi's to report.
  }
}

// The extension

export default function cacheprobe(pi) {
  let seq = 0;
  let startReason;
  let prompt; // The v2 inputs of a prompt that has not sent its first request yet.
  let v2State;
  let previous; // The last request's fingerprint, from the start marker on.
  let failing = false;

  const emit = (event, fields) => pi.appendEntry(EVENTS, { v: 1, event, ...fields });

  function writeV2(hashes, cwd) {
    const changed = Object.keys(hashes).filter((key) => hashes[key] !== v2State?.[key]);
    if (!v2State) {
      const baseline = { baseline: true, startReason, cwd, changed: ["*"], h: hashes };
      pi.appendEntry(V2, { v: 2, seq, ...baseline });
    } else if (changed.length) {
      const h = Object.fromEntries(changed.map((key) => [key, hashes[key]]));
      pi.appendEntry(V2, { v: 2, seq, changed, h });
    }
    v2State = hashes;
  }

  function fail(error) {
    prompt = v2State = previous = undefined;
    if (failing) return;
    failing = true;
    try {
      pi.appendEntry(V2, { v: 2, seq, error });
    } catch {
      // The log itself cannot be written, so there is nowhere to say so.
    }
  }

  // Handlers return nothing: pi would send a returned value in place of the payload.
  function on(name, handler) {
    pi.on(name, (event, ctx) => {
      try {
        handler(event, ctx);
      } catch (error) {
        fail(`${error?.code ?? error?.name} in ${name}`); // A message could quote the prompt.
      }
    });
  }

  on("session_start", (event) => {
    startReason = event.reason;
    prompt = v2State = previous = undefined;
    failing = false;
  });

  on("before_agent_start", (event) => {
    seq++;
    const options = event.systemPromptOptions ?? {};
    prompt = { hashes: inputHashes(options, pi.getAllTools()), cwd: options.cwd };
  });

  on("before_provider_request", ({ payload }, ctx) => {
    const request = locate(payload);
    const before = previous ?? recall(ctx.sessionManager.getEntries());
    const { after, compared, changes } = inspect(request, before);
    if (prompt) {
      writeV2({ ...prompt.hashes, ...sentHashes(payload, request) }, prompt.cwd);
      prompt = undefined;
      failing = false;
    }
    if (!previous) {
      if (failing) return;
      const { messages, ...head } = after; // The history will have grown by the next restart.
      const last = isLoadedLast(ctx.cwd);
      emit("start", { watches: PARTS, last, compared, hashes: compact(head) });
    } else if (compared.length < PARTS.length) {
      emit("partial", { compared });
    }
    if (changes.length) emit("change", { changes });
    previous = after;
  });

  on("agent_end", () => {
    prompt = undefined;
  });

  on("session_shutdown", () => {
    if (previous) emit("end", { hashes: compact(previous) });
    previous = undefined;
  });
}
