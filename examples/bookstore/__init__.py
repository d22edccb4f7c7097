"""A small web service with one slow page, for the tutorial. It knows nothing of perfx."""
