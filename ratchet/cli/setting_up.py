"""Commands for the first five minutes: init and doctor."""
