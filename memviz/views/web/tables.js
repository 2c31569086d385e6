// Draws the tables that memviz also prints. `linking` may give each row's attributes.

import { heading, html } from "./dom.js";

export const isCode = (line) => line?.startsWith("    ");

export function drawLine(line) {
  if (isCode(line)) return html("code", { class: "mv-command" }, line.trim());
  return html("div", { class: line.startsWith("Fix:") ? "mv-fix" : "mv-quiet" }, line);
}

// A column whose name starts with ">" holds numbers.
const alignment = (name) => ({ class: name.startsWith(">") ? null : "mv-text" });

export const headCells = (columns) => columns.map((name) => html("th", alignment(name), name.replace(/^>/, "")));

export const rowCells = (columns, texts) => texts.map((text, n) => html("td", alignment(columns[n]), text));

export function drawTable({ kind, title, columns, rows, notes }, linking = () => ({})) {
  if (kind === "Passages") {
    return html("div", { class: "mv-findings" }, rows.map(([name, first], n) =>
      html("div", { class: "mv-finding", "data-kind": name.split(" in ")[0], ...linking(n) }, html("b", {}, name), html("div", {}, first))));
  }
  if (kind === "Prose") {
    return html("div", { class: title ? "mv-advice" : "mv-notes" },
      notes.map((note, n) => html("div", linking(n), note)),
      rows.length > 0 && html("pre", {}, rows.map(([line]) => line).join("\n")));
  }
  return html("div", {},
    heading(title),
    rows.length > 0 && html("div", { class: "mv-scrolls" }, html("table", { class: "mv-table" },
      html("thead", {}, html("tr", {}, headCells(columns))),
      html("tbody", {}, rows.map((row, n) => html("tr", linking(n), rowCells(columns, row)))))),
    html("div", { class: "mv-notes" }, notes.map((note) => html("div", {}, note))));
}
