// Call the JSON API. A failure is an Error that has the API's `status`, `hint` and `span`.

// The link's secret moves to this port's local storage, so that no address that is shared holds it.
const SECRET = "blobsql.token";
let offered = new URLSearchParams(location.search).get("token");
history.replaceState(history.state, "", location.pathname + location.hash);

export const get = (route, parameters = {}) =>
  call(`${route}?${new URLSearchParams(parameters)}`).then(parsed);

export const post = (route, body) => call(route, posting(body)).then(parsed);

export const upload = (route, parameters, body) =>
  call(`${route}?${new URLSearchParams(parameters)}`, { method: "POST", body }).then(parsed);

export const file = async (route, body) => (await call(route, body && posting(body))).blob();

const parsed = (response) => (response.status === 204 ? null : response.json());

const posting = (body) => ({
  method: "POST",
  headers: { "Content-Type": "application/json" },
  body: JSON.stringify(body),
});

async function call(address, options) {
  const token = offered ?? localStorage.getItem(SECRET);
  const headers = { ...options?.headers, Authorization: `Bearer ${token}` };
  const response = await fetch(`api/${address}`, { ...options, headers }).catch(() => {
    throw failure({
      message: "can't reach the server",
      hint: "Check that blobsql serve is still running.",
    });
  });
  const { ok, status } = response;
  if (offered && status !== 401) localStorage.setItem(SECRET, offered);
  offered = null;
  if (ok) return response;
  if (status === 413)
    throw failure({ message: "the file is too large", hint: "The limit is 32 MB." });
  const body = await response.json().catch(() => ({ error: { message: "the server failed" } }));
  throw failure({ ...body.error, status });
}

const failure = (fields) => Object.assign(new Error(), fields);
