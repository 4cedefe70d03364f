"""What asyncio leaves to its users: time, cancellation, threads, loops and forks."""
