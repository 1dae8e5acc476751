// Talking to the server, as the user for whom this page was loaded.

const USER = "cyclops.user";
let user;

/** The reply's JSON. A failure is thrown with the server's words, and its JSON as `reply`.
 * `body` may be JSON text, which keeps long numbers exact. */
export async function api(path, body, method = body ? "POST" : "GET") {
  const headers = { ...(user && { "x-cyclops-user": encodeURIComponent(user) }), ...(body && { "content-type": "application/json" }) };
  const text = body ? (typeof body === "string" ? body : JSON.stringify(body)) : undefined;
  const response = await fetch(`api/${path}`, { method, headers, body: text }).catch(() => {
    throw new Error("The server cannot be reached. Check your connection, and try again.");
  });
  const reply = await response.json().catch(() => null);
  if (response.ok && reply) return reply;
  if (response.status === 401 && user) startOver();
  const message = reply?.error ?? "The server is not answering as it should. Try again in a moment.";
  throw Object.assign(new Error(message), { reply, status: response.status });
}

/** The user has signed out, or another has signed in, so nothing of the last one's may stay. */
function startOver() {
  document.body.style.display = "none"; // Not emptied, since other requests still use it until the reload.
  history.replaceState(null, "", location.pathname);
  location.reload();
}

/** Finds out who is signed in. What this tab had kept for someone else is dropped. */
export async function signIn() {
  while (!user) {
    user = await api("conversations").then((page) => page.user, () => new Promise((retry) => setTimeout(retry, 2000)));
  }
  if (sessionStorage.getItem(USER) !== user) {
    for (const key of Object.keys(sessionStorage)) if (key.startsWith("cyclops.")) sessionStorage.removeItem(key);
  }
  sessionStorage.setItem(USER, user);
  return user;
}
