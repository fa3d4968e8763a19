"""Clients that submit and track jobs: on IBM's service, or in local mode."""
