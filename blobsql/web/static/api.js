// Call the JSON API. A failure is an Error that has the API's `hint` and `span`.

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
  const response = await fetch(`api/${address}`, options).catch(() => {
    throw failure({
      message: "can't reach the server",
      hint: "Check that blobsql serve is still running.",
    });
  });
  if (response.ok) return response.status === 204 ? null : response.json();
  if (response.status === 413)
    throw failure({ message: "the file is too large", hint: "The limit is 32 MB." });
  const body = await response.json().catch(() => ({ error: { message: "the server failed" } }));
  throw failure(body.error);
}

const failure = (fields) => Object.assign(new Error(), fields);
