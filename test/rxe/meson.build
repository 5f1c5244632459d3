# The verbs driver, and the programs over it, on soft-RoCE.
