// A page that holds all that it shows: one run, or several.

import { mountRuns } from "./runs.js";
import { newStore } from "./store.js";
import { storedSource, unpack } from "./stored.js";
import { mount } from "./view.js";

const reportContents = await unpack(document.getElementById("data").textContent);
const [reportStore, prefersDark] = [newStore(), matchMedia("(prefers-color-scheme: dark)")];
const isPageDark = () => (reportStore.state.theme ? reportStore.state.theme === "dark" : prefersDark.matches);
const reportView = reportContents.runs
  ? mountRuns(document.body, reportContents, isPageDark)
  : mount(document.body, "dashboard", reportStore, { ...storedSource(reportContents, "report", isPageDark), choosesTheme: true });
prefersDark.addEventListener("change", reportView.onFrame);
reportView.onFrame();
