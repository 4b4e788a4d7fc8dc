import { fields } from "../forms/fields.js";
import { requestForm } from "../forms/request.js";
import { oneSolver } from "../forms/solver.js";
import { card } from "../parts/layout.js";

function groups(form) {
  const { schema, spec, root } = form;
  const { names, elements, redraw } = oneSolver(form);
  if (!root.columns.includes(spec.group_by)) delete spec.group_by;
  const own = card("Groups", {}, fields(root, { group_by: schema.properties.group_by }));
  return { names: [...names, "group_by"], elements: [own, elements], redraw };
}

const ROUTE = {
  section: "batches",
  noun: "batch",
  verb: "Fit every group",
  about: "One linear model for each value of a column. A group that cannot be fitted fails alone.",
  call: "submit_batch",
  shown: 'batch.download("models.parquet")',
  own: groups,
};

export default (view) => requestForm(view, ROUTE);
