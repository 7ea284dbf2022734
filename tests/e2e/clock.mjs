// Loaded into pi with --import: shifts Date by the milliseconds that clock.py keeps in a file.
import { readFileSync } from "node:fs";

const realNow = Date.now;
const now = () => realNow() + Number(readFileSync(process.env.CLOCK_FILE, "utf8"));

globalThis.Date = new Proxy(Date, {
  construct: (real, args, target) => Reflect.construct(real, args.length ? args : [now()], target),
  get: (real, key) => (key === "now" ? now : real[key]),
});
