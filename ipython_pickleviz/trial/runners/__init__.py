"""The three places where users' code is tried: in this process, in a forked child, and in a new interpreter."""
