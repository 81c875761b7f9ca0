// Requests for data, each with the token.

import { queryOf } from "./route.js";

/** `problem` is "refused", "missing", "damaged", "invalid", "failed" or "unreachable". */
export class ApiError extends Error {
  constructor(problem, message) {
    super(message);
    this.problem = problem;
  }
}

/**
 * Move the link's token out of the address, and return whether it had one. Local storage belongs
 * to this host and port alone, and outlives a reload and a tab.
 */
export function takeToken() {
  const token = location.hash.match(/^#token=([\w-]+)$/)?.[1];
  if (!token) return false;
  localStorage.setItem("token", token);
  history.replaceState(null, "", "#/");
  return true;
}

async function request(endpoint, parameters, signal) {
  const headers = { Authorization: `Bearer ${localStorage.getItem("token")}` };
  const response = await fetch(`api/${endpoint}?${queryOf(parameters)}`, { headers, signal }).catch(
    () => Promise.reject(new ApiError("unreachable", "Is `lmstore ui` still running?")),
  );
  if (response.ok) return response;
  const { problem = "failed", message = "The terminal that runs `lmstore ui` shows the error." } =
    await response.json().catch(() => ({}));
  throw new ApiError(problem, message);
}

export async function get(endpoint, parameters = {}, signal = null) {
  return (await request(endpoint, parameters, signal)).json();
}

/** Call `use` with a short-lived blob: URL of a node's whole content. */
export async function withContentUrl(source, node, use) {
  const response = await request("bytes", { ...source, path: node.path });
  const type = node.media_type ?? "application/octet-stream";
  const url = URL.createObjectURL(new Blob([await response.blob()], { type }));
  try {
    await use(url);
  } finally {
    URL.revokeObjectURL(url);
  }
}
