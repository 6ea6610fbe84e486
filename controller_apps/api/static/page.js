// Builds the page's parts. Strings become text nodes, so nothing that a user named is ever read as HTML.

const MOST_ROWS = 200;

export const find = (selector) => document.querySelector(selector);

export function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter((child) => child != null));
  return element;
}

export const faint = (text) => make("p", { className: "faint" }, text);

// `columns` maps each heading to a function of an item. `adorn` can make a row do something.
export function table(columns, items, adorn = () => {}) {
  const rows = items.slice(0, MOST_ROWS).map((item) => {
    const row = make("tr", {}, ...Object.values(columns).map((cell) => make("td", {}, cell(item))));
    adorn(row, item);
    return row;
  });
  const head = make("tr", {}, ...Object.keys(columns).map((heading) => make("th", {}, heading)));
  const rest = items.length > MOST_ROWS ? faint(`and ${items.length - MOST_ROWS} more`) : null;
  return make("div", {}, make("table", {}, make("thead", {}, head), make("tbody", {}, ...rows)), rest);
}

// Leaves alone what has not changed, so that a refresh takes away no focus, selection or click.
export function fill(parent, ...children) {
  children.forEach((child, place) => {
    const old = parent.children[place];
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.children.length > children.length) parent.lastElementChild.remove();
}

// Runs `act` with the form's fields, and shows what it returns, or why it failed.
export function onSubmit(form, act) {
  const output = form.querySelector("output");
  form.onsubmit = async (event) => {
    event.preventDefault();
    const fields = Object.fromEntries([...new FormData(form)].filter(([, value]) => value.trim()));
    Object.assign(output, { className: "faint", value: "…" });
    try {
      Object.assign(output, { className: "", value: await act(fields) });
    } catch (error) {
      Object.assign(output, { className: "bad", value: error.message });
    }
  };
}

export const number = (value) => (Math.abs(value) < 1000 ? String(Number(value.toPrecision(3))) : Math.round(value).toLocaleString("en"));

export function rate(bits) {
  const step = Math.min(Math.max(Math.floor(Math.log10(bits || 1) / 3), 0), 4);
  return `${Number((bits / 1000 ** step).toPrecision(3))}${["", "k", "M", "G", "T"][step]}bit`;
}
