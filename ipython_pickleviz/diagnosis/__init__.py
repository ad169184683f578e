"""Turn trials into a report: blame, merge, ask for fixes, assemble."""
