"""Show a report: as text, DOT, SVG, HTML and a widget. Importing this package imports none of them."""
