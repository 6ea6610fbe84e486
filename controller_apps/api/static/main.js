// Signs in, switches between the tabs, and refreshes the network and the open tab once a second.

import { ask, keepToken } from "./api.js";
import * as decisions from "./decisions.js";
import { drawNetwork, onSwitchChosen } from "./graph.js";
import { fill, find, make } from "./page.js";
import * as tables from "./tables.js";
import * as trace from "./trace.js";
import * as traffic from "./traffic.js";

const PAUSE_MS = 1000;
const TABS = { traffic, tables, trace, decisions };
let openTab;

function open(name) {
  openTab = TABS[name];
  for (const button of document.querySelectorAll("[role=tab]")) {
    const panel = button.getAttribute("aria-controls");
    button.ariaSelected = String(panel === name);
    find(`#${panel}`).hidden = panel !== name;
  }
}

async function refresh() {
  try {
    const network = await ask("network");
    showSignIn(false);
    summarise(network);
    await drawNetwork(network);
    await openTab.refresh();
    find("#trouble").textContent = network.problems[0] ?? "";
  } catch (error) {
    traffic.forgetApps(); // It may come back with others.
    if (error.status === 401) showSignIn(true);
    find("#trouble").textContent = sessionStorage.length ? error.message : "";
  }
}

function summarise({ switches, links, hosts }) {
  const count = (items, isWell, name) => {
    const well = items.filter(isWell).length;
    return `${well < items.length ? `${well} of ` : ""}${items.length} ${name}`;
  };
  const counts = [count(switches, (s) => s.connected, "switches"), count(links, (l) => l.up, "links"), `${hosts.length} hosts`];
  find("#summary").textContent = counts.join(" · ");
  fill(find("#hosts"), ...hosts.map((host) => make("option", { value: host.name })));
  tables.offerSwitches(switches.map((each) => each.name));
}

function showSignIn(isNeeded) {
  find("#sign-in").hidden = !isNeeded;
  find("main").hidden = isNeeded;
}

function takeTokenFromLink() {
  if (location.hash) keepToken(location.hash.slice(1));
  history.replaceState(null, "", location.pathname);
}

for (const button of document.querySelectorAll("[role=tab]")) {
  button.onclick = () => {
    open(button.getAttribute("aria-controls"));
    refresh();
  };
}
onSwitchChosen((name) => {
  tables.choose(name);
  open("tables");
  refresh();
});
find("#sign-in").onsubmit = (event) => {
  event.preventDefault();
  keepToken(event.target.token.value);
  refresh();
};
addEventListener("hashchange", takeTokenFromLink);

takeTokenFromLink();
open("traffic");
for (;;) {
  if (!document.hidden) await refresh();
  await new Promise((wake) => setTimeout(wake, PAUSE_MS));
}
