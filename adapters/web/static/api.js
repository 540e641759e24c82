import { askToConfirm, choose, toast } from "./dom.js";
import { request } from "./session.js";

export async function post(url, values) {
  const headers = { "Content-Type": "application/json" };
  const response = await request(url, { method: "POST", headers, body: JSON.stringify(values) });
  return { ok: response.ok, answer: await response.json() };
}

/** Calls an operation and returns its result. On failure, shows the error and returns undefined. */
export async function callOperation(operation, values, url = `api/v1/${operation}`) {
  try {
    const { ok, answer } = await post(url, values);
    if (answer?.notice) toast(answer.notice, "notice");
    if (ok) return answer ?? {};
    if (answer.error === "HasUnmergedWork") return finish(values.id);
    if (answer.error !== "NeedsConfirmation") toast(answer.message);
    else if (await askToConfirm(answer.message)) return callOperation(operation, { ...values, confirm: true }, url);
  } catch {
    toast("The bus did not answer. Check whether that was done before trying again.");
  }
}

/** Asks what to do with the unmerged work of a card that was moved to Done, and does it. */
async function finish(id) {
  const asked = await callOperation("unmerged_work", { id });
  const work = asked && (await choose("unmerged", asked.question));
  if (!work || (work === "discard" && !(await askToConfirm(asked.warning, "Discard")))) return;
  return callOperation("finish", { id, work, stamp: asked.stamp });
}
