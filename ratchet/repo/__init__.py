"""Git, and the private copies that stand in for the user's checkout."""
