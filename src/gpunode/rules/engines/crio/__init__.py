"""Rules about CRI-O."""
