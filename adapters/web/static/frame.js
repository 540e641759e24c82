// Loads this address again with a pass, as neither a frame nor a new tab can send the session's header.

import { request } from "./session.js";

const response = await request("../pass", { method: "POST" });
if (response.ok) {
  const address = new URL(location);
  address.searchParams.set("pass", (await response.json()).pass);
  location.replace(address);
} else {
  document.querySelector("#signed-out").hidden = false;
}
