// The extension's side of probe_overhead.py. It times a prompt's first request, the costliest.
import { readFileSync } from "node:fs";
import { Host } from "../tests/probe/host.mjs";

const payload = JSON.parse(readFileSync(0, "utf8"));
const options = { contextFiles: [{ path: "AGENTS.md", content: payload.system[0].text }] };
const host = new Host().restart();
host.tools = payload.tools.map((tool) => ({ ...tool, parameters: tool.input_schema }));

const best = [Infinity, Infinity];
for (let round = 0; round < Number(process.argv[2]); round++) {
  [() => host.prompt(payload, options), () => JSON.stringify(payload)].forEach((work, side) => {
    const start = performance.now();
    work();
    best[side] = Math.min(best[side], performance.now() - start);
  });
}
if (host.entries.some((entry) => entry.data?.error)) throw new Error("the probe failed");
console.log(JSON.stringify(best));
