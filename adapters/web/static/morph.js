// Makes an element look like a fresh copy of itself. Whatever is still there keeps its node, and
// with it the typed text, focus, selection and scroll. `data-keep` marks what scripts own.

const OURS = new Set(["open", "data-folded"]);

export function morph(old, fresh) {
  if (old.hasAttribute("data-keep") || old.isEqualNode(fresh)) return;
  // What is open is the reader's choice, until the server changes its mind.
  if (old.hasAttribute("data-open") !== fresh.hasAttribute("data-open")) old.open = fresh.open;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (OURS.has(name) || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  morphChildren(old, fresh);
}

function morphChildren(old, fresh) {
  const spare = new Map();
  for (const child of old.children) {
    if (!spare.has(key(child))) spare.set(key(child), []);
    spare.get(key(child)).push(child);
  }
  const wanted = [...fresh.childNodes].map((node) => {
    const match = node.nodeType === Node.ELEMENT_NODE && spare.get(key(node))?.shift();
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
