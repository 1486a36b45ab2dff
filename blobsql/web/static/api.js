// Call the JSON API. A failure is an Error that has the API's `status`, `hint` and `span`.

import { reworded } from "./error_wording.js";

// The token moves from the link to local storage, so that a URL which is shared never holds it.
const TOKEN_KEY = "blobsql.token";
let linkToken = new URLSearchParams(location.search).get("token");
history.replaceState(history.state, "", location.pathname + location.hash);

export const get = (route, parameters = {}) =>
  call(`${route}?${new URLSearchParams(parameters)}`).then(readJson);

export const post = (route, body) => call(route, jsonRequest(body)).then(readJson);

/** POST a file as the request's body. */
export const upload = (route, parameters, body) =>
  call(`${route}?${new URLSearchParams(parameters)}`, { method: "POST", body }).then(readJson);

/** Return a response as a Blob. With a `body` the request is a POST. */
export const file = async (route, body) => (await call(route, body && jsonRequest(body))).blob();

const readJson = (response) => (response.status === 204 ? null : response.json());

const jsonRequest = (body) => ({
  method: "POST",
  headers: { "Content-Type": "application/json" },
  body: JSON.stringify(body),
});

async function call(address, options) {
  const token = linkToken ?? localStorage.getItem(TOKEN_KEY);
  const headers = { ...options?.headers, Authorization: `Bearer ${token}` };
  const response = await fetch(`api/${address}`, { ...options, headers }).catch(() => {
    throw failure({
      message: "can't reach the server",
      hint: "Check that blobsql serve is still running.",
    });
  });
  const { ok, status } = response;
  if (linkToken && status !== 401) localStorage.setItem(TOKEN_KEY, linkToken);
  linkToken = null;
  if (ok) return response;
  if (status === 413)
    throw failure({ message: "the file is too large", hint: "The limit is 32 MB." });
  const body = await response.json().catch(() => ({ error: { message: "the server failed" } }));
  throw failure({ ...reworded(body.error), status });
}

const failure = (fields) => Object.assign(new Error(), fields);
