"""Records what each run changed, with backups, under the host's lock."""
