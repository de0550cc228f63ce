"""Files for running Synthwright as a service. `synthwright serve` reads the automations."""
