// Runs before Plannotator's own code, which expects to be at the root of a site, with that site's
// cookies and storage. page.py supplies `given`.

const relay = new URL(given.relay, location.href);

function relayed(address) {
  if (!URL.canParse(address, relay.origin)) return address;
  const url = new URL(address, relay.origin);
  if (url.origin !== relay.origin || url.protocol === "blob:" || url.href.startsWith(relay)) return address;
  return relay + url.pathname.slice(1) + url.search;
}

function intercept(owner, name, change) {
  owner[name] = new Proxy(owner[name], {
    apply: (original, self, args) => Reflect.apply(original, self, change(args, self)),
    construct: (original, args, kind) => Reflect.construct(original, change(args), kind),
  });
}

const first = ([address, ...rest]) => [relayed(address), ...rest];

intercept(window, "fetch", (args) => (args[0] instanceof Request ? args : first(args)));
intercept(window, "Request", (args) => (args[0] instanceof Request ? args : first(args)));
intercept(window, "EventSource", first);
intercept(Navigator.prototype, "sendBeacon", first);
intercept(XMLHttpRequest.prototype, "open", ([method, ...rest]) => [method, ...first(rest)]);
intercept(Element.prototype, "setAttribute", ([name, value], element) => [
  name,
  name === "src" && element instanceof HTMLImageElement ? relayed(value) : value,
]);

const source = Object.getOwnPropertyDescriptor(HTMLImageElement.prototype, "src");
intercept(source, "set", first);
Object.defineProperty(HTMLImageElement.prototype, "src", source);

// Its preferences are cookies. The relay keeps them from one review to the next.
const cookies = new Map(Object.entries(given.cookies));
let saving;

function save() {
  const body = JSON.stringify(Object.fromEntries(cookies));
  const headers = { "Content-Type": "application/json" };
  fetch("/preferences", { method: "PUT", headers, body }).catch(() => {});
}

Object.defineProperty(document, "cookie", {
  get: () => [...cookies].map((pair) => pair.join("=")).join("; "),
  set(line) {
    const [, name, value] = line.match(/^\s*([^=;]*)=?([^;]*)/);
    if (/;\s*max-age=0/i.test(line)) cookies.delete(name);
    else cookies.set(name, value);
    clearTimeout(saving);
    saving = setTimeout(save, 100);
  },
});

for (const name of ["localStorage", "sessionStorage"]) {
  const items = new Map();
  const value = {
    getItem: (key) => items.get(key) ?? null,
    setItem: (key, item) => void items.set(key, String(item)),
    removeItem: (key) => void items.delete(key),
    clear: () => items.clear(),
    key: (index) => [...items.keys()][index] ?? null,
    get length() {
      return items.size;
    },
  };
  Object.defineProperty(window, name, { value });
}
