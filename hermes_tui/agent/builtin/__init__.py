"""Internal. The engine that calls the provider and writes the turns itself."""
