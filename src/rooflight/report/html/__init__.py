"""Pages that are one file and need no network.

`render("name.html", **context)` draws a template of templates/, with autoescape on and undefined
names as errors. Trace text goes through `{{ }}` only, never `|safe`.

- **A page** extends `page.html` and fills the blocks `title`, `heading`, `facts` (`<li>`s),
  `nav` (`<a href="#id">`s), `content`, and if it needs them `styles` and `scripts`, which
  `{{ static("name.css") }}` fills from static/.
- **A section of the report** is `sections/<key>.html`, with `data` and the whole `report` in
  scope. The report gives it its card, heading and link, so it starts with a `<p class="lead">`.
- **Selection.** In the report, clicking an element with `data-rows="3,7"` (rows of `ops[]`)
  selects those rows in every view; `data-label` names the selection. Such elements get keyboard
  focus, and the class `selected` or `dimmed` while there is a selection. `document` receives a
  `rooflight:selection` event whose `detail.rows` is a `Set`, or null.
- **Macros** are in `components.html`: `card`, `stat`, `bar`, `stacked_bar`, `legend`,
  `budget_bar`, `budget_table`, `findings`, `warnings`. Those for gains and what they rest on
  are in `gains.html`.
- **Filters** give a dash for None: `ns`, `us`, `bytes`, `flops`, `share`, `number`,
  `figure` (three digits). Also `headline` for a verdict,
  `counted(noun, plural)`, `short_name`, `without_folders`, `file_name`, `bound`, `sentence`, and
  `prose`, which sets `backticks` as code.
- **Colours** are the variables at the top of static/page.css, which follow light, dark and print.
  Tables go in `<div class="scroll">`, where one that is too wide sets each row as a block, and
  `<table data-first="25">` folds the rest of its rows;
  cell classes are `num`, `name` and `muted`; a `.tag` can be
  `good`, `warn` or `bad`; `.stats` holds `stat`s, and `.columns` sets blocks side by side.
"""

from rooflight.report.html.environment import render

__all__ = ["render"]
