// Comments on passages of a plan. They reach the agent as quotations in the feedback.

import { all, on, one } from "./dom.js";
import { saveDraft } from "./drafts.js";
import { afterRender } from "./page.js";

const PASSAGE = "p, li, h1, h2, h3, h4, h5, h6, pre, table";
const prepared = new WeakSet();

const draftKey = (review) => `comments-${review.dataset.review}`;
const passagesOf = (review) => all(`.plan :is(${PASSAGE})`, review);
const commentsOn = (review) =>
  all(".comment", review).map((row) => ({ ...row.dataset, text: one("textarea", row).value }));

afterRender(() => {
  for (const review of all(".review").filter((review) => !prepared.has(review))) {
    prepared.add(review);
    for (const passage of passagesOf(review)) passage.tabIndex = 0;
    for (const comment of JSON.parse(sessionStorage.getItem(draftKey(review))) ?? []) add(review, comment);
  }
});

function add(review, { index, quotation, text = "" }) {
  const row = one("template", review).content.firstElementChild.cloneNode(true);
  Object.assign(row.dataset, { index, quotation });
  one("blockquote", row).textContent = quotation;
  one("textarea", row).value = text;
  passagesOf(review)[index]?.after(row);
  return row;
}

function comment(event, plan) {
  const selection = getSelection();
  const selected = plan.contains(selection.anchorNode) && selection.toString().trim();
  const passage = (selected ? selection.focusNode.parentElement : event.target).closest(PASSAGE);
  if (event.target.closest("a, .comment") || !plan.contains(passage)) return;
  event.preventDefault();
  const review = plan.closest(".review");
  // Drop empty comments, which come from a stray click or a double click.
  for (const row of all(".comment", review)) if (!one("textarea", row).value) row.remove();
  const index = passagesOf(review).indexOf(passage);
  one("textarea", add(review, { index, quotation: selected || passage.innerText.trim() })).focus();
}

on("click", ".review .plan", comment);
on("keydown", ".review .plan", (event, plan) => event.key === "Enter" && comment(event, plan));

const save = (review) => saveDraft(draftKey(review), JSON.stringify(commentsOn(review)));

on("input", ".comment", (_, row) => save(row.closest(".review")));

on("click", ".comment button", (_, button) => {
  const review = button.closest(".review");
  button.closest(".comment").remove();
  save(review);
});

on("reset", ".review", (_, review) => saveDraft(draftKey(review), null));

on("formdata", ".review", ({ formData }, review) => {
  const quoted = commentsOn(review)
    .filter(({ text }) => text.trim())
    .map(({ quotation, text }) => `${quotation.replace(/^/gm, "> ")}\n\n${text.trim()}`);
  formData.set("feedback", [formData.get("feedback").trim(), ...quoted].filter(Boolean).join("\n\n"));
});
