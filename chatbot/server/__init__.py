"""The web server: start-up, the HTTP API, the page's routes, and the guard in front of them."""
