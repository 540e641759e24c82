// Updates an element in place to match a fresh copy. Nodes are reused, which keeps typed text,
// focus, selection and scroll. Elements with `data-keep` belong to scripts, and an open dialog to
// the user, so those are left alone.

const CLIENT_ATTRIBUTES = new Set(["open", "data-folded"]);

export function morph(old, fresh) {
  if (old.matches("[data-keep], dialog[open]") || old.isEqualNode(fresh)) return;
  // Keep what the user opened or closed, unless the server's `data-open` has changed.
  if (old.hasAttribute("data-open") !== fresh.hasAttribute("data-open")) old.open = fresh.open;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (CLIENT_ATTRIBUTES.has(name) || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  morphChildren(old, fresh);
}

function morphChildren(old, fresh) {
  const reusable = new Map();
  for (const child of old.children) {
    if (!reusable.has(key(child))) reusable.set(key(child), []);
    reusable.get(key(child)).push(child);
  }
  const wanted = [...fresh.childNodes].map((node) => {
    const match = node.nodeType === Node.ELEMENT_NODE && reusable.get(key(node))?.shift();
    if (match) morph(match, node);
    return match || node;
  });
  const staying = new Set(wanted);
  for (const node of [...old.childNodes]) if (!staying.has(node)) node.remove();
  let next = old.firstChild;
  for (const node of wanted) {
    if (node === next) next = node.nextSibling;
    else old.insertBefore(node, next);
  }
}

function key(element) {
  const get = (name) => element.getAttribute(name); // a form's fields shadow its properties
  if (element.tagName === "OPTION") return `option ${element.value}`;
  return get("id") ?? `${element.tagName} ${get("data-op") ?? get("name") ?? element.classList[0]}`;
}
