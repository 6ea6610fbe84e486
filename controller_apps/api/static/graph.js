// The network: switches, links coloured by load, and one chosen path.

import { ask } from "./api.js";
import { find, rate } from "./page.js";
import cytoscape from "./vendor/cytoscape-3.35.1.js";

const SPACING = 70;
const STYLE = [
  {
    selector: "node",
    style: {
      label: "data(name)", width: 22, height: 22, "background-color": "#44566b", color: "#1d2733",
      "font-size": 14, "min-zoomed-font-size": 6, "text-valign": "bottom", "text-margin-y": 3,
      "text-outline-color": "#f7f9fb", "text-outline-width": 2,
    },
  },
  { selector: "node[?hosts]", style: { shape: "round-rectangle" } },
  { selector: "node[!connected]", style: { "background-color": "#fff", "border-width": 2, "border-color": "#c0261d" } },
  { selector: "edge", style: { "curve-style": "bezier", width: "mapData(use, 0, 1, 1.5, 6)" } },
  { selector: "edge[use <= 0.5]", style: { "line-color": "mapData(use, 0, 0.5, #c3ccd6, #e9a820)" } },
  { selector: "edge[use > 0.5]", style: { "line-color": "mapData(use, 0.5, 1, #e9a820, #c0261d)" } },
  { selector: "edge[!up]", style: { "line-style": "dashed", "line-color": "#c0261d" } },
  { selector: "edge.chosen", style: { "underlay-color": "#1667d9", "underlay-opacity": 0.45, "underlay-padding": 7, "z-index": 1 } },
  { selector: "node.chosen", style: { "background-color": "#1667d9" } },
];

export const graph = cytoscape({ container: find("#graph"), style: STYLE, maxZoom: 1.6, autounselectify: true });
let drawnShape;

const switchOf = (port) => port.slice(0, port.lastIndexOf(":"));
const nodeId = (name) => `switch ${name}`;
const edgeId = (ends) => `link ${[...ends].sort().join(" ")}`;
const fit = () => graph.resize().fit(undefined, 35);

export async function drawNetwork({ switches, links, hosts }) {
  const hostsAt = Map.groupBy(hosts, (host) => switchOf(host.port));
  const nodes = switches.map(({ name, connected }) => {
    const names = (hostsAt.get(name) ?? []).map((host) => host.name).join(", ");
    const about = `${name}${connected ? "" : ", not connected"}${names && `: ${names}`}`;
    return { id: nodeId(name), name, connected, hosts: Boolean(names), about };
  });
  const edges = links.map(({ ends, up, load, capacity, reserved }) => ({
    id: edgeId(ends), source: nodeId(switchOf(ends[0])), target: nodeId(switchOf(ends[1])), up,
    use: Math.min(Math.round((Math.max(...load) / capacity) * 50) / 50, 1),
    about: `${ends.join(" – ")}: ${load.map(rate).join(" and ")} of ${rate(capacity)}, ${rate(reserved)} reserved`,
  }));

  const shape = JSON.stringify([...nodes, ...edges].map(({ id }) => id));
  if (shape !== drawnShape) {
    const places = new Map(Object.entries(await ask("layout")));
    graph.elements().remove();
    graph.add(nodes.map((data) => {
      const [x, y] = places.get(data.name) ?? [0, 0];
      return { data, position: { x: x * SPACING, y: y * SPACING } };
    }));
    graph.add(edges.map((data) => ({ data })));
    fit();
    drawnShape = shape;
  }
  graph.batch(() => [...nodes, ...edges].forEach(({ id, source, target, ...state }) => graph.$id(id).data(state)));
}

export function showPath(links, switches = []) {
  const chosen = new Set([...links.map(edgeId), ...[...links.flat().map(switchOf), ...switches].map(nodeId)]);
  graph.batch(() => graph.elements().forEach((element) => element.toggleClass("chosen", chosen.has(element.id()))));
}

export function onSwitchChosen(act) {
  graph.on("tap", "node", (event) => act(event.target.data("name")));
}

graph.on("mouseover", "*", (event) => (find("#hovered").textContent = event.target.data("about")));
graph.on("mouseout", "*", () => (find("#hovered").textContent = ""));
find("#fit").onclick = fit;
addEventListener("resize", fit);
