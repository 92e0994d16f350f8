"""Runs the models' real command lines offline, from job files to structures."""
