"""The web server: a JSON API, and one page that uses it."""
