import { ask, toast } from "./dom.js";
import { request } from "./session.js";

export async function post(url, values) {
  const headers = { "Content-Type": "application/json" };
  const response = await request(url, { method: "POST", headers, body: JSON.stringify(values) });
  return { ok: response.ok, answer: await response.json() };
}

/** Calls an operation for the person. Gives its result, or nothing once it has said why not. */
export async function act(operation, values, url = `api/v1/${operation}`) {
  try {
    const { ok, answer } = await post(url, values);
    if (answer?.notice) toast(answer.notice, "notice");
    if (ok) return answer ?? {};
    if (answer.error !== "NeedsConfirmation") toast(answer.message);
    else if (await ask(answer.message)) return act(operation, { ...values, confirm: true }, url);
  } catch {
    toast("The bus did not answer. Check whether that was done before trying again.");
  }
}
