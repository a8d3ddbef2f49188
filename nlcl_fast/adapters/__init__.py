"""Our samplers behind the calls of other libraries' replay memories. No peer is imported until its adapter is."""
