"""Functions in every shape that a selector must find: nested, decorated, assigned or lazy."""
