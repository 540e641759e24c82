// Signing out, and the operator's form that issues a token.

import { callOperation } from "./api.js";
import { on, one, toast } from "./dom.js";
import { refresh } from "./page.js";
import { signOut } from "./session.js";

on("click", "#sign-out", () => signOut().catch(() => toast("The bus did not answer, so you are still signed in.")));

on("submit", "#issue", async (event, form) => {
  event.preventDefault();
  if (form.sending) return;
  form.sending = true;
  const { name, kind } = Object.fromEntries(new FormData(form));
  const issued = await callOperation("issue_token", kind === "bot" ? { bot: name } : { person: name, read_only: kind === "reader" });
  form.sending = false;
  if (!issued) return;
  form.reset();
  const box = one("#issued section");
  const [link, token] = [one("[name=link]", box), one("[name=token]", box)];
  one("b", box).textContent = `Give this to ${issued.person ?? issued.bot}.`;
  link.value = `${new URL(form.dataset.address || ".", location)}#token=${issued.token}`;
  link.parentNode.hidden = !issued.person;
  token.value = issued.token;
  box.hidden = false;
  (issued.person ? link : token).focus();
  await refresh();
});

on("focusin", "#issued input", (_, field) => field.select());
