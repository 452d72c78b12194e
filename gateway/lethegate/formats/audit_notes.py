"""What an erasure writes into its audit, and its evidence must recognise."""

UTILITY_CHECK = "cumulative_utility"

OTHER_CRITERIA = "The audit's criteria, relearning attack or floor for cumulative utility were not the defaults."
TRAINED_RETAIN = "The retain set is too small to split, so utility was measured on facts that the edit trained on."
RECHECKED = "This short repeat, after a later erasure, ran no attack and no depth check."
