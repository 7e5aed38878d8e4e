"""Commands that move results in and out: export, import and apply."""
