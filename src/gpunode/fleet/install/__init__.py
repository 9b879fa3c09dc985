"""The execution of the stages of a bootstrap, or of a fix that needs other packages."""
