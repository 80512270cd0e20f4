// The client for the JSON API, and storage of its token.

const TOKEN_STORAGE_KEY = "nika-token";
const CACHE_TTL_MS = 2000;
const DOWNLOAD_URL_TTL_MS = 60_000;

/** Moves the token from the URL to local storage, so that it is not copied or displayed with the URL. */
export function storeTokenFromUrl() {
  const token = new URLSearchParams(location.search).get("token");
  if (!token) return;
  localStorage.setItem(TOKEN_STORAGE_KEY, token);
  history.replaceState(null, "", location.pathname + location.hash);
}

export class ApiError extends Error {
  /** `status` is the HTTP status, or 0 if the server did not respond. */
  constructor(status, { code, message }) {
    super(message);
    Object.assign(this, { status, code });
  }
}

/** Returns `?name=value&…` without the empty parameters, or "" if all are empty. */
export function formatQuery(query) {
  const text = String(new URLSearchParams(Object.entries(query).filter(([, value]) => (value ?? "") !== "")));
  return text && `?${text}`;
}

export const buildRunPath = (runId, resource) => `runs/${encodeURIComponent(runId)}${resource ? `/${resource}` : ""}`;

/** Returns the response body as `bodyType` ("json" or "blob"). The connection may fail at any point of the response. */
async function sendRequest(path, { headers, ...options } = {}, bodyType = "json") {
  const authorization = `Bearer ${encodeURIComponent(localStorage.getItem(TOKEN_STORAGE_KEY) ?? "")}`;
  const connectionError = new ApiError(0, { message: "The server is not responding." });
  const rejectAsDisconnected = () => Promise.reject(connectionError);
  const response = await fetch(`api/${path}`, { ...options, headers: { ...headers, authorization } }).catch(rejectAsDisconnected);
  const body = await response[response.ok ? bodyType : "json"]().catch(rejectAsDisconnected);
  if (response.ok) return body;
  throw body?.error ? new ApiError(response.status, body.error) : connectionError;
}

/** A rejection handler that turns a 404 response into null. */
export const ignoreNotFound = (error) => (error.status === 404 ? null : Promise.reject(error));

export const getJson = (path, query = {}) => sendRequest(path + formatQuery(query));

/** Returns a function that gets `path` at most once per CACHE_TTL_MS, for responses that cost the server an audit. */
export function createCachedLoader(path) {
  let response;
  let expiresAt = 0;
  return async () => {
    if (performance.now() >= expiresAt) {
      response = await getJson(path);
      expiresAt = performance.now() + CACHE_TTL_MS;
    }
    return response;
  };
}

// The idempotency key of each request that got no response, so that sending it again cannot start a second run.
const retryKeys = new Map();

export async function postJson(path, payload) {
  const body = JSON.stringify(payload);
  const key = retryKeys.get(path + body) ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
  retryKeys.delete(path + body);
  try {
    const headers = { "content-type": "application/json", "idempotency-key": key };
    return await sendRequest(path, { method: "POST", body, headers });
  } catch (error) {
    if (!error.status) retryKeys.set(path + body, key);
    throw error;
  }
}

export const getBlob = (path, query) => sendRequest(path + formatQuery(query), {}, "blob");

export const downloadFile = async (path, query, fileName) => saveBlob(await getBlob(path, query), fileName);

export function saveBlob(blob, fileName) {
  const href = URL.createObjectURL(blob);
  Object.assign(document.createElement("a"), { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_URL_TTL_MS);
}
