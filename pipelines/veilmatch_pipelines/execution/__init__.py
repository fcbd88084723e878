"""Ray sessions, resources, parallel tasks and sweeps. All Ray workarounds are here."""
