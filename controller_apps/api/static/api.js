// The token is sent as a header and never as a cookie, so another site's page cannot act with it.

export class ApiError extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

export function keepToken(token) {
  sessionStorage.setItem("token", token.trim());
}

export async function ask(path, { method = "GET", query = {}, body } = {}) {
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, {
    method,
    headers: {
      Authorization: `Bearer ${encodeURI(sessionStorage.getItem("token") ?? "")}`,
      "Content-Type": "application/json",
    },
    body: body && JSON.stringify(body),
  }).catch(() => {
    throw new ApiError(0, "the controller does not answer");
  });
  const content = await response.json().catch(() => null);
  if (!response.ok) throw new ApiError(response.status, content?.detail ?? response.statusText);
  return content;
}
