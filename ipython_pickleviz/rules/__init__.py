"""One module a kind of problem: recognise it in the facts, explain it, and propose edits."""
