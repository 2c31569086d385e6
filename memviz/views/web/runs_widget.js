// A page of several runs in a notebook.

import { hasLightText } from "./front_end.js";
import { mountRuns } from "./runs.js";

export default { render: ({ model, el }) => mountRuns(el, model.get("page"), () => hasLightText(el)).close };
