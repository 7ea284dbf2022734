// Builds payloads with pi's own code for each of its APIs. Nothing is sent: the hook throws.
import { pathToFileURL } from "node:url";

const claims = { "https://api.openai.com/auth": { chatgpt_account_id: "unused" } };
const apiKey = `unused.${btoa(JSON.stringify(claims))}.unused`;

const tool = (name, description) => ({ name, description, parameters: { type: "object" } });

export async function payload({ folder, baseUrl }, api, edits) {
  const { rules = "r", grep = "g", first = "a", more = false, reasoning = "low" } = edits;
  const { streamSimple } = await import(pathToFileURL(`${folder}/${api}.js`));
  const id = /anthropic|bedrock/.test(api) ? "claude-sonnet-4-5" : "gemini-2.5-pro";
  const model = {
    id, name: id, api, provider: "mock", baseUrl, reasoning: true,
    input: ["text", "image"], cost: {}, contextWindow: 200000, maxTokens: 64000,
  };
  const image = { type: "image", mimeType: "image/png", data: "AAEC" };
  const reply = { api, provider: "mock", model: id, stopReason: "stop", usage: { totalTokens: 1 } };
  const messages = [
    {
      role: "system",
      content: "",
      sections: { preamble: "Hi.", rules: `<rules>\n${rules}\n</rules>` },
      toolsAdded: [tool("read", "r"), tool("grep", grep)],
    },
    { role: "user", content: [{ type: "text", text: first }, image] },
    { role: "assistant", content: [{ type: "text", text: "b" }], ...reply },
    { role: "user", content: "c" },
  ].map((message) => ({ ...message, timestamp: 1 }));
  if (more) messages.push(messages[2], messages[3]);

  let built;
  const onPayload = (value) => {
    built = value;
    throw new Error("stop");
  };
  const headers = { authorization: "unused" };
  const options = { apiKey, headers, reasoning: reasoning || undefined, onPayload };
  const { errorMessage } = await streamSimple(model, { messages }, options).result();
  if (!built) throw new Error(`${api}: ${errorMessage}`);
  return built;
}
