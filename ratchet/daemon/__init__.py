"""The loop and all that keeps it going. One thread, running asyncio, owns the refs and the database."""
