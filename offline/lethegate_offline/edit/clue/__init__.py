"""CLUE (arXiv 2509.20977): finds the circuits of both sets, and edits only the nodes that forgetting needs."""
