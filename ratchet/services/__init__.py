"""The services that experiments use. Each has one job, gets what it needs by its constructor, and is thread-safe."""
