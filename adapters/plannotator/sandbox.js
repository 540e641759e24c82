// Runs before Plannotator's own code, which expects to be at the root of a site, with that site's
// cookies and storage. page.py supplies `given`.

const relay = new URL(given.relay, location.href);
const authorization = `Bearer ${given.key}`;
const plainFetch = fetch;

function relayed(address) {
  if (!URL.canParse(address, relay.origin)) return address;
  const url = new URL(address, relay.origin);
  if (url.origin !== relay.origin || url.protocol === "blob:" || url.href.startsWith(relay)) return address;
  return relay + url.pathname.slice(1) + url.search;
}

const isOurs = (address) => String(relayed(address)).startsWith(relay);

function intercept(owner, name, change) {
  owner[name] = new Proxy(owner[name], {
    apply: (original, self, args) => Reflect.apply(original, self, change(args, self)),
    construct: (original, args, kind) => Reflect.construct(original, change(args), kind),
  });
}

intercept(window, "Request", ([address, ...rest]) => [address instanceof Request ? address : relayed(address), ...rest]);

// The relay takes its key in a header, so whatever cannot send one is made to use `fetch`.
window.fetch = async (...args) => {
  const request = new Request(...args);
  if (isOurs(request.url)) request.headers.set("Authorization", authorization);
  return plainFetch(request);
};

navigator.sendBeacon = (address, body) => Boolean(fetch(address, { method: "POST", body, keepalive: true }).catch(() => {}));

const plainOpen = XMLHttpRequest.prototype.open;
XMLHttpRequest.prototype.open = function (method, address, ...rest) {
  plainOpen.call(this, method, relayed(address), ...rest);
  if (isOurs(address)) this.setRequestHeader("Authorization", authorization);
};

window.EventSource = class extends EventTarget {
  static CONNECTING = 0;
  static OPEN = 1;
  static CLOSED = 2;
  readyState = 0;
  #closing = new AbortController();
  #lastEventId = "";

  constructor(url) {
    super();
    this.url = url;
    this.#connect();
  }

  close() {
    this.readyState = 2;
    this.#closing.abort();
  }

  async #connect() {
    const headers = { Accept: "text/event-stream", ...(this.#lastEventId && { "Last-Event-ID": this.#lastEventId }) };
    const response = await fetch(this.url, { headers, signal: this.#closing.signal }).catch(() => {});
    if (response?.ok) await this.#read(response.body).catch(() => {});
    if (this.readyState === 2) return;
    this.readyState = response?.ok === false ? 2 : 0;
    this.#emit(new Event("error"));
    setTimeout(() => this.readyState === 2 || this.#connect(), 3000);
  }

  async #read(body) {
    this.readyState = 1;
    this.#emit(new Event("open"));
    const reader = body.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = "", piece; !(piece = await reader.read()).done; ) {
      const events = (rest + piece.value).split(/\r?\n\r?\n/);
      rest = events.pop();
      for (const event of events) {
        const field = (name) => [...event.matchAll(new RegExp(`^${name}: ?(.*)`, "gm"))].map((line) => line[1]);
        const lastEventId = (this.#lastEventId = field("id").at(-1) ?? this.#lastEventId);
        const [type, data] = [field("event").at(-1) || "message", field("data")];
        if (data.length) this.#emit(new MessageEvent(type, { data: data.join("\n"), lastEventId }));
      }
    }
  }

  #emit(event) {
    this.dispatchEvent(event);
    this[`on${event.type}`]?.(event);
  }
};

const source = Object.getOwnPropertyDescriptor(HTMLImageElement.prototype, "src");
const wanted = new WeakMap();
const pictures = new Map();

async function showPicture(address) {
  wanted.set(this, address);
  let shown = address;
  if (address && isOurs(address)) {
    const download = async () => URL.createObjectURL(await (await fetch(address)).blob());
    if (!pictures.has(address)) pictures.set(address, download().catch(() => "data:,"));
    shown = await pictures.get(address);
  }
  if (wanted.get(this) === address) source.set.call(this, shown);
}

Object.defineProperty(HTMLImageElement.prototype, "src", { ...source, set: showPicture });
HTMLImageElement.prototype.setAttribute = function (name, value) {
  if (name === "src") this.src = value;
  else Element.prototype.setAttribute.call(this, name, value);
};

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
