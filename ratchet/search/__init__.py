"""Where the search stands: the branch, and the promising changes on top of it."""
