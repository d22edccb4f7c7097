"""A small web shop to try perfx on. It knows nothing of perfx."""
