// Each app's learned decisions, with their inputs and reasons, and how often a policy fell back.

import { ask } from "./api.js";
import { faint, fill, find, make, number, table } from "./page.js";

const SHOWN = 25;
const POLICY_COLUMNS = {
  Policy: (policy) => policy.policy,
  Decisions: (policy) => number(policy.decisions),
  "Fell back": (policy) => make("span", { className: policy.fallbacks ? "bad" : "" }, number(policy.fallbacks)),
  "Last because": (policy) => policy.last_failure,
};
const DECISION_COLUMNS = {
  Time: (decision) => new Date(decision.time * 1000).toLocaleTimeString("en-GB"),
  About: (decision) => decision.subject,
  Outcome: (decision) => decision.outcome,
  "Reason and inputs": explanation,
};

function explanation({ policy, reason, inputs }) {
  const pairs = Object.entries({ policy, ...inputs }).flatMap(([name, value]) => [
    make("dt", { className: "faint" }, name),
    make("dd", {}, typeof value === "number" ? number(value) : String(value)),
  ]);
  return make("details", {}, make("summary", {}, reason), make("dl", {}, ...pairs));
}

export async function refresh() {
  if (find("#decisions details[open]")) return; // The list stands still while one is being read.
  const parts = (await ask("decisions")).flatMap(({ app, policies, recent }) => [
    make("h2", {}, app),
    ...(policies.length ? [table(POLICY_COLUMNS, policies), table(DECISION_COLUMNS, recent.slice(0, SHOWN))] : [faint("None yet.")]),
  ]);
  fill(find("#decisions"), ...(parts.length ? parts : [faint("No app that learns is running.")]));
}
