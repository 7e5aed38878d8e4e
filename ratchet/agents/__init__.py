"""The agents that edit the playground: claude, command and tuner."""
