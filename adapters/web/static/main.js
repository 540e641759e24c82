import "./drafts.js";
import "./folding.js";
import "./forms.js";
import "./keys.js";
import "./navigation.js";
import "./needs.js";
import "./notifications.js";
import "./panel.js";
import "./people.js";
import "./pointer.js";
import "./remarks.js";
import "./review.js";
import { subscribe } from "./page.js";

subscribe();
