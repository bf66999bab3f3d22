"""What ./dev and the build run."""
