// Each finding's first line and fix. A click leads to its cause, and "Details" has the evidence.

import { emptyState, html, sets } from "./dom.js";
import { counted } from "./format.js";
import { following } from "./selection.js";
import { drawLine, isCode } from "./tables.js";

const FEW_FINDINGS = 3;

function firstFix(lines) {
  const at = lines.findIndex((line) => line.startsWith("Fix:"));
  return at < 0 ? [] : lines.slice(at, at + 1 + Number(Boolean(isCode(lines[at + 1]))));
}

export function drawFindings({ parts, state, selected }, isAlone) {
  const { findings = [], more = 0 } = parts.findings ?? {};
  if (!findings.length) return html("section", { class: "mv-findings" }, isAlone && emptyState("No findings."));
  const shown = state.open === null && !isAlone ? findings.slice(0, FEW_FINDINGS) : findings;
  const hidden = findings.length - shown.length + more;
  const row = (finding, n) => {
    const [first, ...rest] = finding.lines;
    const isOpen = state.open === n || isAlone;
    const lines = isOpen ? rest : n === 0 ? firstFix(rest) : [];
    const [change, isChosen] = [following(parts, finding), selected?.finding === finding.kind && selected.key === finding.site];
    return html("div", { class: "mv-finding", "data-kind": finding.kind, "aria-current": isChosen, ...(change && sets(change)) },
      html("b", {}, finding.kind),
      html("div", {},
        html("div", { class: change && "mv-leads" }, first),
        lines.map(drawLine)),
      !isAlone && html("button", { type: "button", "aria-expanded": isOpen, ...sets({ open: isOpen ? null : n }) }, isOpen ? "Less" : "Details"));
  };
  return html("section", { class: "mv-findings" },
    shown.map(row),
    hidden > 0 && html("button", { type: "button", class: "mv-link", ...sets({ open: FEW_FINDINGS }) }, `and ${counted(hidden, "more finding")}`));
}
