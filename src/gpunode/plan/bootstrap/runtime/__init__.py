"""Plans the stage that installs a container engine or k3s."""
