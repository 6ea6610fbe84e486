// The way that a packet takes, and the rule behind each hop.

import { ask } from "./api.js";
import { showPath } from "./graph.js";
import { fill, find, make, onSubmit, table } from "./page.js";
import { RULE_COLUMNS } from "./tables.js";

const { Table, Owner, Rule } = RULE_COLUMNS;
let last = { links: [], hops: [] };

export function refresh() {
  showPath(last.links, last.hops.map((hop) => hop.switch));
}

onSubmit(find("#trace form"), async (query) => {
  fill(find("#hops"));
  last = await ask("trace", { query });
  refresh();
  const parts = last.hops.flatMap((hop) => [
    make("h2", {}, `${hop.switch}: in on port ${hop.in_port}, out on ${hop.out_ports.join(", ") || "none"}`),
    table({ Table, Owner, Rule }, hop.rules),
  ]);
  fill(find("#hops"), ...parts);
  return `${last.packet}: ${last.verdict}`;
});
