// One switch's flow tables, as the switch holds them now.

import { ask } from "./api.js";
import { showPath } from "./graph.js";
import { faint, fill, find, make, number, table } from "./page.js";

export const RULE_COLUMNS = {
  Table: (rule) => rule.table,
  Priority: (rule) => rule.priority,
  Owner: (rule) => rule.owner,
  Packets: (rule) => number(rule.packets),
  Bytes: (rule) => number(rule.bytes),
  Rule: (rule) => make("code", {}, `${rule.match} → ${rule.actions}`),
};
const OTHER_COLUMNS = { Owner: (other) => other.owner, "Group or meter": (other) => make("code", {}, other.entry) };
const form = find("#tables form");
let shown;

export function offerSwitches(names) {
  const current = form.switch.value;
  fill(form.switch, ...names.map((name) => make("option", { value: name }, name)));
  if (names.includes(current)) choose(current);
}

export function choose(name) {
  if (form.switch.value !== name) form.switch.value = name;
}

export async function refresh() {
  const name = form.switch.value;
  if (!name) return fill(find("#rules"), faint("No switch has connected yet."));
  showPath([], [name]);
  const [tables] = await ask("flows", { query: { switch: name } });
  if (name !== form.switch.value) return;
  shown = tables;
  draw();
}

function draw() {
  if (!shown?.answered) return fill(find("#rules"), faint("That switch does not answer."));
  const wanted = form.filter.value.toLowerCase();
  const passes = (entry) => Object.values(entry).join(" ").toLowerCase().includes(wanted);
  fill(
    find("#rules"),
    table(RULE_COLUMNS, shown.rules.filter(passes)),
    table(OTHER_COLUMNS, shown.groups_and_meters.filter(passes)),
  );
}

form.switch.onchange = refresh;
form.filter.oninput = draw;
form.onsubmit = (event) => event.preventDefault();
