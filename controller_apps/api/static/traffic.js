// What each app carries. Choosing a row shows its path.

import { ask } from "./api.js";
import { showPath } from "./graph.js";
import { faint, fill, find, make, onSubmit, rate, table } from "./page.js";

const form = find("#add-slice");
const few = (names) => names.slice(0, 5).join(", ") + (names.length > 5 ? ` and ${names.length - 5} more` : "");
const LISTS = {
  slices: {
    title: "Slices",
    columns: {
      Name: (slice) => slice.name,
      Type: (slice) => slice.type,
      Between: (slice) => slice.endpoints.join(" and "),
      Bandwidth: (slice) => rate(slice.bandwidth),
      State: (slice) => (slice.reason ? make("span", { className: "bad" }, slice.reason) : slice.service),
      "": (slice) => make("button", { onclick: (event) => remove(event, slice.name) }, "Remove"),
    },
  },
  groups: {
    title: "Multicast groups",
    columns: {
      Group: (group) => group.name,
      Sources: (group) => few(group.streams.map((stream) => stream.source)),
      Members: (group) => few(group.members.map((member) => member.host)),
      Links: (group) => group.links.length,
    },
  },
  elephants: {
    title: "Elephants",
    columns: {
      Flow: (flow) => flow.name,
      Stage: (flow) => flow.stage,
      Score: (flow) => flow.score?.toFixed(2),
      Rate: (flow) => rate(flow.rate),
      Path: (flow) => (flow.steered ? "steered" : "hashed"),
    },
  },
  paced: {
    title: "Paced flows",
    columns: {
      Flow: (flow) => flow.name,
      Rate: (flow) => rate(flow.rate),
      Share: (flow) => flow.share && rate(flow.share),
    },
  },
};
const absent = new Set(); // The lists of apps that are not running.
let chosen = null;

export async function refresh() {
  const lists = await Promise.all(Object.keys(LISTS).map(async (path) => [path, await read(path)]));
  const present = lists.filter(([, items]) => items);
  const current = present.find(([path]) => path === chosen?.path)?.[1].find(({ name }) => name === chosen.name);
  showPath(current?.links ?? []);
  form.hidden = absent.has("slices");
  const parts = present.flatMap(([path, items]) => [
    make("h2", {}, `${LISTS[path].title} (${items.length})`),
    items.length ? table(LISTS[path].columns, items, (row, item) => offer(row, path, item, item === current)) : faint("None now."),
  ]);
  fill(find("#lists"), ...(parts.length ? parts : [faint("Only the fabric is running.")]));
}

export function forgetApps() {
  absent.clear();
}

async function read(path) {
  try {
    return absent.has(path) ? null : await ask(path);
  } catch (error) {
    if (error.status !== 404) throw error;
    absent.add(path);
    return null;
  }
}

function offer(row, path, { name }, isChosen) {
  Object.assign(row, { tabIndex: 0, ariaSelected: String(isChosen) });
  row.onclick = () => {
    chosen = isChosen ? null : { path, name };
    refresh();
  };
  row.onkeydown = (event) => event.key === "Enter" && event.target === row && row.click();
}

async function remove(event, name) {
  event.stopPropagation();
  if (!confirm(`Remove the slice ${name}?`)) return;
  await ask(`slices/${encodeURIComponent(name)}`, { method: "DELETE" }).catch((error) => alert(error.message));
  await refresh();
}

onSubmit(form, async ({ from, to, ...rest }) => {
  const { name, service } = await ask("slices", { method: "POST", body: { endpoints: [from, to], ...rest } });
  chosen = { path: "slices", name };
  await refresh();
  return `Admitted ${name}: ${service}.`;
});
