// A click must be meant for what it hits. So a control that has just appeared, moved, been uncovered
// or changed its meaning takes no click or tap for a moment.

const DOUBLE_CLICK = 600;

const centre = ({ left, top, width, height }) => [left + width / 2, top + height / 2];
const covers = ({ left, right, top, bottom }, [x, y]) => left <= x && x <= right && top <= y && y <= bottom;

function meaning(control) {
  const given = [...(control.form?.querySelectorAll("[type=hidden]") ?? [])].map((field) => field.value);
  return JSON.stringify([control.textContent, control.value, given]);
}

function controlsInView() {
  const found = new Map();
  for (const control of document.querySelectorAll("form button, select[data-submit]")) {
    const box = control.getBoundingClientRect();
    const [x] = centre(box);
    const hits = box.width ? [box.top + 2, box.bottom - 2].map((y) => document.elementFromPoint(x, y)) : [];
    // A held control is never hit, but its parent is.
    const shows = hits.some((hit) => control.contains(hit) || hit?.contains(control));
    if (shows) found.set(control, { box, meaning: meaning(control) });
  }
  return found;
}

function holdNewControls(before) {
  for (const [control, now] of controlsInView()) {
    const old = before.get(control);
    if (old?.meaning === now.meaning && covers(old.box, centre(now.box))) continue;
    control.animate({ pointerEvents: ["none", "none"] }, DOUBLE_CLICK);
  }
}

export const isHeld = (control) => control.getAnimations().length > 0;

/** Makes a change to the page, and holds the controls that it brings up. */
export function guarded(change) {
  const before = controlsInView();
  change();
  holdNewControls(before);
}

addEventListener("click", () => setTimeout(holdNewControls, 0, controlsInView()), { capture: true });
