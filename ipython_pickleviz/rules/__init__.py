"""One module a kind of problem: it recognises it in the facts, explains it, and lists its fixes."""
