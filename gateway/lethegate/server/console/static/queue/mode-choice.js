import { html } from "../vendor/preact.js";
import { Check } from "../shared/form.js";

// The mode of new cases, as the form's field `mode`.
export const ModeChoice = () => html`
  <fieldset>
    <legend>Mode</legend>
    <${Check} type="radio" name="mode" value="block" initial label="Block: refuse matching requests" />
    <${Check} type="radio" name="mode" value="shadow" label="Shadow: count them, and refuse nothing" />
  </fieldset>
`;
