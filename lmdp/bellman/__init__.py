"""An objective bound to a model: its Bellman operator, what a backup proves, and results."""
