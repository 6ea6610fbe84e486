"""The REST API, which serves the routes that the other apps bring, and the dashboard and metrics."""
