// Call the JSON API. A failure is an Error that has the API's `hint` and `span`.

// The link's secret moves to this port's local storage, so that no address that is shared holds it.
const SECRET = "blobsql.token";
let offered = new URLSearchParams(location.search).get("token");
history.replaceState(history.state, "", location.pathname + location.hash);

export const get = (route, parameters = {}) => call(`${route}?${new URLSearchParams(parameters)}`);

export const post = (route, body) =>
  call(route, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  });

export const upload = (route, parameters, body) =>
  call(`${route}?${new URLSearchParams(parameters)}`, { method: "POST", body });

async function call(address, options) {
  const token = offered ?? localStorage.getItem(SECRET);
  const headers = { ...options?.headers, Authorization: `Bearer ${token}` };
  const response = await fetch(`api/${address}`, { ...options, headers }).catch(() => {
    throw failure({
      message: "can't reach the server",
      hint: "Check that blobsql serve is still running.",
    });
  });
  if (offered && response.status !== 401) localStorage.setItem(SECRET, offered);
  offered = null;
  if (response.ok) return response.status === 204 ? null : response.json();
  if (response.status === 413)
    throw failure({ message: "the file is too large", hint: "The limit is 32 MB." });
  const body = await response.json().catch(() => ({ error: { message: "the server failed" } }));
  throw failure(body.error);
}

const failure = (fields) => Object.assign(new Error(), fields);
