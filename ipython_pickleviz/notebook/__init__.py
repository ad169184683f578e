"""What knows IPython: the shell, its cells and their history, and the front end."""
