"""Commands that steer a run: stop, pause, resume, suggest, approve and reject."""
