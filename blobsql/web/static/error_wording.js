// Rewording the errors that the API states for programmers, in terms of what the page shows.

// Each has a pattern for the API's message, and the page's message and hint. $1 is the first group.
const WORDINGS = [
  [
    /^(\S+) is of recipe .*/s,
    "the example $1 is from a collection that describes photos in another way",
    "Remove it, and pick one from this collection.",
  ],
  [
    /^unknown (?:blob|image) (\w+).*/s,
    "no photo here has $1",
    "Its photo may have been removed or changed. Pick another.",
  ],
  [
    /^unbound name :(photo|box)_.*/s,
    "the query uses a $1 that this browser doesn't have",
    "Your own photos and boxes stay in the browser that used them. Remove it, and pick it again.",
  ],
  [/^unbound name (:[^;]+).*/s, "nothing is saved as $1", "It may have been renamed or deleted."],
  [
    /^the secret is missing or wrong$/,
    "this browser hasn't been let in",
    "Open the link that blobsql serve printed.",
  ],
  [
    /^permission denied.*/s,
    "the database doesn't let this page do that",
    "To save anything, blobsql serve must connect with the role blobsql_writer.",
  ],
];

/** Return an API error's fields, reworded. The editor marks a fault's place, so that is left out. */
export function reworded(error) {
  const message = error.message.replace(/ at line \d+, column \d+/, "");
  const [pattern, plain, hint] = WORDINGS.find(([x]) => x.test(message)) ?? [];
  return pattern
    ? { ...error, message: message.replace(pattern, plain), hint }
    : { ...error, message };
}
