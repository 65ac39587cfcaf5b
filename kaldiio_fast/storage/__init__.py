"""Where bytes lie and how they are reached: stores, commands, streams and compression."""
