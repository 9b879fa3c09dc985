"""Plans the stage that installs the driver."""
