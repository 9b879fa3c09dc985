"""A host's CDI specs: which exist, who reads them, and whether they are current."""
