// Comments on passages of a plan. They reach the agent as quotations in the feedback.

import { all, isReadOnly, on, one, toast } from "./dom.js";
import { saveDraft, trackDraft } from "./drafts.js";
import { afterRender } from "./page.js";

const PASSAGE = "p, li, h1, h2, h3, h4, h5, h6, pre, table";
const LONGEST_QUOTATION = 300; // of a click. A selection is quoted whole.
const prepared = new WeakSet();

const draftKey = (id) => `comments-${id}`;
const stored = (id) => JSON.parse(sessionStorage.getItem(draftKey(id))) ?? [];
const passagesOf = (review) => all(`.plan :is(${PASSAGE})`, review);
const commentsOn = (review) =>
  all(".comment", review).map((row) => ({ ...row.dataset, text: one("textarea", row).value }));
const quoted = (comments) =>
  comments.filter(({ text }) => text.trim()).map(({ quotation, text }) => `${quotation.replace(/^/gm, "> ")}\n\n${text.trim()}`);
const joined = (...texts) => texts.filter(Boolean).join("\n\n");

/** Returns feedback with the comments on a review, if there is one, after it. */
export function withComments(id, feedback) {
  const review = one(`#review-${id}`);
  return joined(feedback.trim(), ...quoted(review ? commentsOn(review) : stored(id)));
}

afterRender(() => {
  if (isReadOnly()) return;
  for (const review of all(".review").filter((review) => !prepared.has(review))) {
    prepared.add(review);
    all(".plain", review).forEach(splitIntoParagraphs);
    for (const passage of passagesOf(review)) passage.tabIndex = 0;
    for (const comment of stored(review.dataset.review)) add(review, comment);
  }
  all(".dock:has(textarea) .ended-review").forEach(keepUnsent);
});

// A plan that is too long to format comes as one block.
function splitIntoParagraphs(block) {
  const paragraphs = new DocumentFragment();
  for (const text of block.textContent.split(/\n{2,}/)) paragraphs.append(Object.assign(block.cloneNode(), { textContent: text }));
  block.replaceWith(paragraphs);
}

/** Moves comments that did not go with a review's answer to the reply box. */
function keepUnsent(ended) {
  const unsent = quoted(stored(ended.value)).filter((text) => !ended.textContent.includes(text));
  saveDraft(draftKey(ended.value), null);
  if (!unsent.length) return;
  const box = one(".reply textarea", ended.closest(".dock"));
  box.value = joined(box.value, ...unsent);
  trackDraft(box);
  toast("That review has ended. Your unsent comments are in the reply box.", "notice");
}

/** Returns a passage or, if it is long, the part of its line where the click was. */
function excerpt(passage, { anchorNode, anchorOffset }) {
  const whole = passage.innerText.trim();
  if (whole.length <= LONGEST_QUOTATION) return whole;
  const [text, at] = anchorNode?.data && passage.contains(anchorNode) ? [anchorNode.data, anchorOffset] : [whole, 0];
  const start = Math.max(text.lastIndexOf("\n", at - 1) + 1, at - LONGEST_QUOTATION / 2);
  return text.slice(start, start + LONGEST_QUOTATION).trim().split("\n")[0].toWellFormed();
}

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
  if (isReadOnly() || event.target.closest("a, .comment") || !plan.contains(passage)) return;
  event.preventDefault();
  const review = plan.closest(".review");
  // Drop empty comments, which come from a stray click or a double click.
  for (const row of all(".comment", review)) if (!one("textarea", row).value) row.remove();
  const index = passagesOf(review).indexOf(passage);
  one("textarea", add(review, { index, quotation: selected || excerpt(passage, selection) })).focus();
}

on("click", ".review .plan", comment);
on("keydown", ".review .plan", (event, plan) => event.key === "Enter" && comment(event, plan));

const save = (review) => saveDraft(draftKey(review.dataset.review), JSON.stringify(commentsOn(review)));

on("input", ".comment", (_, row) => save(row.closest(".review")));

on("click", ".comment button", (_, button) => {
  const review = button.closest(".review");
  button.closest(".comment").remove();
  save(review);
});
